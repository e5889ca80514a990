// Package maintenance compiles a maintenance profile to an [fsm.Table].
//
// A profile lists transitions for each of three states, and the first whose
// condition holds is taken. A table's rules have no order, so each rule also
// says that the conditions before its own do not hold. The table's facts are:
//
//   - each condition, named by its text: yes, no, or unknown if any check of the
//     state could not be evaluated;
//   - entry-done: the last state whose entry work, such as a drain, has finished;
//   - other-profile: whether another profile has the node in maintenance.
//
// The package evaluates no check and stores nothing. Command nodemaint does.
package maintenance

import (
	"fmt"
	"slices"

	"github.com/nodefsm/nodefsm/fsm"
)

// The states of every profile.
const (
	Operational   fsm.State = "operational"
	Required      fsm.State = "maintenance-required"
	InMaintenance fsm.State = "in-maintenance"
)

// States lists the states, from the least advanced to the most.
func States() []fsm.State { return []fsm.State{Operational, Required, InMaintenance} }

// Transition is one way out of a state. One that leads back to its own state
// moves nothing, and holds back those after it.
type Transition struct {
	If   Condition
	Next fsm.State
}

// Profile is a compiled profile. It is safe for concurrent use.
type Profile struct {
	transitions map[fsm.State][]Transition
	rules       map[fsm.State][]rule
	// tables has a table for each state, of all that can follow it. An edit may
	// close the way into a state, and the nodes that are in it must still leave.
	tables map[fsm.State]*fsm.Table
}

// rule is a guard under which a transition, given by its index, is taken.
type rule struct {
	guard      fsm.Guard
	transition int
}

// Compile builds and checks the table of a profile.
func Compile(name string, transitions map[fsm.State][]Transition) (*Profile, error) {
	p := &Profile{transitions: transitions, rules: map[fsm.State][]rule{}, tables: map[fsm.State]*fsm.Table{}}
	for from, list := range transitions {
		for i, t := range list {
			if !slices.Contains(States(), from) || !slices.Contains(States(), t.Next) || t.If.expr == nil {
				return nil, fmt.Errorf("%s: the transition from %q to %q needs a condition and two of the states %v", name, from, t.Next, States())
			}
			for _, guard := range guards(from, list[:i], t) {
				p.rules[from] = append(p.rules[from], rule{guard, i})
			}
		}
	}
	for _, initial := range States() {
		machine, err := p.declare(name, initial).Build()
		if err != nil {
			return nil, err
		}
		p.tables[initial] = machine.Table
	}
	return p, nil
}

// Table returns the table of the states that an operational node can reach.
func (p *Profile) Table() *fsm.Table { return p.tables[Operational] }

func (p *Profile) declare(name string, initial fsm.State) *fsm.Builder[struct{}] {
	docs := map[fsm.State]string{
		Operational:   "The node needs no maintenance.",
		Required:      "The node waits for its turn.",
		InMaintenance: "The node may be disrupted.",
	}
	m := fsm.New[struct{}](name, initial)
	for reached, i := []fsm.State{initial}, 0; i < len(reached); i++ {
		from := reached[i]
		state := m.State(from).Doc(docs[from]).Resting().Resumable()
		for _, r := range p.rules[from] {
			next := p.transitions[from][r.transition].Next
			state.On(fsm.Changed).If(r.guard...).To(next)
			if !slices.Contains(reached, next) {
				reached = append(reached, next)
			}
		}
	}
	return m
}

// guards returns the disjoint guards under which t is the first to pass.
func guards(from fsm.State, earlier []Transition, t Transition) []fsm.Guard {
	if t.Next == from {
		return nil
	}
	own := fsm.Guard{t.If.is(true), fsm.Is(entryDone(from))}
	free, taken := slices.Clone(own), slices.Clone(own)
	for _, e := range earlier {
		if e.Next != InMaintenance {
			taken = append(taken, e.If.is(false))
		}
		free = append(free, e.If.is(false))
	}
	switch {
	case from == InMaintenance:
		return possible(taken)
	case t.Next == InMaintenance:
		return possible(append(free, fsm.Is(idle)))
	case len(free) == len(taken):
		return possible(free)
	default:
		return possible(append(free, fsm.Is(idle)), append(taken, fsm.Is(busy)))
	}
}

// possible drops repeated conditions, and guards that contradict themselves.
// Each condition allows one value.
func possible(guards ...fsm.Guard) []fsm.Guard {
	var kept []fsm.Guard
	for _, guard := range guards {
		var short fsm.Guard
		witness := fsm.Facts{}
		for _, cond := range guard {
			if _, repeated := witness[cond.Fact.Name]; !repeated {
				witness[cond.Fact.Name] = cond.Allowed[0]
				short = append(short, cond)
			}
		}
		if guard.Holds(witness) {
			kept = append(kept, short)
		}
	}
	return kept
}
