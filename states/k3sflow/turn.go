package k3sflow

import (
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

// The states in which a member gets its turn, and those of the work that only members have.
const (
	InTurn             fsm.State = "in-turn"
	AwaitTurn          fsm.State = "await-turn"
	Defragment         fsm.State = "defragment"
	RotateClusterToken fsm.State = "rotate-cluster-token"
)

// The facts of a cluster's upkeep that are yes or no.
const (
	// Member says that the node is one of a cluster, and is neither entering nor leaving it.
	Member fsm.Flag = "member"
	// TurnDue says that a member has work for which nothing is missing but the Lease.
	TurnDue fsm.Flag = "turn-due"
	// TokenChanged says that a member has yet to settle on the wanted token.
	TokenChanged fsm.Flag = "token-changed"
)

// Turn is how far a node's planned work has come.
type Turn string

// The stages of a turn.
const (
	TurnNone Turn = "none"
	// TurnWanted is work that waits for the update window or for other members.
	TurnWanted   Turn = "wanted"
	TurnUnderWay Turn = "under-way"
	// TurnOver has yet to give the Lease back.
	TurnOver Turn = "over"
)

// Fact implements [fsm.Value].
func (Turn) Fact() fsm.Fact { return fsm.NewFact("turn", TurnNone, TurnWanted, TurnUnderWay, TurnOver) }

// Work is what a member awaits its turn for, as long as that may still begin.
type Work actions.WorkKind

// NoWork is the value at all other times.
const NoWork Work = "none"

// Fact implements [fsm.Value].
func (Work) Fact() fsm.Fact {
	return fsm.NewFact("work", NoWork, Work(actions.DefragmentWork), Work(actions.TokenWork), Work(actions.OverrideWork),
		Work(actions.ReleaseWork), Work(actions.RestartWork), Work(actions.RebootWork), Work(actions.AddOnWork))
}

func (s Situation) member() bool { return s.Memory.Stage == actions.StageMember }

// works lists what the node would begin now if it were alone, the most urgent first.
func (s Situation) works() (works []actions.PlannedWork) {
	if s.Fragmented {
		works = append(works, actions.PlannedWork{Kind: actions.DefragmentWork})
	}
	if s.Token == actions.TokenToRotate {
		works = append(works, actions.PlannedWork{Kind: actions.TokenWork})
	}
	works = append(works, s.trials()...)
	for _, r := range s.dueRestarts() {
		works = append(works, restartWork(r))
	}
	return append(works, s.Works...)
}

// MayBegin reports whether work needs no turn, and does not wait for the update window. A
// k3s that is down serves nobody, and the work may be what it lacks.
func (s Situation) MayBegin(w actions.PlannedWork) bool {
	return s.K3s != K3sHealthy || s.Round.Waived && w.Stops() || !s.member() && s.Round.InTime(w)
}

// admitted lists the work that a turn may be awaited for.
func (s Situation) admitted() []actions.PlannedWork {
	return slices.DeleteFunc(s.works(), func(w actions.PlannedWork) bool { return !s.member() || s.MayBegin(w) || !s.Round.Admits(w) })
}

func (s Situation) turnDue() bool { return s.Memory.Turn.Kind == "" && len(s.admitted()) > 0 }

func (s Situation) turn() Turn {
	switch turn := s.Memory.Turn; {
	case turn.Over:
		return TurnOver
	case turn.Kind != "":
		return TurnUnderWay
	case slices.ContainsFunc(s.works(), func(w actions.PlannedWork) bool { return !s.MayBegin(w) }):
		return TurnWanted
	}
	return TurnNone
}

func (s Situation) work() Work {
	if w := s.Memory.Turn.PlannedWork; s.State.Is(AwaitTurn) && slices.Contains(s.admitted(), w) {
		return Work(w.Kind)
	}
	return NoWork
}

// TakeTurns lets [Running] lead to [AwaitTurn], while the conditions hold.
func (Flows[E]) TakeTurns(b *fsm.Builder[E], while ...fsm.Cond) {
	b.State(Running).On(fsm.Changed).If(while...).If(TurnDue.Yes(), CureDue.No(), fsm.Is(TrialNone, TrialWaiting)).To(AwaitTurn)
}

// Turns declares [InTurn], and the chores of a cluster's upkeep. It returns [AwaitTurn], to
// which a profile adds a rule for each kind of [Situation.Works]. Nothing
// interrupts these states unless the conditions hold.
func (f Flows[E]) Turns(b *fsm.Builder[E], while ...fsm.Cond) *fsm.StateBuilder[E] {
	f.Curable(f.serving(b.State(InTurn)), while...).Resumable().Retry(retryFirst, 15*time.Second).
		Doc("Take the cluster's one Lease, so that no two members stop at once.")

	await := b.State(AwaitTurn).In(InTurn).Resting().Do(E.TakeTurn).
		Doc("Wait until no other member has its turn and all voters are healthy. Take the Lease, and hand over etcd's leadership.").
		With(stores(beginsTurn)).
		On(fsm.Changed).If(while...).If(fsm.Is(NoWork), TurnDue.No(), CureDue.No()).To(Running).
		On(fsm.Done).If(fsm.Is(Work(actions.DefragmentWork))).To(Defragment).
		On(fsm.Done).If(fsm.Is(Work(actions.TokenWork))).To(RotateClusterToken).
		On(fsm.Done).If(fsm.Is(Work(actions.OverrideWork))).To(StageOverride).
		On(fsm.Done).If(fsm.Is(Work(actions.ReleaseWork))).To(BackUpK3s).
		On(fsm.Done).If(fsm.Is(Work(actions.RestartWork))).To(StopK3s).
		On(fsm.Done).If(fsm.Is(NoWork)).To(Running)

	b.State(Defragment).In(InTurn).Deadline(15 * time.Minute).Do(E.Defragment).
		Doc("Shrink this member's etcd file, before it reaches the quota.").
		With(brings(func(o *actions.K3sObservation) { o.Fragmented = false })).
		On(fsm.Done).To(Running).
		On(fsm.Failed).To(Running).
		On(fsm.Timeout).To(Running)

	b.State(RotateClusterToken).In(InTurn).Deadline(5 * time.Minute).Do(E.RotateClusterToken).
		Doc("Give the datastore the wanted token, unless another member has. Each then restarts k3s in a turn of its own.").
		With(brings(func(o *actions.K3sObservation) { o.Token = actions.TokenChanging })).
		On(fsm.Done).To(Running).
		On(fsm.Timeout).To(Running)

	turnChores(b)
	return await
}

func turnChores[E actions.K3s](b *fsm.Builder[E]) {
	settled := fsm.Not(PhaseStarting, PhaseLeaving)

	b.Chore("turn", E.WatchTurns).If(settled, fsm.Not(TurnNone)).
		With(NeedsNoSettings{}).Doc("While work waits, see whether the window and the other members allow it. During a turn, renew the Lease.")

	b.Chore("end-turn", E.EndTurn).If(settled, fsm.Is(TurnOver), fsm.Is(K3sHealthy)).Deadline(time.Minute).
		Every(5 * time.Second). // the next turn may be over before the end of the last is seen
		With(NeedsNoSettings{}).Doc("Tell the other members whether a change was rolled back, and give the Lease back.")

	b.Chore("etcd-space", E.WatchSpace).If(settled, Member.Yes(), fsm.Not(K3sStopped)).Every(time.Minute).
		With(NeedsNoSettings{}).Doc("Compact etcd's history near its quota, and disarm NOSPACE once every member has room.")

	b.Chore("cluster-token", E.WatchToken).If(settled, TokenChanged.Yes(), fsm.Is(K3sHealthy)).
		With(NeedsNoSettings{}).Doc("While the cluster's token changes, see which one the datastore has.")
}

// beginsTurn keeps the work of a wait that a cure has interrupted.
func beginsTurn(m *actions.Memory, p passage) {
	if p.turnDue() {
		m.Turn = actions.Turn{PlannedWork: p.admitted()[0]}
	}
}

// countAsTurn has a member's trial that needed no Lease reported to the others like any other.
func countAsTurn(m *actions.Memory, w actions.PlannedWork) {
	if m.Stage == actions.StageMember && (m.Turn.Kind == "" || m.Turn.Over) {
		m.Turn = actions.Turn{PlannedWork: w}
	}
}

func endsTurn(m *actions.Memory, _ passage) {
	if m.Turn.Over = true; m.Turn.Kind == "" || m.Stage != actions.StageMember {
		m.Turn = actions.Turn{}
	}
}
