package sim_test

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

const deadWebhook = "orphan"

// hook registers a webhook that fails closed, and that no pod serves.
func hook(n *sim.Node, resource string) {
	apiOf(n).Create(kube.Ref(kube.ValidatingWebhook, deadWebhook), actions.Ref{}, kube.Doc{"webhooks": []any{kube.Doc{
		"name": "orphan.example.com", "clientConfig": kube.At(kube.Doc{"namespace": "default", "name": "gone"}, "service"),
		"rules": []any{kube.Doc{"operations": []any{"*"}, "resources": []any{resource}}},
	}}})
}

func TestReady_NotWhileAWebhookBlocksTheNode(t *testing.T) {
	for _, resource := range []string{"nodes", "leases", "pods"} {
		w, n := upToDate(t)
		hook(n, resource)
		for _, reboot := range []bool{false, true} {
			if reboot {
				n.Cut(actionstest.LoseAll())
			}
			pass(t, w, 2*time.Minute)
			assert.False(t, n.Report().Ready, resource)
			assert.Contains(t, degradation(n), `failed calling webhook "orphan.example.com"`, resource)
		}
		require.NoError(t, apiOf(n).Delete(kube.Ref(kube.ValidatingWebhook, deadWebhook)))
		pass(t, w, 20*time.Second)
		assert.True(t, n.Report().Ready, degradation(n))
		assert.Empty(t, n.Report().Degraded)
	}
}

func TestReady_AWebhookOnOtherThingsMakesNoDifference(t *testing.T) {
	w, n := upToDate(t)
	hook(n, "secrets")
	pass(t, w, 5*time.Minute)
	assert.True(t, n.Report().Ready, degradation(n))
}

func TestReady_AStuckKubeletIsNamedAndThenRestarted(t *testing.T) {
	w, n := upToDate(t)
	starts := k3sStarts(n)
	n.Server().KubeletStuck = true
	pass(t, w, 2*time.Minute)
	assert.False(t, n.Report().Ready)
	assert.Contains(t, degradation(n), "The kubelet does not answer")
	pass(t, w, 5*time.Minute)
	assert.True(t, n.Report().Ready, degradation(n))
	assert.Equal(t, starts+1, k3sStarts(n))
}

func TestReady_NotUnderPressure(t *testing.T) {
	w, n := upToDate(t)
	conditions := []any{kube.Condition("Ready", true), kube.Condition("DiskPressure", true)}
	require.NoError(t, apiOf(n).Patch(kube.Ref(kube.Node, n.Name), kube.At(conditions, "status", "conditions")))
	pass(t, w, time.Second)
	assert.False(t, n.Report().Ready)
	assert.Equal(t, "Node node1 has DiskPressure.", degradation(n))
}

func TestReady_NotWhileTheDatastoreRefusesWrites(t *testing.T) {
	w := started(t, sim.Standalone(1))
	w.CreateCluster(eve.Replicated)
	settle(t, w)
	n := w.Nodes[0]
	n.Server().Cluster.Grow(k3s.Space{Live: k3s.DefaultQuota}) // which no compaction frees
	pass(t, w, 2*time.Minute)
	assert.False(t, n.Report().Ready)
	assert.Regexp(t, "no write from the kubelet", degradation(n)+n.Report().WaitingFor)
}

func TestReady_OutlastsJumpsOfTheClock(t *testing.T) {
	w, n := upToDate(t)
	for _, jump := range []time.Duration{time.Hour, 25 * time.Second, -30 * time.Minute, -35 * time.Second} {
		n.SetNow(n.Now().Add(jump))
		for range 20 {
			pass(t, w, 5*time.Second)
			require.True(t, n.Report().Ready, "after %v: %s", jump, degradation(n))
		}
	}
}

func TestReady_ComesAsSoonAsTheAddOnsWorkInThisBoot(t *testing.T) {
	w, n := upToDate(t)
	n.Cut(actionstest.LoseAll())
	w.Await("every pod to be reported anew", func() bool {
		if !n.On() || n.Server() == nil || n.Server().Renews() != nil {
			return false
		}
		for _, pod := range apiOf(n).Of(kube.Pod) {
			if kube.Outlived(pod, n.ID) {
				require.False(t, n.Report().Ready, "%v is from the last boot", pod)
				return false
			}
		}
		return true
	})
	pass(t, w, time.Second)
	assert.True(t, n.Report().Ready, n.Report().WaitingFor)
}

// lagging is an API that, until it is told otherwise, lists a pod whose container has ended with an earlier boot.
type lagging struct {
	actions.Kubernetes
	caughtUp *bool
}

