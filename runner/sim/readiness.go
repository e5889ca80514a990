package sim

import (
	"cmp"
	"context"
	"io"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
)

const (
	// noticeLimit is how long a node may go on saying ready once that has stopped being true.
	noticeLimit = 2 * time.Minute
	// A node's word is checked every checkEvery, and every bootCheck while its API serves
	// what is left from an earlier boot.
	checkEvery, bootCheck = 20 * time.Second, 250 * time.Millisecond
)

// watchReadiness checks, for the rest of this boot, that a node which says ready is (I9).
func (n *Node) watchReadiness() {
	var check func()
	booted, began := false, n.Site.Elapsed()
	n.trueAt = began
	check = func() {
		now := n.Site.Elapsed()
		flaw, stale := n.unreadiness()
		switch booted = booted || flaw == ""; {
		case flaw == "" || n.runner == nil || n.clock.Stopped() || n.Runner().State() != "running":
			n.trueAt = now
		case (stale && !booted || now-n.trueAt > noticeLimit) && n.Report().Ready:
			n.violate("I9", "says that it is ready, but %s", flaw)
		}
		if !booted && now-began < time.Minute {
			n.After(bootCheck, check)
		} else {
			n.After(checkEvery, check)
		}
	}
	n.After(bootCheck, check)
}

// noteTruth comes before a harm, since a node may have been ready only between two checks.
func (w *World) noteTruth() {
	for _, n := range w.Nodes {
		if flaw, _ := n.unreadiness(); flaw == "" {
			n.trueAt = w.Site.Elapsed()
		}
	}
}

// unreadiness says, from the models alone, why a node with k3s is not ready, or "". Stale
// says that this is the API's word from an earlier boot.
func (n *Node) unreadiness() (flaw string, stale bool) {
	s := cmp.Or(n.Server(), n.Agent())
	if _, err := n.world.Fleet.API(n.Machine); s == nil || n.Agent() == nil && s.Ready() != nil || n.Agent() != nil && err != nil {
		return "its API does not serve", false
	}
	api := s.Datastore
	own := api.Find(kube.Node, s.NodeName)
	if own == nil { // pillar deletes it when a cluster is withdrawn
		return "it has no Node", false
	} else if kube.Field[string](own, "status", "nodeInfo", "bootID") != n.ID {
		return "its kubelet has not reported in this boot", true
	}
	for _, pod := range api.Of(kube.Pod) {
		if kube.Field[string](pod, "spec", "nodeName") == s.NodeName && kube.Outlived(pod, n.ID) {
			return pod.String() + " is Ready only by the word of an earlier boot", true
		}
	}
	if err := cmp.Or(s.Renews(), api.Refusal("nodes"), api.Refusal("pods")); err != nil {
		return "its kubelet cannot write: " + err.Error(), false
	}
	socket := s.Config.Get("container-runtime-endpoint")
	return cmp.Or(
		unless(own.Condition("Ready"), "its Node is not Ready"),
		unless(socket == "" || n.Listener(socket) != nil, "its runtime does not answer"),
		n.absentAddOn(api),
	), false
}

// absentAddOn names one that the node's markers say it has, and that the API lacks.
func (n *Node) absentAddOn(api *k3s.Datastore) string {
	for _, addOn := range []struct {
		marker string
		ref    actions.Ref
	}{
		{"multus", kube.Ref(kube.DaemonSet, multus)},
		{"kubevirt", kube.Ref(kube.KubeVirt, "kubevirt/kubevirt")},
		{"kubevirt", kube.Ref(kube.CDI, "cdi")},
		{"longhorn", kube.Ref(kube.DaemonSet, longhornManager)},
	} {
		if api.Get(addOn.ref) == nil && n.Exists(varLib+"/"+addOn.marker+"_initialized") && !inBaseMode(n.Files) {
			return "the API has no " + addOn.ref.String()
		}
	}
	return ""
}

// askKubelet is a request to the kubelet's /healthz.
func (n network) askKubelet(ctx context.Context) (io.ReadCloser, error) {
	if s := n.node.Server(); s != nil && s.KubeletStuck {
		return nil, actions.Sleep(ctx, n.clock, actions.Forever)
	}
	return io.NopCloser(strings.NewReader("ok")), nil
}
