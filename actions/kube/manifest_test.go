package kube_test

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const sample = `---
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  creationTimestamp: null
---
# nothing
--- # a widget
apiVersion: example.com/v1
kind: Widget
metadata: {name: w, namespace: shop}
spec:
  size: 9223372036854775807
  parts:
    - name: a
      colour:
  text: |
    one
    ---
    two
`

func parsed(t *testing.T, text string) kube.Manifest {
	m, err := kube.Parse([]byte(text))
	require.NoError(t, err)
	return m
}

func TestParse_KeepsAllButNulls(t *testing.T) {
	m := parsed(t, sample)
	require.Equal(t, []actions.Ref{{Kind: kube.Namespace, Name: "shop"}, {Kind: "example.com/v1/Widget", Namespace: "shop", Name: "w"}}, m.Refs())
	assert.Equal(t, kube.Bare(m[0].Ref), m[0])
	assert.Contains(t, string(m[1].JSON), `"spec":{"parts":[{"name":"a"}],"size":9223372036854775807,"text":"one\n---\ntwo\n"}`)
}

func TestParse_AsPeopleSaveIt(t *testing.T) {
	for name, text := range map[string]string{
		"CRLF":            strings.ReplaceAll(sample, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(sample, "\n", "\r"),
		"BOM":             "\uFEFF" + sample,
		"BOM and comment": "\uFEFF# a licence\n\n" + sample,
		"last separator":  sample + "---\n\n",
	} {
		assert.Equal(t, parsed(t, sample), parsed(t, text), name)
	}
}

func TestParse_Refuses(t *testing.T) {
	for text, cause := range map[string]string{
		"# only this\n":            "holds no object",
		"<html>a portal</html>":    "object 1: needs apiVersion",
		sample + "---\nkind: Pod":  "object 3: needs apiVersion",
		sample + "---\na: [":       "object 3: error converting YAML",
		"\xff\xfek\x00i\x00n\x00d": "not text in UTF-8",
	} {
		_, err := kube.Parse([]byte(text))
		require.ErrorContains(t, err, cause)
	}
	_, err := kube.Parse(make([]byte, kube.ManifestLimit+1))
	require.ErrorIs(t, err, files.ErrTooLarge)
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	f.Add("a: &a [*a]")
	f.Fuzz(func(t *testing.T, text string) {
		m, err := kube.Parse([]byte(text))
		require.Equal(t, err != nil, len(m) == 0)
		for _, item := range m {
			require.NotEmpty(t, item.Name)
			changed, err := item.With("v", "metadata", "annotations", "k")
			require.NoError(t, err)
			require.True(t, json.Valid(changed.JSON))
		}
	})
}

func TestRead_NamesTheFile(t *testing.T) {
	withCluster(t, func(_ context.Context, c *cluster) {
		_, err := kube.Read(c.FS, "/m.yaml")
		require.ErrorIs(t, err, fs.ErrNotExist)
		require.NoError(t, files.Write(c.FS, "/m.yaml", nil, 0o644))
		_, err = kube.Read(c.FS, "/m.yaml")
		require.EqualError(t, err, "/m.yaml: holds no object")
	})
}

func TestManifest_StopsAtARefusal(t *testing.T) {
	withCluster(t, func(ctx context.Context, c *cluster) {
		m, refusal := parsed(t, sample), errors.New("refused")
		for _, verb := range []string{"get", "apply"} {
			c.api.Hook = func(call actionstest.Call) error { return map[string]error{verb: refusal}[call.Verb] }
			require.ErrorIs(t, m.Apply(ctx, c.Host), refusal)
		}
		assert.Empty(t, c.api.Refs())
		assert.Zero(t, c.Clock.Uptime())
	})
}
