package lifecycle

import (
	"cmp"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

// A state's declaration says all that there is to say of it, through these traits
// and through its [k3sflow.Phase]. A state without one has that of its parent.
type (
	// Stores changes the memory that is stored with a step into the state.
	Stores func(*actions.Memory, Passage)
	// StoresOnExit does so for a step out of it, before the next state has its say.
	StoresOnExit func(*actions.Memory, Passage)
	// Brings makes a situation what the success of the state's action would leave,
	// as far as any guard can tell. A plan is made of that.
	Brings func(*Situation)
	// Fits reports whether the state, found on record, can have left the disk as it
	// is. Without one, the disk must be that of the stored [actions.Stage].
	Fits func(Situation) bool
)

// Trait implements [fsm.Trait].
func (Stores) Trait() {}

// Trait implements [fsm.Trait].
func (StoresOnExit) Trait() {}

// Trait implements [fsm.Trait].
func (Brings) Trait() {}

// Trait implements [fsm.Trait].
func (Fits) Trait() {}

// Passage is a step, and the situation in which it was taken.
type Passage struct {
	Situation
	Step fsm.Step
}

// Remember returns the memory to store with a step into a resumable state.
func Remember(table *fsm.Table, s Situation, step fsm.Step) actions.Memory {
	m, p := s.Memory, Passage{s, step}
	if step.From == step.To {
		m.BootID = cmp.Or(m.BootID, s.BootID) // in case it could not be read on entry
		return m
	}
	from, to := table.Ends(step)
	for _, store := range fsm.All[StoresOnExit](from.Traits) {
		store(&m, p)
	}
	s.Memory = m
	m = k3sflow.Remember(table, s.shared(), step)
	for _, store := range fsm.All[Stores](to.Traits) {
		store(&m, p)
	}
	return m
}

// reboots is for a state that reboots, and is left in a later boot than this one.
func reboots() []fsm.Trait {
	return []fsm.Trait{Stores(storeBoot), Brings(func(s *Situation) { s.BootID = s.Memory.BootID + "+1" })}
}

func storeBoot(m *actions.Memory, p Passage) { m.BootID = p.BootID }

// standsAlone ends a conversion or a leave, unless that has made the node a member.
func standsAlone(m *actions.Memory, _ Passage) {
	if m.Stage != actions.StageMember {
		m.Stage, m.Committed = actions.StageStandalone, false
	}
}

func storesStage(stage actions.Stage) Stores {
	return func(m *actions.Memory, _ Passage) { m.Stage = stage }
}

// commits is for a step that only leaving undoes.
func commits(m *actions.Memory, _ Passage) { m.Committed = true }
