package kube_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/kube"
)

func TestApply_WaitsForItsKind(t *testing.T) {
	withCluster(t, func(ctx context.Context, c *cluster) {
		m := parsed(t, sample)
		c.api.Hook = func(call actionstest.Call) error {
			if call.Ref == m[1].Ref && c.Clock.Uptime() < 3*time.Minute {
				return actions.ErrNotFound
			}
			return nil
		}
		require.EqualError(t, m.Apply(ctx, c.Host), "still waiting after 2m0s for the API to serve the kind and namespace of Widget shop/w")
		require.NoError(t, m.Apply(ctx, c.Host))
		assert.ElementsMatch(t, m.Refs(), c.api.Refs())
	})
}

func TestApply_PutsNothingIntoATerminatingNamespace(t *testing.T) {
	withCluster(t, func(ctx context.Context, c *cluster) {
		m := parsed(t, sample)
		require.NoError(t, m.Apply(ctx, c.Host))
		c.put(m[1].Ref, `{"metadata": {"finalizers": ["example.com/hold"]}}`)
		require.NoError(t, m.Delete(ctx, &c.api))
		c.after(ctx, time.Minute, func() { c.put(m[1].Ref, `{"metadata": {"finalizers": null}}`) })

		require.NoError(t, m.Apply(ctx, c.Host))
		assert.Contains(t, c.waits, "Namespace shop to finish terminating")
		widget, err := kube.Get[kube.Object](ctx, &c.api, m[1].Ref)
		require.NoError(t, err)
		assert.False(t, widget.Deleting())
	})
}

const definition = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.com}}"

func definitionStatus(accepted, established string) string {
	return fmt.Sprintf(`{"status": {"conditions": [{"type": "NamesAccepted", "status": %q}, {"type": "Established", "status": %q}]}}`,
		accepted, established)
}

func TestApply_TouchesADefinitionThatWasLeftUnestablished(t *testing.T) {
	withCluster(t, func(ctx context.Context, c *cluster) {
		m := parsed(t, definition)
		c.put(m[0].Ref, definitionStatus("True", "False"))
		stamps := map[string]bool{}
		for range 2 {
			require.EqualError(t, m.Apply(ctx, c.Host), "still waiting after 2m0s for CustomResourceDefinition widgets.example.com to be established")
			crd, err := kube.Get[kube.Object](ctx, &c.api, m[0].Ref)
			require.NoError(t, err)
			stamps[crd.Annotations["nodefsm.github.io/touched"]] = true
		}
		assert.Len(t, stamps, 2, "each attempt is an update")

		c.after(ctx, time.Minute, func() { c.put(m[0].Ref, definitionStatus("True", "True")) })
		require.NoError(t, m.Apply(ctx, c.Host))
	})
}

func TestApply_LeavesASettledDefinitionAlone(t *testing.T) {
	for name, status := range map[string]string{"established": definitionStatus("True", "True"), "names refused": definitionStatus("False", "False")} {
		t.Run(name, func(t *testing.T) {
			withCluster(t, func(ctx context.Context, c *cluster) {
				m := parsed(t, definition)
				c.put(m[0].Ref, status)
				require.NoError(t, m.Apply(ctx, c.Host))
				crd, err := kube.Get[kube.Object](ctx, &c.api, m[0].Ref)
				require.NoError(t, err)
				assert.Empty(t, crd.Annotations)
				assert.Zero(t, c.Clock.Uptime())
			})
		})
	}
}
