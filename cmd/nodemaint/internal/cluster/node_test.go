package cluster

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestView_AWriteDoesNotBringBackADeletedNode(t *testing.T) {
	version := func(n string) *corev1.Node {
		return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1", ResourceVersion: n, Labels: map[string]string{StateLabel: "in-maintenance"}}}
	}
	view := NewView()
	view.Put(version("9"))
	view.Wrote(NewNode(version("10")))
	assert.Equal(t, "10", view.Get("n1").ResourceVersion)
	view.remove("n1")
	view.Wrote(NewNode(version("11")))
	assert.Empty(t, view.All())
	assert.Empty(t, view.Maintained())
}

func FuzzParseRecord(f *testing.F) {
	f.Add(`{"Profiles":{"os":{"Transition":"2026-03-02T06:40:11.52+01:00","Current":"in-maintenance","Previous":"operational"}},"Notifications":{"chat":"0001-01-01T00:00:00Z"}}`)
	f.Fuzz(func(t *testing.T, text string) {
		record, err := ParseRecord(text)
		if err != nil {
			return
		}
		written, err := json.Marshal(record.Clone())
		if err != nil {
			return // an offset of 24 hours can be read and not written
		}
		again, err := ParseRecord(string(written))
		require.NoError(t, err)
		require.True(t, record.Equal(again))
	})
}
