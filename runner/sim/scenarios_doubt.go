package sim

import (
	"time"

	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
)

// doubtScenarios are those in which what a node is told is not to be followed as it stands.
func doubtScenarios() []Scenario {
	return []Scenario{{
		Name: "gap", Doc: "A member's cluster topics vanish until just after the reboot that this causes. It stays a member.",
		From: Cluster(3), Prepare: startKnowingPeers,
		Play: func(w *World) { w.Nodes[2].VanishOverReboot(5*time.Second, eve.ClusterTopics) },
	}, {
		Name: "founder-alone", Doc: "A founder is taken out, and asked back, while its peers are off. It waits for them, and joins them.",
		From: Cluster(3), Prepare: startKnowingPeers, Play: founderAlone,
	}, {
		Name: "version-skew", Doc: "k3s.version is lowered, skips a minor version, is raised by one, vanishes and is cleared.",
		From: Standalone(1), Prepare: (*World).StartUpToDate, Play: versionSkew,
	}, {
		Name: "member-update", Doc: "One of three members is asked for the next release of k3s.",
		From: Cluster(3), Prepare: (*World).StartUpToDate,
		Play: func(w *World) { w.Nodes[1].tell(w.Nodes[1].SetK3sVersion, NextK3s) },
	}, {
		Name: "k3s-relapse", Doc: "A patch release and then a minor one each take writes before they crash, and are rolled back.",
		From: Standalone(1), Prepare: (*World).StartUpToDate, Play: k3sRelapse,
	}}
}

func startKnowingPeers(w *World) {
	w.Start()
	w.Pass(time.Minute)
}

func founderAlone(w *World) {
	founder := w.Nodes[0]
	founder.LoseItsPeers(7 * time.Minute)
	founder.WithdrawFor(3 * time.Minute)
}

func versionSkew(w *World) {
	n := w.Nodes[0]
	for _, version := range []string{LowerK3s, SkippedK3s, NextK3s} {
		n.tell(n.SetK3sVersion, version)
		w.Pass(time.Minute)
	}
	n.VanishFor(2*time.Second, eve.KubeConfig)
	w.Pass(time.Minute)
	n.tell(n.SetK3sVersion, "")
	w.Pass(time.Minute)
}

func k3sRelapse(w *World) {
	n := w.Nodes[0]
	for _, version := range []string{PatchedK3s, NextK3s} {
		w.Fleet.Defects[version] = k3s.Relapses
		rejected := n.Entered("reject-update")
		n.tell(n.SetK3sVersion, version)
		w.Await("the release to be rolled back", func() bool { return n.Entered("reject-update") > rejected })
		w.Settle()
	}
}

// lasting begins a fault that outlasts the state in which it strikes.
func (n *Node) lasting(kind FaultKind) {
	switch n.world.injector.diverted = true; kind {
	case Blink:
		n.VanishFor(2*time.Second, allInputs()...)
	case Gap:
		n.VanishOverReboot(5*time.Second, allInputs()...)
	case Absence:
		n.VanishFor(3*time.Minute, eve.ClusterTopics, eve.KubeConfig, eve.Override)
	case Full:
		n.Site.After(3*time.Second, func() { n.SetFree(0) })
		n.Site.After(43*time.Second, n.lasts("the disks fill up", func() { n.SetFree(plenty); n.Follow() }))
	case Alone:
		n.LoseItsPeers(12 * time.Minute)
	default:
	}
}
