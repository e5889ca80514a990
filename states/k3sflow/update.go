package k3sflow

import (
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

// The states of a k3s update.
const (
	K3sUpdate      fsm.State = "k3s-update"
	BackUpK3s      fsm.State = "back-up-k3s"
	SwitchK3s      fsm.State = "switch-k3s"
	VerifyK3s      fsm.State = "verify-k3s"
	FinishUpdate   fsm.State = "finish-update"
	RollBackK3s    fsm.State = "roll-back-k3s"
	VerifyOldK3s   fsm.State = "verify-old-k3s"
	MatchDatastore fsm.State = "match-datastore"
	RejectUpdate   fsm.State = "reject-update"
)

// The states of a change to the operator's k3s configuration.
const (
	OverrideTrial     fsm.State = "override-trial"
	StageOverride     fsm.State = "stage-override"
	VerifyOverride    fsm.State = "verify-override"
	KeepOverride      fsm.State = "keep-override"
	RevertOverride    fsm.State = "revert-override"
	VerifyOldOverride fsm.State = "verify-old-override"
)

// trialLimit is what any start of k3s gets. A miss of recheckLimit costs only a further trial.
const trialLimit, recheckLimit = 10 * time.Minute, 5 * time.Minute

// Trials declares [K3sUpdate] and [OverrideTrial], and the chores that serve them.
func (f Flows[E]) Trials(b *fsm.Builder[E]) {
	f.k3sUpdate(b)
	f.overrideTrial(b)
	f.trialChores(b)
}

func (f Flows[E]) k3sUpdate(b *fsm.Builder[E]) {
	b.State(K3sUpdate).Resumable().Retry(retryFirst, 15*time.Second).
		Doc("Change to the staged release of k3s, or stay on the one that works.").
		With(PhaseUpdating)

	b.State(BackUpK3s).In(K3sUpdate).Stops(K3s).Deadline(5 * time.Minute).Do(E.BackUpK3s).
		Doc("Stop k3s, and keep its binary, and a datastore that no other node shares.").
		With(stores(beginsRelease)).
		On(fsm.Done).To(SwitchK3s).
		On(fsm.Timeout).To(RejectUpdate)

	b.State(SwitchK3s).In(K3sUpdate).Stops(K3s).Deadline(3 * time.Minute).Do(E.SwitchK3s).
		Doc("Put the new release in place and unpack it.").
		On(fsm.Done).To(VerifyK3s).
		On(fsm.Timeout).To(RollBackK3s)

	f.Curable(f.serving(b.State(VerifyK3s))).In(K3sUpdate).Deadline(trialLimit).Do(E.VerifyK3s).
		Doc("Wait until the new release is healthy, and stays so.").
		On(fsm.Done).To(FinishUpdate).
		On(fsm.Timeout).To(RollBackK3s).
		On(fsm.Changed).If(fsm.Is(K3sFailing), CureDue.No()).To(RollBackK3s)

	b.State(FinishUpdate).In(K3sUpdate).Wants(f.all()...).Do(E.FinishUpdate).
		Doc("Report the update, and delete the backup.").
		With(stores(func(m *actions.Memory, _ passage) { m.K3s, m.Override = m.K3s.Forgiven(), m.Override.Reconsidered() })).
		With(brings(func(o *actions.K3sObservation) { o.StagedK3s = "" })).
		On(fsm.Done).To(Running)

	b.State(RollBackK3s).In(K3sUpdate).Stops(K3s).Do(E.RollBackK3s).
		Doc("Put back the old release. Across a minor version, also its datastore, and set the newer one aside.").
		With(stores(rejectsRelease)).
		On(fsm.Done).To(VerifyOldK3s)

	f.Curable(f.serving(b.State(VerifyOldK3s))).In(K3sUpdate).Deadline(recheckLimit).Do(E.VerifyK3s).
		Doc("See whether the old release works. If it does not, the new one may not have been at fault.").
		With(storesOnExit(func(m *actions.Memory, p passage) { p.excuseIfFailed(&m.K3s) })).
		On(fsm.Done).To(RejectUpdate).
		On(fsm.Timeout).To(MatchDatastore).
		On(fsm.Changed).If(fsm.Is(K3sFailing), CureDue.No()).To(MatchDatastore)

	b.State(MatchDatastore).In(K3sUpdate).Stops(K3s).Deadline(10 * time.Minute).Do(E.MatchDatastore).
		Doc("If the old release cannot open the datastore, put back the saved one, or else return to the new release.").
		On(fsm.Done).To(RejectUpdate).
		On(fsm.Timeout).To(RejectUpdate)

	b.State(RejectUpdate).In(K3sUpdate).Wants(f.all()...).Do(E.RejectUpdate).
		Doc("Report the failure. A release that was at fault is not tried again until the wish changes or an operator asks.").
		With(stores(rejectsRelease)).
		On(fsm.Done).To(Running)
}

func (f Flows[E]) overrideTrial(b *fsm.Builder[E]) {
	b.State(OverrideTrial).Resumable().Retry(retryFirst, 15*time.Second).
		Doc("Restart k3s with a changed override, or go back to the last one that worked.").
		With(PhaseUpdating)

	b.State(StageOverride).In(OverrideTrial).Stops(K3s).Deadline(5 * time.Minute).Do(E.StageOverride).
		Doc("Stop k3s, and take a copy of the override to try.").
		With(stores(beginsOverride)).
		On(fsm.Done).To(VerifyOverride).
		On(fsm.Timeout).To(RevertOverride)

	f.Curable(f.serving(b.State(VerifyOverride))).In(OverrideTrial).Deadline(trialLimit).Do(E.VerifyK3s).
		Doc("Wait until k3s is healthy with the override, and stays so.").
		On(fsm.Done).To(KeepOverride).
		On(fsm.Timeout).To(RevertOverride).
		On(fsm.Changed).If(fsm.Is(K3sFailing), CureDue.No()).To(RevertOverride)

	b.State(KeepOverride).In(OverrideTrial).Wants(f.all()...).Do(E.KeepOverride).
		Doc("Keep the override as the last one that worked.").
		With(stores(func(m *actions.Memory, _ passage) { m.Override, m.K3s = m.Override.Forgiven(), m.K3s.Reconsidered() })).
		With(brings(func(o *actions.K3sObservation) { o.Override = "" })).
		On(fsm.Done).To(Running)

	b.State(RevertOverride).In(OverrideTrial).Stops(K3s).Do(E.RevertOverride).
		Doc("Drop the override. One that was at fault is not tried again until it changes or an operator asks.").
		With(stores(rejectsOverride)).
		On(fsm.Done).To(VerifyOldOverride)

	f.Curable(f.serving(b.State(VerifyOldOverride))).In(OverrideTrial).Deadline(recheckLimit).Do(E.VerifyK3s).
		Doc("See whether k3s works as it was. If it does not, the override may not have been at fault.").
		With(storesOnExit(func(m *actions.Memory, p passage) { p.excuseIfFailed(&m.Override) })).
		On(fsm.Done).To(Running).
		On(fsm.Timeout).To(Running).
		On(fsm.Changed).If(fsm.Is(K3sFailing), CureDue.No()).To(Running)
}

func (Flows[E]) trialChores(b *fsm.Builder[E]) {
	b.Chore("trial", E.WatchTrial).If(fsm.Not(TrialNone)).
		Doc("While a change waits, see whether the node is fit to try it. During its trial, note what else goes wrong.")

	b.Chore("watchers", E.RestartWatchers).If(fsm.Not(PhaseStarting, PhaseLeaving), fsm.Is(K3sHealthy)).Files(actions.RewindFile).Deadline(5 * time.Minute).
		Doc("Restart the pods that watch the API, after its revisions have gone backwards.")
}
