package sim

import (
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
)

const (
	// rebootSentinel outlasts a reboot, which is the harder case.
	rebootSentinel = "/persist/reboot-required"
	rebootRequired = "nodefsm.github.io/reboot-required"
	rebootApproved = "nodefsm.github.io/reboot-approved"
)

// startMaintained starts nodes whose runners watch for the sentinel.
func startMaintained(w *World) {
	others := w.Tamper
	w.Tamper = func(n *Node, a *Assembly) {
		settings := actions.DefaultSettings()
		settings.Maintenance = actions.Maintenance{Reboot: true, Sentinel: rebootSentinel}
		if a.Options.Settings = &settings; others != nil {
			others(n, a)
		}
	}
	w.Start()
}

// maintenanceRound plays the maintenance profile for the last node.
func maintenanceRound(w *World) {
	n := w.Nodes[len(w.Nodes)-1]
	w.Expect(n.Publish(rebootSentinel, "") == nil, "the sentinel to be written")
	w.Pass(10 * time.Minute) // a reboot now would lack approval
	// A cut before the sentinel is gone spends the approval, and the node asks again.
	for range 3 {
		n.awaitNode("a request from this boot", rebootRequired, func() string { return n.ID })
		if w.injector.diverted && !n.On() {
			return
		}
		approvedIn := n.ID
		n.ledger.approvedBoot = approvedIn
		n.patchNode(kube.Doc{
			"labels": kube.Doc{"cloud.sap/maintenance-state": "in-maintenance"}, "annotations": kube.Doc{rebootApproved: "true"},
		})
		back := n.awaitNode("the approval to be given back", rebootApproved, func() string { return "" })
		w.Expect(back.Condition("Ready") && kube.Field[string](back, "status", "nodeInfo", "bootID") != approvedIn,
			"the Node to be Ready in a later boot when the approval is given back")
		if annotation(back, rebootRequired) == "" {
			return
		}
	}
	w.Expect(false, "the node to stop asking")
}

// awaitNode returns the Node as it is when an annotation has the wanted value.
func (n *Node) awaitNode(what, key string, want func() string) (found *kube.Object) {
	n.world.Await(what, func() bool {
		found = nil
		for _, peer := range n.world.Nodes { // the node itself may lose its power just then
			if api, err := n.world.Fleet.API(peer.Machine); err == nil {
				found = api.Find(kube.Node, n.Name)
			}
		}
		return found != nil && annotation(found, key) == want()
	})
	return found
}

func annotation(o *kube.Object, key string) string {
	return kube.Field[string](o, "metadata", "annotations", key)
}

func (n *Node) patchNode(metadata kube.Doc) {
	api, err := n.world.Fleet.API(n.Machine)
	n.world.Expect(err == nil && api.Patch(kube.Ref(kube.Node, n.Name), kube.Doc{"metadata": metadata}) == nil, "the Node to be patched")
}
