package fsmtest

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/nodefsm/nodefsm/fsm"
)

// Path is the way that a machine is meant to take in one situation. [From] begins
// one. Each method returns a longer copy, so that paths can share their beginning.
type Path struct {
	from  fsm.State
	moves []move
}

// Paths holds paths by the names of their situations.
type Paths map[string]Path

// move is one clause of a path: new facts, a restart, an outcome or an expectation.
type move struct {
	when    *fsm.Cond
	restart bool
	outcome fsm.Trigger
	expect  bool
	to      fsm.State // with expect; empty if the machine stays
}

// From begins a path in a leaf state. Until [Path.When] says otherwise each fact
// has the first of its values, so every flag is clear.
func From(state fsm.State) Path { return Path{from: state} }

// When changes facts for the rest of the path. If a condition allows several
// values, the rest must hold for each of them.
func (p Path) When(conds ...fsm.Cond) Path {
	for _, cond := range conds {
		p = p.and(move{when: &cond})
	}
	return p
}

// To lists the states that come next, with none left out. As in a runner, a rule
// on [fsm.Changed] goes first. Otherwise the state's action succeeds, and brings
// about what the state expects.
func (p Path) To(states ...fsm.State) Path {
	for _, state := range states {
		p = p.and(move{expect: true, to: state})
	}
	return p
}

// Stays says that the facts do not move the machine. After [Path.Fails] or
// [Path.TimesOut] it says that the action is tried again.
func (p Path) Stays() Path { return p.and(move{expect: true}) }

// Fails has the state's action fail. [Path.To] or [Path.Stays] says what comes of that.
func (p Path) Fails() Path { return p.and(move{outcome: fsm.Failed}) }

// TimesOut has the state's deadline pass. [Path.To] or [Path.Stays] says what comes of that.
func (p Path) TimesOut() Path { return p.and(move{outcome: fsm.Timeout}) }

// Restarts starts a new runner, as after a power cut. It begins in the last
// resumable state of the path, or in the initial state if there was none or if
// the machine has a rule to [fsm.Stored] outside its detours.
func (p Path) Restarts() Path { return p.and(move{restart: true}) }

func (p Path) and(m move) Path {
	p.moves = append(slices.Clip(p.moves), m)
	return p
}

// Follow fails the test for each path that the machine does not take. It runs no
// action. It returns the rules that no path has taken, any of which could lead to
// the wrong state unnoticed.
func Follow(t TB, table Table, paths ...Paths) (untaken []fsm.Rule) {
	t.Helper()
	c := course{Table: table, rules: table.Rules(), specs: map[fsm.State]fsm.Spec{}, taken: map[int]bool{}}
	for _, s := range table.States() {
		c.specs[s.Name] = s
	}
	count := 0
	for _, flow := range paths {
		count += len(flow)
		for _, name := range slices.Sorted(maps.Keys(flow)) {
			if err := c.follow(flow[name]); err != nil {
				t.Errorf("%s: %s: %v", table.Name(), name, err)
			}
		}
	}
	for i, rule := range c.rules {
		if !c.taken[i] {
			untaken = append(untaken, rule)
		}
	}
	t.Logf("%s: followed %d paths, which take %d of %d rules", table.Name(), count, len(c.taken), len(c.rules))
	return untaken
}

// course is a table, and the rules of it that were taken, by their index.
type course struct {
	Table
	rules []fsm.Rule
	specs map[fsm.State]fsm.Spec
	taken map[int]bool
}

func (c course) follow(p Path) error {
	switch {
	case !c.specs[p.from].Leaf:
		return fmt.Errorf("%q is not a state that the machine can be in", p.from)
	case len(p.moves) == 0 || !p.moves[len(p.moves)-1].expect:
		return errors.New("a path must end with To or Stays")
	}
	w := walker{course: c, facts: fsm.Facts{}}
	for _, rule := range c.rules {
		for _, cond := range rule.If {
			w.facts[cond.Fact.Name] = cond.Fact.Values[0]
		}
	}
	w.enter(p.from)
	return w.walk(p.moves)
}

