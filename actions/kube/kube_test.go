package kube_test

import (
	"context"
	"errors"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/kube"
)

// cluster is an API server, and what a step has said of its waits.
type cluster struct {
	actions.Host
	t     *testing.T
	api   actionstest.Kubernetes
	waits []string
}

func (c *cluster) Waiting(what string) { c.waits = append(c.waits, what) }
func (c *cluster) Progressed()         {}

func (c *cluster) put(ref actions.Ref, patch string) { require.NoError(c.t, c.api.Put(ref, patch)) }

func (c *cluster) after(ctx context.Context, d time.Duration, change func()) {
	c.Clock.Go(func() {
		if actions.Sleep(ctx, c.Clock, d) == nil {
			change()
		}
	})
}

func withCluster(t *testing.T, test func(context.Context, *cluster)) {
	actionstest.Run(t, func(ctx context.Context, clock *actionstest.Clock) {
		c := &cluster{t: t}
		c.Host = actions.Host{Clock: clock, Kubernetes: &c.api, FS: actionstest.NewFS(clock, actionstest.NewDisk())}
		test(actions.WithReporter(ctx, c), c)
	})
}

func TestAwaitNodeReady_WantsThisBootAndIsWokenByTheWatch(t *testing.T) {
	withCluster(t, func(ctx context.Context, c *cluster) {
		ref := kube.NodeRef("a")
		c.after(ctx, 100*time.Millisecond, func() {
			c.put(ref, `{"status": {"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"bootID": "earlier"}}}`)
		})
		c.after(ctx, 300*time.Millisecond, func() { c.put(ref, `{"status": {"nodeInfo": {"bootID": "this"}}}`) })
		require.NoError(t, kube.AwaitNodeReady(ctx, c.Host, "a", "this"))
		assert.Equal(t, 300*time.Millisecond, c.Clock.Uptime())
		assert.Equal(t, []string{"Node a to register", "Node a to be Ready", ""}, c.waits)
	})
}

func TestNodes(t *testing.T) {
	withCluster(t, func(ctx context.Context, c *cluster) {
		c.put(kube.NodeRef("b"), `{"spec": {"unschedulable": true}, "status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}`)
		c.put(kube.NodeRef("a"), `{"metadata": {"labels": {"k": "v"}}, "status": {"conditions": [{"type": "Ready", "status": "True"}],
			"addresses": [{"type": "ExternalIP", "address": "192.0.2.9"}, {"type": "InternalIP", "address": "192.0.2.1"}], "nodeInfo": {"bootID": "1"}}}`)
		nodes, err := kube.Nodes(ctx, &c.api)
		require.NoError(t, err)
		assert.Equal(t, []kube.Node{
			{Metadata: kube.Metadata{Name: "a", Labels: map[string]string{"k": "v"}}, InternalIP: netip.MustParseAddr("192.0.2.1"), Ready: true, BootID: "1"},
			{Metadata: kube.Metadata{Name: "b"}, Cordoned: true},
		}, nodes)

		c.put(kube.NodeRef("b"), `{"status": {"addresses": 7}}`)
		_, err = kube.Nodes(ctx, &c.api)
		require.ErrorContains(t, err, "decode a Node")
		_, err = kube.Get[kube.Node](ctx, &c.api, kube.NodeRef("b"))
		require.ErrorContains(t, err, "decode Node b")
	})
}

func TestAbsence_IsToldFromIgnorance(t *testing.T) {
	withCluster(t, func(ctx context.Context, c *cluster) {
		ref := actions.Ref{Kind: kube.Deployment, Namespace: "n", Name: "d"}
		for _, failure := range []error{actions.ErrNotFound, errors.New("refused")} {
			c.api.Hook = func(actionstest.Call) error { return failure }
			exists, existsErr := kube.Exists(ctx, &c.api, ref)
			assert.False(t, exists)
			for _, err := range []error{existsErr, kube.Delete(ctx, &c.api, ref), kube.DeleteAll(ctx, &c.api, kube.Only(ref))} {
				assert.Equal(t, errors.Is(failure, actions.ErrNotFound), err == nil)
			}
		}
		assert.Equal(t, "Deployment n/d (refused)", kube.NotUp(ctx, &c.api, ref))
	})
}

func TestNotUp(t *testing.T) {
	for status, up := range map[string]bool{
		`{}`: false, `{"desiredNumberScheduled": 2, "numberReady": 1}`: false,
		`{"desiredNumberScheduled": 2, "numberReady": 2}`: true, `{"availableReplicas": 1}`: true,
	} {
		withCluster(t, func(ctx context.Context, c *cluster) {
			ref := actions.Ref{Kind: kube.DaemonSet, Name: "w"}
			c.put(ref, `{"status": `+status+`}`)
			assert.Equal(t, up, kube.NotUp(ctx, &c.api, ref) == "", status)
		})
	}
}

func TestAwaitGone_NamesWhatIsLeft(t *testing.T) {
	withCluster(t, func(ctx context.Context, c *cluster) {
		held := actions.Ref{Kind: kube.ConfigMap, Namespace: "n", Name: "held"}
		namespace := actions.Ref{Kind: kube.Namespace, Name: "n"}
		c.put(held, `{"metadata": {"finalizers": ["example.com/hold"]}}`)
		c.put(namespace, `{}`)
		require.NoError(t, kube.Delete(ctx, &c.api, namespace))

		err := kube.AwaitGone(ctx, c.Host, time.Minute, held, namespace)
		require.ErrorIs(t, err, kube.ErrOverdue)
		require.EqualError(t, err, "still waiting after 1m0s for ConfigMap n/held to go (finalizers: example.com/hold), Namespace n to go")

		require.NoError(t, kube.Set(ctx, &c.api, held, nil, "metadata", "finalizers"))
		require.NoError(t, kube.AwaitGone(ctx, c.Host, time.Minute, held, namespace))
	})
}

func TestAll_IsShort(t *testing.T) {
	assert.Empty(t, kube.All("", ""))
	assert.Equal(t, "a, b, c, d, e and 2 more", kube.All("a", "", "b", "c", "d", "e", "f", "g"))
}

func TestDrain_OutlastsARefusalAndSparesBoundPods(t *testing.T) {
	withCluster(t, func(ctx context.Context, c *cluster) {
		pod := func(name, node, owner string) actions.Ref {
			ref := actions.Ref{Kind: kube.PodKind, Namespace: "n", Name: name}
			c.put(ref, `{"metadata": {"ownerReferences": [{"kind": "`+owner+`"}]}, "spec": {"nodeName": "`+node+`"}}`)
			return ref
		}
		staying := []actions.Ref{pod("daemon", "a", "DaemonSet"), pod("elsewhere", "b", "ReplicaSet"), pod("static", "a", "Node")}
		pod("guarded", "a", "ReplicaSet")
		c.api.Hook = func(call actionstest.Call) error {
			if call.Verb == "evict" && c.Clock.Uptime() < 90*time.Second {
				return errors.New("budget")
			}
			return nil
		}
		require.ErrorContains(t, kube.Drain(ctx, c.Host, time.Minute, "a"), "Pod n/guarded to leave (budget)")
		require.NoError(t, kube.Drain(ctx, c.Host, time.Minute, "a"))
		assert.Equal(t, staying, c.api.Refs())
	})
}
