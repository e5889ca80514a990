package sim

import (
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/sim/kube"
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
		w.Await("a request from this boot", func() bool {
			return n.onNode(func(o *kube.Object) bool { return annotation(o, rebootRequired) == n.ID })
		})
		approvedIn := n.ID
		n.ledger.approvedBoot = approvedIn
		n.patchNode(kube.Doc{
			"labels": kube.Doc{"cloud.sap/maintenance-state": "in-maintenance"}, "annotations": kube.Doc{rebootApproved: "true"},
		})
		w.Await("the approval to be given back", func() bool {
			return n.onNode(func(o *kube.Object) bool { return annotation(o, rebootApproved) == "" })
		})
		w.Expect(n.ID != approvedIn, "a reboot before the approval is given back")
		w.Expect(n.onNode(func(o *kube.Object) bool {
			return o.Condition("Ready") && kube.Field[string](o, "status", "nodeInfo", "bootID") == n.ID
		}), "the Node to be Ready in the new boot")
		if w.injector.diverted || !n.Exists(rebootSentinel) {
			break
		}
	}
	w.Expect(n.onNode(func(o *kube.Object) bool { return annotation(o, rebootRequired) == "" }), "no request after the round")
}

func annotation(o *kube.Object, key string) string {
	return kube.Field[string](o, "metadata", "annotations", key)
}

// onNode reports whether the node's API is up and something holds of its Node.
func (n *Node) onNode(holds func(*kube.Object) bool) bool {
	api, err := n.world.Fleet.API(n.Machine)
	return err == nil && api.Find(kube.Node, n.Name) != nil && holds(api.Find(kube.Node, n.Name))
}

func (n *Node) patchNode(metadata kube.Doc) {
	api, err := n.world.Fleet.API(n.Machine)
	n.world.Expect(err == nil && api.Patch(kube.Ref(kube.Node, n.Name), kube.Doc{"metadata": metadata}) == nil, "the Node to be patched")
}
