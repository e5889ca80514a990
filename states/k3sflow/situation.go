package k3sflow

import (
	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

// Situation is everything that the flows decide on.
type Situation struct {
	actions.K3sObservation
	Memory actions.Memory
	// State is the current one.
	State fsm.Spec
	K3s   K3sHealth
	// Works is what the profile itself has for a member to do in its turn.
	Works []actions.PlannedWork
}

// Facts returns the value of every fact of this package, but for those that [Wish] leaves to the profile.
func Facts(s Situation) fsm.Facts {
	facts := fsm.Facts{}
	fsm.Set(facts, s.health())
	fsm.Set(facts, s.phase())
	fsm.Set(facts, s.trial())
	fsm.Set(facts, RestartDue(s.nextRestart().For))
	fsm.Set(facts, s.cure())
	fsm.SetFlag(facts, CureDue, s.cure() != noCure)
	fsm.SetFlag(facts, CureInVain, s.Memory.Cures.Last().InVain)
	fsm.SetFlag(facts, BackupWanted, s.Restore.Entry.Name != "" && s.BackupRefusal() == "")
	fsm.SetFlag(facts, Replacing, !s.Memory.Replacing.Decided.IsZero())
	fsm.SetFlag(facts, ReleaseStaged, s.Memory.K3s.Due(s.StagedK3s))
	fsm.SetFlag(facts, OverrideChanged, s.Memory.Override.Due(s.Override))
	fsm.Set(facts, s.turn())
	fsm.Set(facts, s.work())
	fsm.SetFlag(facts, TurnDue, s.turnDue())
	fsm.SetFlag(facts, Committed, s.Memory.Committed)
	fsm.SetFlag(facts, Member, s.member())
	fsm.SetFlag(facts, TokenChanged, s.Token != actions.TokenSettled)
	return facts
}

func (s Situation) phase() Phase {
	phase, declared := fsm.Nearest[Phase](s.State.Traits)
	if !declared || phase == PhaseConverting && s.State.Resting && !s.Memory.Committed {
		return PhaseSteady
	}
	return phase
}

// These traits say what a step into a state stores, what a step out of it stores, and
// what the success of its action would leave to be seen.
type (
	stores       func(*actions.Memory, passage)
	storesOnExit func(*actions.Memory, passage)
	brings       func(*actions.K3sObservation)
)

func (stores) Trait()       {}
func (storesOnExit) Trait() {}
func (brings) Trait()       {}

// passage is a step, and the situation in which it was taken.
type passage struct {
	Situation
	Step fsm.Step
}

// Remember returns the memory to store with a step into a resumable state. It changes
// only what concerns the flows of this package.
func Remember(table *fsm.Table, s Situation, step fsm.Step) actions.Memory {
	m, p := s.Memory, passage{s, step}
	if step.From == step.To {
		return m
	}
	from, to := table.Ends(step)
	for _, store := range fsm.All[storesOnExit](from.Traits) {
		store(&m, p)
	}
	for _, store := range fsm.All[stores](to.Traits) {
		store(&m, p)
	}
	return m
}

// Foresee returns what would be seen after the success of a state's action. A plan is made of that.
func Foresee(seen actions.K3sObservation, state fsm.Spec) actions.K3sObservation {
	for _, bring := range fsm.All[brings](state.Traits) {
		bring(&seen)
	}
	return seen
}
