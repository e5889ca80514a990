package k3sflow

import (
	"math"
	"slices"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

// The states that every cure passes. Its own lie between ConfirmDamage and EndCure.
const (
	Recovery      fsm.State = "recovery"
	ConfirmDamage fsm.State = "confirm-damage"
	EndCure       fsm.State = "end-cure"
)

// CureDue says that something is damaged, and that a cure for it is left.
const CureDue fsm.Flag = "cure-due"

// CureInVain says that the cure under way has found itself of no use, and has changed nothing.
const CureInVain fsm.Flag = "cure-in-vain"

// Cure is the next one to try, by the name of its first state.
type Cure fsm.State

const noCure Cure = "none"

// Fact implements [fsm.Value].
func (Cure) Fact() fsm.Fact {
	cures := []Cure{noCure}
	for _, r := range ladder() {
		cures = append(cures, Cure(r.state))
	}
	return fsm.NewFact("cure", cures...)
}

// rung is a cure's place on the ladder.
type rung struct {
	// state is its first. The last leads to [EndCure].
	state fsm.State
	heals actions.Part
	// alsoHeals is a further part, whose own cures come first.
	alsoHeals actions.Part
	// budget is how often it may be begun before the node has been well again.
	budget int
	// fits reports whether it can be of use. Without it, it always can.
	fits func(Situation) bool
}

// ladder lists the cures, with those that lose least first.
func ladder() []rung {
	return []rung{
		{state: ReinstallK3s, heals: actions.PartBinary, budget: 3},
		{state: KeepEtcd, heals: actions.PartHistory, budget: math.MaxInt}, // a person has asked for it
		{state: ReturnToSnapshot, heals: actions.PartPresent, budget: math.MaxInt},
		{state: ReaddressMember, heals: actions.PartPeerAddress, budget: 5},
		{state: ExpelMember, heals: actions.PartAlarm, budget: 5},
		{state: ResetKubelet, heals: actions.PartKubelet, budget: 3},
		{state: MendImages, heals: actions.PartImages, budget: 3},
		{state: ResetRuntime, heals: actions.PartRuntime, alsoHeals: actions.PartImages, budget: 2},
		{state: FreeSpace, heals: actions.PartEtcdSpace, budget: 5},
		{state: SetEtcdAside, heals: actions.PartEtcd, budget: 5, fits: func(s Situation) bool { return s.Quorum.Elsewhere }},
		{state: RewindEtcd, heals: actions.PartEtcd, budget: 3, fits: func(s Situation) bool { return s.Quorum.Alone }},
		{state: RestoreToken, heals: actions.PartToken, budget: datastoreBudget},
		{state: RebuildDatastore, heals: actions.PartDatastore, budget: datastoreBudget, fits: Situation.trustsRelease},
		{state: DropDatastoreLog, heals: actions.PartDatastore, budget: datastoreBudget, fits: Situation.trustsRelease},
		{state: RestoreDatastore, heals: actions.PartDatastore, budget: datastoreBudget, fits: Situation.trustsRelease},
		{state: StartAfresh, heals: actions.PartDatastore, budget: 1, fits: Situation.mayStartAfresh},
	}
}

// nextCure returns the first cure that is left for any damage, and that damage.
func (s Situation) nextCure() actions.Cure {
	if len(s.Damage) == 0 {
		return actions.Cure{Name: string(noCure)}
	}
	for _, r := range ladder() {
		i := slices.IndexFunc(s.Damage, func(d actions.Damage) bool { return d.Part == r.heals || d.Part == r.alsoHeals })
		if cures, name := s.Memory.Cures, string(r.state); i >= 0 && cures.Spent(name) < r.budget && !cures.RuledOut(name) && (r.fits == nil || r.fits(s)) {
			return actions.Cure{Name: name, For: s.Damage[i]}
		}
	}
	return actions.Cure{Name: string(noCure)}
}

func (s Situation) cure() Cure { return Cure(s.nextCure().Name) }

// Recovers declares [Recovery]. Each pass tries one cure and goes back to the state that it
// interrupted, which starts the daemons again. So the ladder is climbed while the damage stays.
func (f Flows[E]) Recovers(b *fsm.Builder[E]) {
	b.State(Recovery).Detour().Retry(retryFirst, retryMax).
		Doc("Cure what is damaged, in the way that loses least, and go back to the interrupted work.").
		With(PhaseRecovering)

	confirm := b.State(ConfirmDamage).In(Recovery).Do(E.ConfirmDamage).
		Doc("Look at the damage a second time, and choose the cheapest cure that is not spent.").
		With(storesOnExit(spendsCure)).
		On(fsm.Done).If(fsm.Is(noCure)).To(fsm.Stored)
	for _, r := range ladder() {
		confirm.On(fsm.Done).If(fsm.Is(Cure(r.state))).To(r.state)
	}

	// Each cure's states are declared here, by a method in a file of its own.
	f.reinstallsK3s(b)
	f.runtimeCures(b)
	f.freeSpace(b)
	f.datastoreCures(b)
	f.memberCures(b)

	b.State(EndCure).In(Recovery).Do(E.EndCure).
		Doc("Note the cure as done.").
		With(brings(func(o *actions.K3sObservation) { o.Damage = nil })).
		On(fsm.Done).To(fsm.Stored)

	b.Chore("cures", E.SettleCures).If(fsm.Not(PhaseStarting, PhaseRecovering), fsm.Is(K3sHealthy)).
		With(NeedsNoSettings{}).Doc("Give the cures their budgets back, once k3s has been healthy for an hour.")
}

// Curable lets [Recovery] interrupt a state in which k3s is to run, while the conditions
// hold. The state's other rules on [fsm.Changed] must then exclude those, or [CureDue].
func (Flows[E]) Curable(s *fsm.StateBuilder[E], while ...fsm.Cond) *fsm.StateBuilder[E] {
	return s.On(fsm.Changed).If(CureDue.Yes()).If(while...).To(ConfirmDamage)
}

// spendsCure charges the budget in the write that stores the cure's first state.
func spendsCure(m *actions.Memory, p passage) {
	if !p.Step.Returned {
		m.Cures = append(slices.Clip(m.Cures), p.nextCure())
	}
}
