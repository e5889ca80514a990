package sim

import (
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
)

// Scenario is a script with a name.
type Scenario struct {
	Name, Doc string
	From      Origin
	// Prepare, if set, comes first. It is neither shown nor swept.
	Prepare func(*World)
	// Play is the part that is swept. It must hold up when a node loses power
	// at any point. The world is left to settle afterwards.
	Play func(*World)
	// Checks are what must hold of each node in the end, beside the invariants.
	Checks []Check

	resting bool // see [RestScenarios]
}

// Scenarios returns the scenarios that go the same way every time.
func Scenarios() []Scenario {
	return slices.Concat([]Scenario{{
		Name: "first-boot", Doc: "A blank node installs k3s and its add-ons.",
		From: Blank(1), Play: (*World).PowerOn,
	}, {
		Name: "reboot", Doc: "An installed node on ZFS boots with the release server down.",
		From: Origin{Nodes: 1, Stage: Installed, ZFS: true, Later: true}, Play: reboot,
	}, {
		Name: "found", Doc: "A standalone node founds a cluster and keeps its data.",
		From: Standalone(1), Prepare: (*World).Start,
		Play: func(w *World) { w.CreateCluster(eve.Replicated) },
	}, {
		Name: "join", Doc: "A standalone node joins a founder.",
		From: Origin{Nodes: 2, Stage: Installed, Later: true}, Prepare: found(eve.Replicated),
		Play: func(w *World) { w.Nodes[1].Want(w.Nodes[0].Wish) },
	}, {
		Name: "join-retry", Doc: "The founder vanishes in mid-join. The joiner spends its reboots, stalls, and joins once it is back.",
		From: Standalone(2), Prepare: found(eve.Replicated), Play: joinRetry,
	}, {
		Name: "base-mode", Doc: "Two nodes remove their add-ons and form a cluster.",
		From: Standalone(2), Prepare: (*World).Start,
		Play: func(w *World) { w.CreateCluster(eve.Base) },
	}, {
		Name: "failed-uninstall", Doc: "Longhorn's uninstall job has failed once. It is run again, and nothing is removed by force.",
		From: Standalone(1), Prepare: (*World).Start, Play: failedUninstall,
	}, {
		Name: "tie-breaker", Doc: "One of three members is made the tie-breaker, and drained.",
		From: Cluster(3), Prepare: (*World).Start, Play: tieBreaker,
	}, {
		Name: "leave", Doc: "A cluster of two is deleted, and each node returns to its snapshot for good.",
		From: Cluster(2), Prepare: (*World).Start, Play: leave,
	}, {
		Name: "withdraw", Doc: "A node waits for a founder that never answers, and loses nothing when the wish is withdrawn.",
		From: Standalone(1), Prepare: (*World).Start, Play: withdraw,
	}, {
		Name: "maintenance", Doc: "A member asks for a reboot, waits for approval, reboots once and says when it is back.",
		From: Cluster(3), Prepare: startMaintained, Play: maintenanceRound,
	}, {
		Name: "change-cluster", Doc: "The controller replaces a cluster of two with another.",
		From: Origin{Nodes: 2, Stage: Clustered, ZFS: true, Later: true}, Prepare: (*World).Start,
		Play: func(w *World) { w.CreateCluster(eve.Replicated) },
	}}, upkeepScenarios(), turnScenarios(), doubtScenarios(), restoreScenarios(), backupScenarios(), runtimeScenarios(), driftScenarios(), quorumScenarios(), linuxScenarios(), cloudScenarios())
}

func reboot(w *World) {
	requests := w.Releases.Requests
	w.Releases.Down = true
	w.Start()
	w.Expect(w.Releases.Requests == requests, "no download")
}

// found starts the nodes and lets the first found a cluster alone.
func found(kind eve.ClusterType) func(*World) {
	return func(w *World) {
		w.Start()
		w.Nodes[0].Want(w.Controller.NewCluster(kind, w.Nodes[0].Device))
		w.Settle()
	}
}

func joinRetry(w *World) {
	founder, joiner := w.Nodes[0], w.Nodes[1]
	joiner.Want(founder.Wish)
	w.Reach(joiner, "join")
	founder.Shutdown()
	w.Reach(joiner, "join-stalled")
	founder.PowerOn()
}

func tieBreaker(w *World) {
	c := *w.Nodes[0].Wish
	c.TieBreaker = w.Nodes[2].UUID
	for _, n := range w.Nodes {
		n.Want(&c)
	}
}

func leave(w *World) {
	w.DeleteCluster()
	w.Settle()
	w.Nodes[0].Cut(actionstest.LoseAll())
}

func withdraw(w *World) {
	n := w.Nodes[0]
	w.CreateCluster(eve.Replicated, func(c *eve.Cluster) { c.Founder = c.Founder.Next() })
	w.Reach(n, "await-peer")
	w.Pass(10 * time.Minute)
	w.DeleteCluster()
}

func failedUninstall(w *World) {
	n := w.Nodes[0]
	failed := kube.At([]any{kube.Condition("Failed", true)}, "status", "conditions")
	n.Server().Datastore.Create(kube.Ref(kube.Job, "longhorn-system/longhorn-uninstall"), actions.Ref{}, failed)
	w.CreateCluster(eve.Base)
	w.Settle()
	w.Expect(!strings.Contains(n.Text(StoreDir+"/"+runner.JournalFile), string(actions.RemovalForced)), "no removal by force")
}
