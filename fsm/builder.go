package fsm

import (
	"cmp"
	"errors"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"
)

// Builder collects the declaration of a machine whose actions run on an E.
type Builder[E any] struct {
	name    string
	initial State
	states  []*StateBuilder[E]
	rules   []Rule
	chores  []*ChoreBuilder[E]
}

// New starts the declaration of a machine.
func New[E any](name string, initial State) *Builder[E] {
	return &Builder[E]{name: name, initial: initial}
}

// State declares a state, or returns the declaration so far to add to it. A state
// that is given a second description or action counts as declared twice, which
// Build refuses: two authors have then chosen the same name.
func (b *Builder[E]) State(name State) *StateBuilder[E] {
	if s := b.find(name); s != nil {
		return s
	}
	s := &StateBuilder[E]{machine: b, spec: Spec{Name: name}}
	b.states = append(b.states, s)
	return s
}

// Redirect makes the rules declared so far that lead to one state lead to
// another. It is how a state is inserted into someone else's machine.
func (b *Builder[E]) Redirect(from, to State) {
	for i := range b.rules {
		if b.rules[i].To == from {
			b.rules[i].To = to
		}
	}
}

// Rules lists the rules that are declared so far.
func (b *Builder[E]) Rules() []Rule { return slices.Clone(b.rules) }

// Build checks the declaration and compiles it. The error joins every
// [*Problem] that was found.
func (b *Builder[E]) Build() (*Machine[E], error) {
	t := &Table{name: b.name, initial: b.initial, index: map[State]int{}, rules: slices.Clone(b.rules)}
	m := &Machine[E]{Table: t, actions: map[State]Action[E]{}, choreActions: map[string]Action[E]{}}
	var problems []error
	for i, s := range b.states {
		if s.twice {
			problems = append(problems, &Problem{Machine: b.name, Flaw: Malformed, State: s.spec.Name,
				Detail: "it is declared twice; give one of the two another name, or use Instead to replace its action"})
		}
		t.index[s.spec.Name] = i
		t.states = append(t.states, s.resolve())
		m.actions[s.spec.Name] = s.action
	}
	for _, c := range b.chores {
		t.chores = append(t.chores, c.spec)
		m.choreActions[c.spec.Name] = c.action
	}
	t.facts = factsOf(t.guards())
	if problems = append(problems, check(t)...); len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	t.engine = compile(t)
	return m, nil
}

// MustBuild is Build for a declaration that is fixed in the program. It panics
// on a problem.
func (b *Builder[E]) MustBuild() *Machine[E] {
	m, err := b.Build()
	if err != nil {
		panic(err)
	}
	return m
}

func (b *Builder[E]) find(name State) *StateBuilder[E] {
	for _, s := range b.states {
		if s.spec.Name == name {
			return s
		}
	}
	return nil
}

// StateBuilder declares one state. A parent passes on its rules and its five
// properties, and its needs, deadline and retry unless a child has its own.
type StateBuilder[E any] struct {
	machine *Builder[E]
	spec    Spec
	parent  State
	action  Action[E]
	twice   bool
}

// In nests the state in a parent.
func (s *StateBuilder[E]) In(parent State) *StateBuilder[E] { s.parent = parent; return s }

// Doc says in one line what happens in the state. Every state must have one.
func (s *StateBuilder[E]) Doc(line string) *StateBuilder[E] {
	s.twice, s.spec.Doc = s.twice || s.spec.Doc != "", line
	return s
}

// Do sets the action, whose outcome is [Done] or [Failed].
func (s *StateBuilder[E]) Do(action Action[E]) *StateBuilder[E] {
	s.twice = s.twice || s.action != nil
	return s.Instead(action)
}

// Instead replaces the action of a state that someone else has declared.
func (s *StateBuilder[E]) Instead(action Action[E]) *StateBuilder[E] {
	s.action, s.spec.Action = action, nameOf(action)
	return s
}

// Expects sets [Spec.Expects].
func (s *StateBuilder[E]) Expects(conds ...Cond) *StateBuilder[E] {
	s.spec.Expects = slices.Concat(s.spec.Expects, conds)
	return s
}

// Needs declares services as [Needed].
func (s *StateBuilder[E]) Needs(services ...Service) *StateBuilder[E] {
	return s.demand(Needed, services)
}

// Wants declares services as [Wanted].
func (s *StateBuilder[E]) Wants(services ...Service) *StateBuilder[E] {
	return s.demand(Wanted, services)
}

// Stops declares services as [Stopped].
func (s *StateBuilder[E]) Stops(services ...Service) *StateBuilder[E] {
	return s.demand(Stopped, services)
}

// Breakpoint sets [Spec.Breakpoint].
func (s *StateBuilder[E]) Breakpoint(name string) *StateBuilder[E] {
	s.spec.Breakpoint = name
	return s
}