// walker is a machine on its way along a path. A copy goes its own way.
type walker struct {
	course
	at      fsm.Position
	facts   fsm.Facts
	outcome fsm.Trigger // of the state's action, if that is not to succeed
}

func (w walker) walk(moves []move) error {
	for i, m := range moves {
		switch {
		case m.when != nil:
			return w.fork(*m.when, moves[i+1:])
		case m.expect:
			if err := w.step(m.to); err != nil {
				return err
			}
		case w.outcome != "":
			return fmt.Errorf("nothing says what comes of %s in %s", w.outcome, w.at.State)
		case m.restart:
			w.restart()
		case !canHappen(w.specs[w.at.State], m.outcome):
			return fmt.Errorf("%s cannot happen in %s, which lacks the action or the deadline", m.outcome, w.at.State)
		default:
			w.outcome = m.outcome
		}
	}
	return nil
}

// fork walks the rest of a path once for each value that the condition allows.
func (w walker) fork(cond fsm.Cond, rest []move) error {
	if len(cond.Allowed) == 0 {
		return fmt.Errorf("the condition on %s allows no value", cond.Fact.Name)
	}
	for _, value := range cond.Allowed {
		if !slices.Contains(cond.Fact.Values, value) {
			return fmt.Errorf("%q is not a value of fact %s", value, cond.Fact.Name)
		}
		w.set(cond.Fact.Name, value)
		if err := w.walk(rest); err != nil {
			return err
		}
	}
	return nil
}

// step does what a runner would do next, which must lead to want.
func (w *walker) step(want fsm.State) error {
	spec, outcome := w.specs[w.at.State], w.outcome
	w.outcome = ""
	got, err := w.fire(fsm.Changed)
	switch {
	case err != nil:
	case outcome != "" && got.To != "":
		return fmt.Errorf("%v leads to %s, before %s can happen", got, got.To, outcome)
	case outcome != "":
		got, err = w.fire(outcome)
	case got.To == "" && want != "" && spec.Action != "":
		got, err = w.succeed(spec)
	}
	switch {
	case err != nil:
		return err
	case got.To == want && want != "":
		w.enter(want)
	case got.To == want:
	case got.To == "":
		return fmt.Errorf("%v leads nowhere, and should lead to %s", got, want)
	case want == "":
		return fmt.Errorf("%v leads to %s, and should stay", got, got.To)
	default:
		return fmt.Errorf("%v leads to %s, and should lead to %s", got, got.To, want)
	}
	return nil
}

func (w *walker) succeed(spec fsm.Spec) (Case, error) {
	for _, cond := range spec.Expects {
		if !slices.Contains(cond.Allowed, w.facts[cond.Fact.Name]) {
			w.set(cond.Fact.Name, cond.Allowed[0])
		}
	}
	if got, err := w.fire(fsm.Changed); err != nil || got.To != "" {
		return got, err
	}
	return w.fire(fsm.Done)
}

// fire returns the case with the facts that the state's rules for the trigger read.
func (w *walker) fire(trigger fsm.Trigger) (Case, error) {
	got := Case{At: fsm.Position{State: w.at.State}, On: trigger, Facts: fsm.Facts{}}
	step, err := w.Fire(w.at, trigger, w.facts)
	if err != nil && !errors.Is(err, fsm.ErrNoRule) {
		return got, err
	}
	got.To = step.To
	for i, rule := range w.rules {
		if rule.On != trigger || !w.specs[w.at.State].Is(rule.From) {
			continue
		}
		for _, cond := range rule.If {
			got.Facts[cond.Fact.Name] = w.facts[cond.Fact.Name]
		}
		if rule.If.Holds(w.facts) {
			w.taken[i] = true
		}
	}
	return got, nil
}

func (w *walker) set(fact, value string) {
	w.facts = maps.Clone(w.facts)
	w.facts[fact] = value
}

func (w *walker) enter(state fsm.State) { w.at = w.at.Enter(w.specs[state]) }

func (w *walker) restart() {
	w.at.State = w.at.Stored
	if w.at.Stored == "" || slices.ContainsFunc(w.Rules(), func(r fsm.Rule) bool { return r.To == fsm.Stored && !w.specs[r.From].Detour }) {
		w.at.State = w.Initial()
	}
}
