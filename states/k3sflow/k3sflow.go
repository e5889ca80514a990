// Package k3sflow declares the flows that every node with k3s has: installing it,
// waiting for the Node, joining a cluster, backups, cures, and the trial of another
// release or configuration, which is undone if k3s does not work with it.
//
// [Flows.Declare] makes a whole machine of them. A profile with more to do, such as
// EVE's, calls the other methods of [Flows] between its own declarations.
//
// The package does no I/O. [Facts] turns a [Situation] into the facts that the guards
// read, [Remember] says what is stored with each step, and [Foresee] what each would
// bring about.
package k3sflow

import (
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

// Running is where every flow ends.
const Running fsm.State = "running"

// K3s is the service that is k3s itself.
const K3s fsm.Service = "k3s"

// The states of first boot. EVE has no FirstStart.
const (
	FirstBoot  fsm.State = "first-boot"
	K3sInstall fsm.State = "k3s-install"
	FirstStart fsm.State = "first-start"
	NodeReady  fsm.State = "node-ready"
)

// A failed action is tried again after a pause that doubles between these.
const retryFirst, retryMax = time.Second, time.Minute

// Flows declares the flows for a profile whose steps are an E.
type Flows[E actions.K3s] struct {
	// Runtime lists the services that k3s cannot work without. There is none where
	// k3s starts its own containerd.
	Runtime []fsm.Service
	// RuntimeRoot holds the store of that containerd. It defaults to that of k3s's own.
	RuntimeRoot string
	// Beside lists those that run whenever k3s does, and that nothing waits for.
	Beside []fsm.Service
	// VersionFile names the wanted release, and Binary is the installed one. A change
	// to either is looked into at once.
	VersionFile, Binary string
}

// Declare returns the machine of a node that runs k3s and nothing else, for a caller
// to build or to add to.
func (f Flows[E]) Declare(name string) *fsm.Builder[E] {
	b := fsm.New[E](name, K3sInstall)
	f.Install(b).On(fsm.Done).To(NodeReady)
	f.FirstStart(b)
	f.Serves(b).On(fsm.Done).If(fsm.Is(Work(actions.RebootWork), Work(actions.AddOnWork))).To(Running)
	return b
}

// FirstStart declares the state of that name, for a node that is done once its Node is Ready.
func (f Flows[E]) FirstStart(b *fsm.Builder[E]) {
	f.AwaitNode(b, FirstStart).Doc("Wait until the Node is Ready.").On(fsm.Done).To(Running)
	b.State(FirstStart).Doc("Start k3s for the first time.")
}

// Serves declares [Running], all the flows that it begins while the conditions hold, and their
// chores. It returns what [Flows.Turns] does.
func (f Flows[E]) Serves(b *fsm.Builder[E], while ...fsm.Cond) *fsm.StateBuilder[E] {
	f.Rest(b).Doc("Kubernetes runs.")
	f.TryChanges(b, while...)
	f.Trials(b)
	f.Recovers(b)
	f.Curable(b.State(Running), while...)
	f.TakeTurns(b, while...)
	await := f.Turns(b, while...)
	f.Restarts(b, while...)
	f.Backups(b, while...)

	f.LogChore(b)
	f.PasswordChore(b)
	f.DriftChores(b)
	f.ReleaseChores(b)
	f.AsideChore(b)
	return await
}

// Install declares [FirstBoot], and in it [K3sInstall]. It returns the latter, for the
// caller to say what follows.
func (f Flows[E]) Install(b *fsm.Builder[E]) *fsm.StateBuilder[E] {
	b.State(FirstBoot).Resumable().Retry(retryFirst, retryMax).
		Doc("Make a blank node a working standalone one.").
		With(PhaseInstalling)

	return b.State(K3sInstall).In(FirstBoot).Stops(K3s).Stops(f.Runtime...).Breakpoint("k3s-install").Do(E.InstallK3s).
		Doc("Download k3s, check its digest and unpack it.").
		With(brings(func(o *actions.K3sObservation) { o.StagedK3s = "" }))
}

// AwaitNode declares a parent for the part of first boot in which k3s runs, and in it
// [NodeReady]. A release that will not start there gives way to the next one that is
// asked for. It returns NodeReady. The caller describes both states, and says what follows.
func (f Flows[E]) AwaitNode(b *fsm.Builder[E], parent fsm.State) *fsm.StateBuilder[E] {
	f.Curable(f.serving(b.State(parent))).In(FirstBoot).
		On(fsm.Changed).If(fsm.Is(K3sFailing), ReleaseStaged.Yes(), CureDue.No()).To(K3sInstall)

	return b.State(NodeReady).In(parent).Do(E.ReadyNode)
}

// Rest declares [Running], and the chore that finds out whether the node is ready. It
// returns the state, for the caller to describe.
func (f Flows[E]) Rest(b *fsm.Builder[E]) *fsm.StateBuilder[E] {
	b.Chore("health", E.WatchNode).If(fsm.Is(PhaseSteady), fsm.Is(K3sHealthy)).
		With(NeedsNoSettings{}).Doc("Watch whether the API takes writes, and whether the kubelet and the add-ons work.")

	return f.serving(b.State(Running)).Resting().Resumable().With(stores(endsTrials), stores(endsTurn))
}

// TryChanges lets [Running] begin the [Flows.Trials], one at a time, while the conditions hold.
func (Flows[E]) TryChanges(b *fsm.Builder[E], while ...fsm.Cond) {
	b.State(Running).
		On(fsm.Changed).If(while...).If(CureDue.No(), OverrideChanged.Yes(), fsm.Is(TrialOfOverride)).To(StageOverride).
		On(fsm.Changed).If(while...).If(CureDue.No(), ReleaseStaged.Yes(), fsm.Is(TrialOfRelease)).To(BackUpK3s)
}

// serving has a state's action wait for a healthy k3s.
func (f Flows[E]) serving(s *fsm.StateBuilder[E]) *fsm.StateBuilder[E] {
	return s.Needs(f.Runtime...).Needs(K3s).Wants(f.Beside...)
}

// all lists k3s and the services around it.
func (f Flows[E]) all() []fsm.Service { return slices.Concat(f.Runtime, []fsm.Service{K3s}, f.Beside) }