func (l lagging) List(ctx context.Context, q actions.Query) ([]json.RawMessage, error) {
	if *l.caughtUp || q.Kind != kube.Pod || q.Namespace != "" {
		return l.Kubernetes.List(ctx, q)
	}
	return []json.RawMessage{[]byte(`{"metadata": {"namespace": "kubevirt", "name": "virt-handler-x"}, "status": {
		"conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": [{"ready": true, "containerID": "containerd://last"}]}}`)}, nil
}

func TestDescheduler_DoesNotGoByTheWordOfAnEarlierBoot(t *testing.T) {
	const ran = actions.RunDir + "/descheduler-ran"
	w, n := upToDate(t)
	caughtUp := false
	w.Tamper = func(_ *sim.Node, a *sim.Assembly) { a.Host.Kubernetes = lagging{a.Host.Kubernetes, &caughtUp} }
	n.Cut(actionstest.LoseAll())
	w.Await("the pod to be noticed", func() bool { return n.On() && strings.Contains(n.Report().WaitingFor, "virt-handler-x") })
	pass(t, w, 30*time.Second)
	require.False(t, n.Exists(ran), "it would bring applications to a node that may not be able to run them")

	caughtUp = true
	require.NoError(t, apiOf(n).Patch(apiOf(n).Of(kube.Pod)[0].Ref, kube.At("yes", "metadata", "annotations", "reported")))
	pass(t, w, 15*time.Second)
	assert.True(t, n.Exists(ran))
}

func TestReady_APeerThatIsOffMakesNoDifference(t *testing.T) {
	w := started(t, sim.Cluster(3))
	w.Nodes[2].Shutdown()
	pass(t, w, 5*time.Minute)
	assert.True(t, w.Nodes[0].Report().Ready, degradation(w.Nodes[0]))
}

// deaf is an API whose watches of one kind never tell of a change.
type deaf struct {
	actions.Kubernetes
	kind actions.Kind
}

func (d deaf) Watch(ctx context.Context, q actions.Query, changed *actions.Signal) {
	if q.Kind != d.kind {
		d.Kubernetes.Watch(ctx, q, changed)
	}
}

// flattering is an API on which every Lease is fresh, and that may hide which pods a node has.
type flattering struct {
	actions.Kubernetes
	now   func() time.Time
	hides bool
}

func (f flattering) Get(ctx context.Context, ref actions.Ref) (json.RawMessage, error) {
	if ref.Kind.Name() == "Lease" {
		return json.Marshal(kube.At(kube.Doc{"leaseDurationSeconds": 40, "renewTime": f.now()}, "spec"))
	}
	return f.Kubernetes.Get(ctx, ref)
}

func (f flattering) List(ctx context.Context, q actions.Query) ([]json.RawMessage, error) {
	if f.hides && q.Kind == kube.Pod && q.Namespace == "" {
		return nil, nil
	}
	return f.Kubernetes.List(ctx, q)
}

func TestInvariants_ANodeThatSaysReadyAndIsNotIsCaught(t *testing.T) {
	for want, harm := range map[string]func(*sim.Node){
		"its kubelet cannot write":            func(n *sim.Node) { n.Server().KubeletStuck = true },
		"only by the word of an earlier boot": func(n *sim.Node) { n.Cut(actionstest.LoseAll()) },
		"the API has no DaemonSet":            func(n *sim.Node) { apiOf(n).Remove(multusRef()) },
	} {
		w, booted := world(t, sim.Standalone(1)), false
		w.Tamper = func(n *sim.Node, a *sim.Assembly) {
			a.Host.Kubernetes = deaf{flattering{a.Host.Kubernetes, n.Now, booted}, kube.DaemonSet}
			booted = true
		}
		settle(t, w)
		harm(w.Nodes[0])
		w.Pass(3 * time.Minute)
		assert.ErrorContains(t, w.Err(), "I9: node1 says that it is ready", want)
		assert.ErrorContains(t, w.Err(), want)
	}
}

func multusRef() actions.Ref { return kube.Ref(kube.DaemonSet, "kube-system/kube-multus-ds") }

func TestPutBack_ANodeIsNotReadyMeanwhile(t *testing.T) {
	w, n := upToDate(t)
	require.NoError(t, n.Runner().Pause())
	require.NoError(t, apiOf(n).Delete(multusRef()))
	pass(t, w, time.Second)
	assert.False(t, n.Report().Ready)
	assert.Equal(t, "The add-on multus is missing from the API: DaemonSet kube-system/kube-multus-ds.", degradation(n))
}

