package drain

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/events"
)

func TestStep(t *testing.T) {
	deleted := func(ago time.Duration) *metav1.Time { return &metav1.Time{Time: time.Now().Add(-ago)} }
	for name, c := range map[string]struct {
		deletion *metav1.Time
		force    bool
		refusal  error
		requests []string
		want     string
	}{
		"evicted":              {nil, false, nil, []string{"list", "create"}, "waits for ns/web (terminating)"},
		"force spares budgets": {nil, true, apierrors.NewTooManyRequests("", 0), []string{"list", "create"}, "refused for now"},
		"two budgets":          {nil, false, apierrors.NewInternalError(assert.AnError), []string{"list", "create"}, "remove pod ns/web: "},
		"late, not forced":     {deleted(time.Hour), false, nil, []string{"list"}, "terminating"},
		"forced, not late":     {deleted(30 * time.Second), true, nil, []string{"list"}, "terminating"},
		"forced and late":      {deleted(90 * time.Second), true, nil, []string{"list", "delete"}, "terminating"},
	} {
		api := fake.NewSimpleClientset(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{
			Namespace: "ns", Name: "web", DeletionTimestamp: c.deletion, DeletionGracePeriodSeconds: new(int64(60)),
		}})
		api.PrependReactor("create", "pods", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, c.refusal })
		assert.ErrorContains(t, Drainer{api, &events.FakeRecorder{}}.Step(t.Context(), "n1", c.force), c.want, name)
		var requests []string
		for _, action := range api.Actions() {
			requests = append(requests, action.GetVerb())
		}
		assert.Equal(t, c.requests, requests, name)
	}
}
