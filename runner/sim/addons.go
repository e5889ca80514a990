package sim

import (
	"slices"

	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
)

// checkAddOnMarker checks that an add-on works when the runner sets its marker (I7).
// With k3s down, the marker is a snapshot's, which another program may have taken.
func (n *Node) checkAddOnMarker(e actionstest.Effect) {
	if e.Op != "rename" || n.Server() == nil || n.Server().Datastore == nil {
		return
	}
	api, works := n.Server().Datastore, true
	switch e.Path {
	case "/var/lib/kubevirt_initialized":
		deployed := func(o *kube.Object) bool { return kube.Field[string](o, "status", "phase") == "Deployed" }
		works = deployed(api.Find(kube.KubeVirt, "kubevirt/kubevirt")) && deployed(api.Find(kube.CDI, "cdi"))
	case "/var/lib/longhorn_initialized":
		works = kube.Field[bool](api.Find(kube.Node, n.Name), "spec", "unschedulable") || slices.ContainsFunc(api.Of(kube.Pod), func(pod *kube.Object) bool {
			return pod.Name == "instance-manager-"+n.Name && kube.Field[string](pod, "status", "phase") == "Running"
		})
	}
	if !works {
		n.violate("I7", "sets the marker %s, but the add-on does not work", e.Path)
	}
}