func TestPutBack_WhateverIsDeletedOfAnAddOn(t *testing.T) {
	w, n := upToDate(t)
	for i, ref := range []actions.Ref{
		multusRef(),
		kube.Ref(kube.DaemonSet, "longhorn-system/longhorn-manager"),
		kube.Ref(kube.KubeVirt, "kubevirt/kubevirt"),
		kube.Ref(kube.CDI, "cdi"),
		kube.Ref(kube.CRD, "network-attachment-definitions.k8s.cni.cncf.io"),
		kube.Ref(kube.CRD, "nodes.longhorn.io"),
		kube.Ref(kube.CRD, "kubevirts.kubevirt.io"),
		kube.Ref(kube.Namespace, "kubevirt"),
		kube.Ref(kube.Namespace, "cdi"),
		kube.Ref(kube.Namespace, "longhorn-system"),
		kube.Ref(kube.Namespace, "eve-kube-app"),
	} {
		require.NoError(t, apiOf(n).Delete(ref))
		pass(t, w, 2*time.Minute)
		require.True(t, n.Report().Ready, "%v: %s", ref, degradation(n))
		assert.False(t, apiOf(n).Get(ref) == nil || apiOf(n).Get(ref).Deleting(), ref)
		assert.Equal(t, i+1, n.Entered(lifecycle.PutBackAddOns), ref)
		assert.Regexp(t, `is put back; it lacked [^"]*`+ref.String(), n.Text(sim.StoreDir+"/journal.jsonl"))
	}
	settle(t, w)
}

func TestPutBack_LeavesAloneWhatIsThereAndFindsWhatNothingWatches(t *testing.T) {
	w, n := upToDate(t)
	object, config := kube.Ref(kube.KubeVirt, "kubevirt/kubevirt"), kube.Ref(kube.ConfigMap, "kube-system/multus-cni-config")
	require.NoError(t, apiOf(n).Patch(object, kube.At(1.0, "spec", "infra", "replicas")))
	require.NoError(t, apiOf(n).Delete(kube.Ref(kube.Deployment, "kubevirt/virt-operator")))
	require.NoError(t, apiOf(n).Delete(config))
	pass(t, w, 61*time.Minute)
	assert.True(t, n.Report().Ready, degradation(n))
	assert.NotNil(t, apiOf(n).Get(config))
	assert.EqualValues(t, 1, kube.Field[float64](apiOf(n).Get(object), "spec", "infra", "replicas"))
}

func TestPutBack_IsOfTheReleaseThatTheClusterHad(t *testing.T) {
	w := world(t, sim.Standalone(1))
	n := w.Nodes[0]
	march := n.Image
	n.Image, n.Later = eve.NewAugustImage(), true
	w.StartUpToDate()
	w.Await("the update", func() bool { return kubeVirtOf(n) == "v1.7.3" })
	pass(t, w, 5*time.Minute)
	n.Shutdown()
	n.Image = march
	settle(t, w)

	require.NoError(t, apiOf(n).Delete(kube.Ref(kube.Namespace, "kubevirt")))
	pass(t, w, 3*time.Minute)
	assert.True(t, n.Report().Ready, degradation(n))
	assert.Equal(t, "v1.7.3", kubeVirtOf(n))
}

func TestPutBack_OutlastsACut(t *testing.T) {
	w, n := upToDate(t)
	require.NoError(t, apiOf(n).Delete(kube.Ref(kube.Namespace, "longhorn-system")))
	w.Reach(n, lifecycle.PutBackAddOns)
	pass(t, w, 3*time.Second)
	n.InheritMarkers() // the deletion is not the runner's
	n.Cut(actionstest.LoseAll())
	pass(t, w, 3*time.Minute)
	settle(t, w)
}

func TestPutBack_MembersDoNotFightAndSpareTheTieBreaker(t *testing.T) {
	w := started(t, sim.Standalone(3))
	w.CreateCluster(eve.Replicated, func(c *eve.Cluster) { c.TieBreaker = w.Nodes[2].UUID })
	settle(t, w)
	require.NoError(t, apiOf(w.Nodes[0]).Delete(kube.Ref(kube.Namespace, "longhorn-system")))
	pass(t, w, 10*time.Minute)
	settle(t, w)
	for _, n := range w.Nodes {
		assert.LessOrEqual(t, n.Entered(lifecycle.PutBackAddOns), 1)
	}
}

func TestPutBack_NeverInBaseMode(t *testing.T) {
	w := started(t, sim.Standalone(1))
	w.CreateCluster(eve.Base)
	settle(t, w)
	n := w.Nodes[0]
	require.NoError(t, apiOf(n).Delete(multusRef()))
	pass(t, w, 2*time.Hour)
	assert.Zero(t, n.Entered(lifecycle.PutBackAddOns))
	assert.True(t, n.Report().Ready)
}
