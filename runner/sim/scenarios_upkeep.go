package sim

import (
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

// What the scenarios of a node's upkeep change it to.
const (
	NextK3s      = "v1.35.0+k3s1"
	GoodOverride = "kubelet-arg+: [max-pods=200]\n"
	BadOverride  = "kubelet-arg+: [" + badArgument + "]\n"

	badArgument = "no-such-flag=1"
)

// AppliedMarker holds the generation of the add-ons.
const AppliedMarker = "/var/lib/applied-kube-version"

func upkeepScenarios() []Scenario {
	return []Scenario{{
		Name: "adopt", Doc: "The runner takes over a founder from EVE's Go daemon, and from the script a joiner that is wedged.",
		From: Standalone(2), Prepare: leaveToOthers, Play: (*World).PowerOn,
	}, {
		Name: "k3s-update", Doc: "The controller asks for the next release of k3s.",
		From: Standalone(1), Prepare: (*World).StartUpToDate, Play: k3sUpdate,
	}, {
		Name: "k3s-rollback", Doc: "The next release of k3s upgrades the datastore and then crashes. The node goes back.",
		From: Origin{Nodes: 1, Stage: Installed, ZFS: true, Later: true}, Prepare: (*World).StartUpToDate, Play: k3sRollback,
	}, {
		Name: "override", Doc: "An operator's k3s configuration works, and the next one is rolled back.",
		From: Standalone(1), Prepare: (*World).Start, Play: override,
	}, {
		Name: "component-update", Doc: "A new release of EVE upgrades KubeVirt and Longhorn.",
		From: Standalone(1), Prepare: func(w *World) { w.Outdate("kubevirt", "longhorn") }, Play: componentUpdate,
	}}
}

// StartUpToDate is [World.Start] that also waits until the add-ons are recorded
// as current. Only from then on are updates reported.
func (w *World) StartUpToDate() {
	w.Start()
	for _, n := range w.Nodes {
		w.Await("the add-ons to be recorded as current", func() bool { return n.Exists(AppliedMarker) })
	}
}

// Outdate makes some add-ons, on nodes that are off, those of an earlier release.
func (w *World) Outdate(components ...string) {
	for _, name := range components {
		w.Controller.Components[name] = eve.Succeeds
	}
	for _, n := range w.Nodes {
		machine.Must(n.Offline().Publish(AppliedMarker, "1\n"))
	}
}

// tell passes on a setting of the controller's, as soon as the node can store it.
func (n *Node) tell(set func(string) error, value string) {
	n.world.Say(n.Name, "the controller sets %q", value)
	n.world.run(patience, func() bool { return n.Unsealed() && set(value) == nil })
}

// awaitRunning waits until the node is running, with k3s ready, and something holds.
func (n *Node) awaitRunning(what string, holds func(*k3s.Server) bool) {
	n.world.Await(what, func() bool {
		s := n.Server()
		return n.State() == "running" && s != nil && s.Ready() == nil && holds(s)
	})
}

func leaveToOthers(w *World) {
	found(eve.Replicated)(w)
	founder, joiner := w.Nodes[0], w.Nodes[1]
	founder.Disown(GoDaemon)
	machine.Must(joiner.Disown(OlderScript).Publish(clusterMarker, ""))
	joiner.Want(founder.Wish)
	joiner.InheritMarkers()
}

func k3sUpdate(w *World) {
	n := w.Nodes[0]
	n.tell(n.SetK3sVersion, NextK3s)
	n.awaitRunning("the update to be reported as over", func(s *k3s.Server) bool {
		return s.Build == NextK3s && n.Reported() == "longhorn completed"
	})
}

func k3sRollback(w *World) {
	n := w.Nodes[0]
	w.Fleet.Defects[NextK3s] = k3s.Crashes
	n.tell(n.SetK3sVersion, NextK3s)
	n.awaitRunning("the old release to be back, and the failure reported", func(s *k3s.Server) bool {
		return s.Build == eve.K3sVersion && n.Reported() == "k3s failed"
	})
}

func override(w *World) {
	n := w.Nodes[0]
	applied := func(s *k3s.Server) bool { return slices.Contains(s.Config["kubelet-arg"], "max-pods=200") }
	n.tell(n.SetOverride, GoodOverride)
	n.awaitRunning("the override to be applied", applied)
	n.tell(n.SetOverride, BadOverride)
	n.awaitRunning("the earlier override to be back, and the later named as the cause", func(s *k3s.Server) bool {
		problems := n.Report().Problems
		return applied(s) && len(problems) == 1 && strings.Contains(problems[0].Message, "rolled back")
	})
}

func componentUpdate(w *World) {
	n := w.Nodes[0]
	w.PowerOn()
	n.awaitRunning("the update to be recorded", func(*k3s.Server) bool { return n.Text(AppliedMarker) != "1\n" })
	w.Expect(len(w.Controller.Components) == 0, "no record of the update before every add-on has had it")
	n.awaitRunning("the update to be reported as over", func(*k3s.Server) bool { return n.Reported() == "longhorn completed" })
}
