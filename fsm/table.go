package fsm

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/qmuntal/stateless"
)

// State names a state. It says what is happening.
type State string

// Stored is a rule's target that means the state that [Position.Stored] names. Out of
// a detour it means the state that was stored before that, [Position.Interrupted].
const Stored State = "@stored"

// Trigger says what happened.
type Trigger string

// The triggers. The first three are the outcomes of a state's action.
const (
	Done    Trigger = "done"
	Failed  Trigger = "failed"
	Timeout Trigger = "timeout"
	// Changed means that the facts were observed again.
	Changed Trigger = "changed"
)

// Triggers lists every trigger.
func Triggers() []Trigger { return []Trigger{Done, Failed, Timeout, Changed} }

// Rule is a guarded transition. From may be a parent; To is a leaf or [Stored].
type Rule struct {
	From State
	On   Trigger
	If   Guard
	To   State
}

// String gives the rule in words.
func (r Rule) String() string {
	if len(r.If) == 0 {
		return fmt.Sprintf("%s on %s to %s", r.From, r.On, r.To)
	}
	return fmt.Sprintf("%s on %s if %s to %s", r.From, r.On, r.If, r.To)
}

// Service names something that runs beside a machine, such as a daemon.
type Service string

// Demand is what a state asks of a service. The zero value leaves it as it is.
type Demand string

// The demands.
const (
	// Needed starts the service, and holds the action back until it is healthy.
	Needed Demand = "needed"
	// Wanted starts the service, and does not wait for it.
	Wanted Demand = "wanted"
	// Stopped stops the service, and holds the action back until it is gone.
	Stopped Demand = "stopped"
)

// Need is a state's demand on one service.
type Need struct {
	Service Service
	Demand  Demand
}

// Backoff is a pause that starts at First and doubles up to Max.
type Backoff struct{ First, Max time.Duration }

// Delay returns the pause after the given number of failures in a row.
func (b Backoff) Delay(failures int) time.Duration {
	if failures < 1 {
		return 0
	}
	delay := b.First
	for ; failures > 1 && 0 < delay && delay < b.Max; failures-- {
		delay += min(delay, b.Max-delay)
	}
	return min(delay, b.Max)
}

// Spec describes a state, including what it inherits from its parents.
type Spec struct {
	Name State
	// In lists the ancestors, nearest first.
	In []State
	// Leaf is false for a parent. A machine is only ever in a leaf.
	Leaf bool
	Doc  string
	// Action is the name of the action's function, or empty if there is none.
	Action string
	// Expects is what the action brings about. A forecast takes it to hold
	// afterwards, and to a runner a success without it is a failure.
	Expects Guard
	Needs   []Need
	Traits  Traits
	// Breakpoint is the name by which an operator can hold the action back.
	Breakpoint string
	// Deadline limits the time without progress, retries and the wait for needs
	// included. Zero means none.
	Deadline time.Duration
	// Retry applies to a failure or timeout that no rule takes. Zero means never.
	Retry Backoff

	Destructive, Resting, Resumable, Uninterruptible, Detour bool
}

// Is reports whether the state is s or lies inside it.
func (s Spec) Is(state State) bool { return s.Name == state || slices.Contains(s.In, state) }

// Table is a checked definition, as plain data. It is safe for concurrent use,
// and what its methods return must not be modified.
type Table struct {
	name    string
	initial State
	states  []Spec
	index   map[State]int
	rules   []Rule
	chores  []ChoreSpec
	facts   []Fact
	engine  *stateless.StateMachine
}

// Name returns the machine's name.
func (t *Table) Name() string { return t.name }

// Initial returns the state in which the machine starts.
func (t *Table) Initial() State { return t.initial }

// States lists parents and leaves in the order of their declaration.
func (t *Table) States() []Spec { return t.states }

// Rules lists the rules in the order of their declaration.
func (t *Table) Rules() []Rule { return t.rules }

// Chores lists the chores in the order of their declaration.
func (t *Table) Chores() []ChoreSpec { return t.chores }

// Spec looks a state up.
func (t *Table) Spec(s State) (Spec, bool) {
	i, ok := t.index[s]
	if !ok {
		return Spec{}, false
	}
	return t.states[i], true
}

// Ends returns the states that a step leaves and enters. A state that a detour
// interrupts is neither left nor entered anew, so it is given as the zero Spec.
func (t *Table) Ends(step Step) (left, entered Spec) {
	left, _ = t.Spec(step.From)
	entered, _ = t.Spec(step.To)
	switch {
	case step.Returned:
		return left, Spec{}
	case entered.Detour && !left.Detour:
		return Spec{}, entered
	}
	return left, entered
}

// ResumesItself reports whether a rule outside the detours leads to [Stored]. Such a
// machine says for itself when the stored state is read, and whether it is trusted.
func (t *Table) ResumesItself() bool {
	return slices.ContainsFunc(t.rules, func(r Rule) bool { return r.To == Stored && !t.states[t.index[r.From]].Detour })
}

// RulesFrom lists the rules that apply in s: its own and its ancestors'.
func (t *Table) RulesFrom(s State) []Rule {
	spec, _ := t.Spec(s)
	return filter(t.rules, func(r Rule) bool { return spec.Is(r.From) })
}

// Facts lists the facts that rules, chores and expectations read, in the order of first use.
func (t *Table) Facts() []Fact { return t.facts }

func (t *Table) guards() []Guard {
	guards := guardsOf(t.rules)
	for _, c := range t.chores {
		guards = append(guards, c.If)
	}
	for _, s := range t.states {
		guards = append(guards, s.Expects)
	}
	return guards
}

// Action is a state's or a chore's work. It is given the machine's environment
// first, so that a method expression such as Oven.Preheat is an Action.
type Action[E any] func(E, context.Context) error

// Machine is a [Table] with the actions that it runs on an environment E.
type Machine[E any] struct {
	*Table
	actions      map[State]Action[E]
	choreActions map[string]Action[E]
}

// Action returns the action of s, or nil if it has none.
func (m *Machine[E]) Action(s State) Action[E] { return m.actions[s] }

// ChoreAction returns the action of the named chore, or nil if there is none.
func (m *Machine[E]) ChoreAction(name string) Action[E] { return m.choreActions[name] }

func guardsOf(rules []Rule) []Guard {
	guards := make([]Guard, len(rules))
	for i, r := range rules {
		guards[i] = r.If
	}
	return guards
}

func factsOf(guards []Guard) []Fact {
	var facts []Fact
	for _, c := range slices.Concat(guards...) {
		if !slices.ContainsFunc(facts, func(f Fact) bool { return f.Name == c.Fact.Name }) {
			facts = append(facts, c.Fact)
		}
	}
	return facts
}

func filter[T any](items []T, keep func(T) bool) []T {
	var kept []T
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