// Deadline sets [Spec.Deadline].
func (s *StateBuilder[E]) Deadline(d time.Duration) *StateBuilder[E] { s.spec.Deadline = d; return s }

// Retry sets [Spec.Retry].
func (s *StateBuilder[E]) Retry(first, limit time.Duration) *StateBuilder[E] {
	s.spec.Retry = Backoff{First: first, Max: limit}
	return s
}

// Destructive says that the action loses user data.
func (s *StateBuilder[E]) Destructive() *StateBuilder[E] { s.spec.Destructive = true; return s }

// Resting says that the state may last for ever.
func (s *StateBuilder[E]) Resting() *StateBuilder[E] { s.spec.Resting = true; return s }

// Resumable says that the state is stored, and that a restart comes back to it.
func (s *StateBuilder[E]) Resumable() *StateBuilder[E] { s.spec.Resumable = true; return s }

// Uninterruptible says that no [Changed] rule may apply in the state.
func (s *StateBuilder[E]) Uninterruptible() *StateBuilder[E] { s.spec.Uninterruptible = true; return s }

// Detour says that the state interrupts other work. It is resumable, and a rule from
// it to [Stored] goes back to the state that was stored before the detour began.
func (s *StateBuilder[E]) Detour() *StateBuilder[E] { s.spec.Detour = true; return s.Resumable() }

// On starts a rule, which [RuleBuilder.To] completes.
func (s *StateBuilder[E]) On(trigger Trigger) RuleBuilder[E] {
	return RuleBuilder[E]{state: s, rule: Rule{From: s.spec.Name, On: trigger}}
}

func (s *StateBuilder[E]) demand(d Demand, services []Service) *StateBuilder[E] {
	for _, service := range services {
		s.spec.Needs = append(s.spec.Needs, Need{Service: service, Demand: d})
	}
	return s
}

// resolve returns the spec with all that it inherits. The chain of ancestors
// ends at an undeclared or repeated one, which check then reports.
func (s *StateBuilder[E]) resolve() Spec {
	spec := s.spec
	spec.Needs = slices.Clone(spec.Needs)
	spec.Leaf = !slices.ContainsFunc(s.machine.states, func(c *StateBuilder[E]) bool { return c.parent == spec.Name })
	for name := s.parent; name != "" && !slices.Contains(spec.In, name); {
		spec.In = append(spec.In, name)
		parent := s.machine.find(name)
		if parent == nil {
			break
		}
		spec.inherit(parent.spec)
		name = parent.parent
	}
	return spec
}

func (s *Spec) inherit(parent Spec) {
	for _, need := range parent.Needs {
		if !slices.ContainsFunc(s.Needs, func(own Need) bool { return own.Service == need.Service }) {
			s.Needs = append(s.Needs, need)
		}
	}
	s.Traits = slices.Concat(s.Traits, parent.Traits)
	s.Deadline = cmp.Or(s.Deadline, parent.Deadline)
	s.Retry = cmp.Or(s.Retry, parent.Retry)
	s.Destructive = s.Destructive || parent.Destructive
	s.Resting = s.Resting || parent.Resting
	s.Resumable = s.Resumable || parent.Resumable
	s.Uninterruptible = s.Uninterruptible || parent.Uninterruptible
	s.Detour = s.Detour || parent.Detour
}

// RuleBuilder declares one rule.
type RuleBuilder[E any] struct {
	state  *StateBuilder[E]
	rule   Rule
	yields bool
}

// If adds conditions to the rule's guard.
func (r RuleBuilder[E]) If(conds ...Cond) RuleBuilder[E] {
	r.rule.If = slices.Concat(r.rule.If, conds)
	return r
}

// To completes the rule.
func (r RuleBuilder[E]) To(target State) *StateBuilder[E] {
	r.rule.To = target
	guards := []Guard{r.rule.If}
	if r.yields {
		if parts := r.narrowed(); len(parts) > 0 { // with none, Build names the rule that covers it
			guards = parts
		}
	}
	for _, r.rule.If = range guards {
		r.state.machine.rules = append(r.state.machine.rules, r.rule)
	}
	return r.state
}

// compilerSuffix ends the names of literals and method values.
var compilerSuffix = regexp.MustCompile(`(\.func\d+(\.\d+)*)+$|-fm$`)

// nameOf returns the last part of a function's name, for documentation. A
// literal goes by the function that holds it.
func nameOf[E any](action Action[E]) string {
	if action == nil {
		return ""
	}
	name := runtime.FuncForPC(reflect.ValueOf(action).Pointer()).Name()
	name = compilerSuffix.ReplaceAllString(name, "")
	return name[strings.LastIndex(name, ".")+1:]
}
