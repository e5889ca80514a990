// Package lifecycle declares the life of an EVE node: every start, first boot,
// founding, joining and leaving a cluster, updates, and the chores beside them. Installing
// and updating k3s are the flows of package k3sflow, which also names their states and facts.
//
// The package does no I/O. [Facts] turns a [Situation] into the facts that the
// guards read, [Remember] says what is stored with each step, and [Forecast]
// what each would bring about.
package lifecycle

import (
	"fmt"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

// Running is where a node comes to rest, standalone or as a member.
const Running = k3sflow.Running

// The services that states ask for.
const (
	K3s         fsm.Service = k3sflow.K3s
	Containerd  fsm.Service = "containerd"
	DHCP        fsm.Service = "dhcp"
	VNC         fsm.Service = "vnc"
	StaleMounts fsm.Service = "stale-mounts"
)

// A failed action is tried again after a pause that doubles between these.
const retryFirst, retryMax = time.Second, time.Minute

type (
	builder = fsm.Builder[actions.EVE]
	do      = actions.EVE
)

// shared is the flows that an EVE node has in common with any other that runs k3s.
func shared() k3sflow.Flows[do] {
	return k3sflow.Flows[do]{
		Runtime: []fsm.Service{Containerd}, RuntimeRoot: actions.EVERuntimeRoot, Beside: []fsm.Service{DHCP},
		VersionFile: actions.K3sVersionTopic, Binary: actions.EVEK3sBinary,
	}
}

// Machine returns the lifecycle.
func Machine() *fsm.Machine[actions.EVE] { return Declare().MustBuild() }

// Declare returns the lifecycle's declaration, for a caller to add to. A state
// that comes after adopt must be resumable, as it is in any parent but [EveryStart].
func Declare() *fsm.Builder[actions.EVE] {
	b := fsm.New[actions.EVE]("lifecycle", Prereqs)
	everyStart(b)
	firstBoot(b)
	running(b)
	singleToCluster(b)
	degraded(b)
	clusterToSingle(b)
	restoreEntry(b)
	shared().Trials(b)
	shared().Recovers(b)
	turns(b)
	nodeChores(b)
	clusterChores(b)
	addOnChores(b)
	maintenance(b)
	rename(b)
	putBack(b)
	componentUpdate(b)
	tieBreaker(b)
	shared().Restarts(b, fsm.Is(UpkeepNone), RestoreAsked.No(), SnapshotDue.No(), fsm.Not(MaintenanceApproved))
	return b
}

// Check refuses a lifecycle, as someone has added to it, that would forget its place.
func Check(table *fsm.Table) error {
	for _, state := range table.States() {
		if state.Leaf && !state.Resumable && !state.Is(EveryStart) {
			return fmt.Errorf("state %q would be forgotten in a power cut: make it resumable, or put it in a resumable parent", state.Name)
		}
	}
	return nil
}

// running takes one change at a time. Configuration goes before a conversion,
// because members must agree on some of it when they join.
func running(b *builder) {
	shared().Rest(b).Wants(VNC, StaleMounts).
		Doc("Kubernetes runs, standalone or as a member of a cluster.").
		With(Stores(standsAlone), StoresOnExit(takesDownWish)).
		On(fsm.Changed).If(fsm.Is(k3sflow.WishLeave)).To(RecordLeave)
	shared().Curable(b.State(Running), fsm.Not(k3sflow.WishLeave), RestoreAsked.No())
	shared().TryChanges(b, fsm.Not(k3sflow.WishLeave), RestoreAsked.No())
	b.State(Running).On(fsm.Changed).If(conversionDue()...).To(k3sflow.AcceptWish)
}

func conversionDue() fsm.Guard {
	return fsm.Guard{k3sflow.ClusterWanted(), fsm.Is(Single), SnapshotDue.No(), RestoreAsked.No(), k3sflow.CureDue.No(), k3sflow.OverrideChanged.No(), k3sflow.ReleaseStaged.No()}
}
