// Package mutants measures the tests of a machine: it gives each rule in turn a
// wrong target, and counts how many of those mutants the tests notice.
package mutants

import (
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"slices"

	"github.com/nodefsm/nodefsm/fsm"
)

// atRandom is how many targets each rule gets beside the plausible ones, and seed picks them.
const atRandom, seed = 2, 1

// Mutant is a machine with one wrong rule.
type Mutant[E any] struct {
	original *fsm.Machine[E]
	rule     int
	to       fsm.State
}

// Of returns a machine's mutants. Each rule gets the targets of the other rules
// that apply where it does, the states that follow its own target when all goes
// well, the state that it starts from, and a few more at random.
func Of[E any](m *fsm.Machine[E]) (all []Mutant[E]) {
	for i, rule := range m.Rules() {
		targets := plausible(m.Table, rule)
		for _, to := range append(targets, others(m.Table, rule, targets)...) {
			all = append(all, Mutant[E]{m, i, to})
		}
	}
	return all
}

func plausible(t *fsm.Table, rule fsm.Rule) (targets []fsm.State) {
	for _, sibling := range t.RulesFrom(rule.From) {
		targets = append(targets, sibling.To)
	}
	next, _ := t.Spec(rule.To)
	for _, onward := range t.RulesFrom(rule.To) {
		if onward.On == fsm.Done || next.Action == "" {
			targets = append(targets, onward.To)
		}
	}
	if from, _ := t.Spec(rule.From); from.Leaf && rule.On != fsm.Changed {
		targets = append(targets, rule.From)
	}
	slices.Sort(targets)
	return slices.DeleteFunc(slices.Compact(targets), func(to fsm.State) bool { return to == rule.To })
}

// others seeds each rule by its text, so that a new rule does not deal the rest anew.
func others(t *fsm.Table, rule fsm.Rule, taken []fsm.State) (targets []fsm.State) {
	for _, s := range t.States() {
		if s.Leaf && s.Name != rule.To && s.Name != rule.From && !slices.Contains(taken, s.Name) {
			targets = append(targets, s.Name)
		}
	}
	text := fnv.New64a()
	_, _ = text.Write([]byte(rule.String()))
	rand.New(rand.NewPCG(seed, text.Sum64())).Shuffle(len(targets), func(i, j int) { targets[i], targets[j] = targets[j], targets[i] })
	return targets[:min(atRandom, len(targets))]
}

// String gives the wrong rule in words.
func (m Mutant[E]) String() string {
	rule := m.original.Rules()[m.rule]
	right := rule.To
	rule.To = m.to
	return fmt.Sprintf("%v, in place of %s", rule, right)
}

// Declare declares the original machine anew, with its actions and chores, but for the one target.
func (m Mutant[E]) Declare() *fsm.Builder[E] {
	b := fsm.New[E](m.original.Name(), m.original.Initial())
	for _, spec := range m.original.States() {
		declareState(b.State(spec.Name), m.original, spec)
	}
	for i, rule := range m.original.Rules() {
		if i == m.rule {
			rule.To = m.to
		}
		b.State(rule.From).On(rule.On).If(rule.If...).To(rule.To)
	}
	for _, c := range m.original.Chores() {
		b.Chore(c.Name, m.original.ChoreAction(c.Name)).Doc(c.Doc).If(c.If...).
			Every(c.Every).Files(c.Files...).Deadline(c.Deadline).With(asDeclared(c.Traits)...)
	}
	return b
}

func declareState[E any](s *fsm.StateBuilder[E], m *fsm.Machine[E], spec fsm.Spec) {
	own := spec.Traits
	if len(spec.In) > 0 {
		parent, _ := m.Spec(spec.In[0])
		own = own[:len(own)-len(parent.Traits)]
		s.In(parent.Name)
	}
	s.Doc(spec.Doc).Do(m.Action(spec.Name)).Expects(spec.Expects...).With(asDeclared(own)...).
		Breakpoint(spec.Breakpoint).Deadline(spec.Deadline).Retry(spec.Retry.First, spec.Retry.Max)
	demand := map[fsm.Demand]func(...fsm.Service) *fsm.StateBuilder[E]{fsm.Needed: s.Needs, fsm.Wanted: s.Wants, fsm.Stopped: s.Stops}
	for _, need := range spec.Needs {
		demand[need.Demand](need.Service)
	}
	if spec.Destructive {
		s.Destructive()
	}
	if spec.Resting {
		s.Resting()
	}
	if spec.Resumable {
		s.Resumable()
	}
	if spec.Uninterruptible {
		s.Uninterruptible()
	}
	if spec.Detour {
		s.Detour()
	}
}

// asDeclared undoes the order of [fsm.Traits], which has the latest first.
func asDeclared(traits fsm.Traits) fsm.Traits {
	traits = slices.Clone(traits)
	slices.Reverse(traits)
	return traits
}
