package addons

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/kube"
)

func (r *rig) joinAsTieBreaker() {
	r.join(actions.ReplicatedCluster, func(j *pillar.Join) { j.TieBreaker = deviceUUID })
	r.addNode("edge-b")
	r.addNode("edge-c")
	r.addPod("eve-kube-app/here", nodeName, "")
	r.addPod("eve-kube-app/there", "edge-b", "")
}

func (r *rig) nodeLabel(node, key string) string {
	return r.field(kube.NodeRef(node), "metadata", "labels", key)
}

func TestTieBreaker(t *testing.T) {
	withInstalled(t, func(r *rig) {
		r.joinAsTieBreaker()
		r.do(breakTie)
		for node, breaks := range map[string]string{nodeName: "true", "edge-b": "false", "edge-c": "false"} {
			assert.Equal(t, `"`+breaks+`"`, r.nodeLabel(node, tieBreakerLabel))
			assert.Equal(t, `"1"`, r.nodeLabel(node, tieBreakerDone))
			assert.Equal(t, breaks, r.field(kube.NodeRef(node), "spec", "unschedulable"))
		}
		for _, ref := range []actions.Ref{named(kube.DaemonSet, "kubevirt/virt-handler"), cdi().operator, longhornRef(kube.DaemonSet, longhornManager)} {
			assert.JSONEq(t, `{"tie-breaker-node": "false"}`, r.field(ref, "spec", "template", "spec", "nodeSelector"))
		}
		assert.Equal(t, "2", r.field(kubeVirt().object, "spec", "infra", "replicas"))
		assert.Equal(t, "2", r.field(longhornRef(kube.Deployment, "csi-resizer"), "spec", "replicas"))
		assert.JSONEq(t, `{"name": "edge-a", "allowScheduling": false, "evictionRequested": true,
			"disks": {"default": {"path": "/v", "allowScheduling": false, "evictionRequested": true}}}`, r.field(longhornRef(longhornNodeKind, nodeName), "spec"))
		assert.False(t, r.has(named(kube.PodKind, "eve-kube-app/here")))
		assert.True(t, r.has(named(kube.PodKind, "eve-kube-app/there")))

		r.drop(kube.NodeRef("edge-c"))
		r.addNode("edge-d")
		r.pass(jobRest)
		r.do(breakTie)
		assert.Equal(t, `"false"`, r.nodeLabel("edge-d", tieBreakerLabel), "a replacement")
	})
}

func TestTieBreaker_BidesItsTime(t *testing.T) {
	for name, hinder := range map[string]func(*rig){
		"two nodes":      func(r *rig) { r.drop(kube.NodeRef("edge-c")) },
		"four nodes":     func(r *rig) { r.addNode("edge-d") },
		"another device": func(r *rig) { r.join(actions.ReplicatedCluster, func(j *pillar.Join) { j.TieBreaker = clusterID }) },
		"no Longhorn":    func(r *rig) { r.drop(longhornRef(kube.DaemonSet, longhornPlugin)) },
	} {
		withInstalled(t, func(r *rig) {
			r.joinAsTieBreaker()
			hinder(r)
			assert.Empty(t, r.do(breakTie), name)
		})
	}
}

func TestTieBreaker_IsNotAppliedUntilDrained(t *testing.T) {
	withInstalled(t, func(r *rig) {
		r.joinAsTieBreaker()
		r.onCall = func(c actionstest.Call) error { return map[string]error{"evict": errors.New("budget")}[c.Verb] }
		require.ErrorContains(t, breakTie(r.Steps, r.ctx), "Pod eve-kube-app/here to leave (budget)")
		assert.Equal(t, "null", r.nodeLabel("edge-b", tieBreakerDone))
	})
}

func TestTieBreaker_Resumes(t *testing.T) {
	checkResumable(t, func(r *rig) {
		r.install()
		r.joinAsTieBreaker()
	}, tieBreaking()...)
}

func TestTieBreaker_InAClusterWithoutAddOns(t *testing.T) {
	withRig(t, func(r *rig) {
		r.joinAsTieBreaker()
		r.do(breakTie)
		assert.Equal(t, `"1"`, r.nodeLabel(nodeName, tieBreakerDone))
	})
}

func TestTieBreaker_GivesUpIfTheNodeIsNoLongerOne(t *testing.T) {
	withInstalled(t, func(r *rig) {
		r.joinAsTieBreaker()
		r.do((*Steps).CordonTieBreaker)
		r.join(actions.ReplicatedCluster)
		require.ErrorContains(t, r.DrainTieBreaker(r.ctx), "no longer the tie-breaker")
		assert.True(t, r.tie.observe(r.clock).GivenUp && r.has(named(kube.PodKind, "eve-kube-app/here")))
		r.do((*Steps).PostponeTieBreaker, (*Steps).CheckTieBreaker)
		assert.Empty(t, r.Degraded())
	})
}

func TestTieBreaker_LeavesAPeersCordonWhileItRetries(t *testing.T) {
	withInstalled(t, func(r *rig) {
		r.joinAsTieBreaker()
		r.drop(virtHandler())
		for _, want := range []string{"false", "true"} {
			r.put(kube.NodeRef("edge-b"), `{"spec": {"unschedulable": true}}`)
			r.do((*Steps).CordonTieBreaker)
			assert.Equal(t, want, r.field(kube.NodeRef("edge-b"), "spec", "unschedulable"))
		}
	})
}
