// Package fsmtest tests a machine's table. [Exhaust] tries every case:
//
//	func TestTable(t *testing.T) {
//		for _, c := range fsmtest.Exhaust(t, machine) {
//			if c.To == "wash" && c.Facts["door"] != "shut" {
//				t.Errorf("floods the kitchen: %v", c)
//			}
//		}
//	}
//
// It shares no logic with package fsm. Where Build reasons about guards, it tries
// every value, so each of them checks the other. Neither knows where a rule ought
// to lead. [Follow] holds the table to paths that say so:
//
//	fsmtest.Follow(t, machine, fsmtest.Paths{
//		"a failed wash can be started again": fsmtest.From("wash").Fails().To("idle"),
//	})
package fsmtest

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/nodefsm/nodefsm/fsm"
)

// TB is the part of [testing.TB] that this package reports to.
type TB interface {
	// Helper is called first, so that a failure shows the caller's line.
	Helper()
	// Logf is called once, with a count of what was tried.
	Logf(format string, args ...any)
	// Errorf is called for each failure, and must return.
	Errorf(format string, args ...any)
}

// Table is the part of [fsm.Table] that this package tests.
type Table interface {
	// Name returns the machine's, with which each message begins.
	Name() string
	// Initial returns the leaf in which the machine starts.
	Initial() fsm.State
	// States lists parents and leaves, each with all that it inherits.
	States() []fsm.Spec
	// Rules lists every rule once, in the same order at each call.
	Rules() []fsm.Rule
	// Fire returns the step that a trigger causes, or [fsm.ErrNoRule]. It changes nothing.
	Fire(at fsm.Position, trigger fsm.Trigger, facts fsm.Facts) (fsm.Step, error)
}

// Case is one trigger in one situation, and where it leads.
type Case struct {
	// At has a stored state only if the matching rule leads there.
	At fsm.Position
	On fsm.Trigger
	// Facts holds a value for each fact that a rule of the state reads. Cases share it.
	Facts fsm.Facts
	// To is empty if the machine stays where it is.
	To fsm.State
}

// String describes the case, for a failure message.
func (c Case) String() string {
	text := fmt.Sprintf("%s on %s", c.At.State, c.On)
	if len(c.Facts) > 0 {
		text += fmt.Sprintf(" when %s", c.Facts)
	}
	if c.At.Stored != "" {
		text += fmt.Sprintf(" with %s stored", c.At.Stored)
	}
	if c.At.Interrupted != "" {
		text += fmt.Sprintf(" and %s interrupted", c.At.Interrupted)
	}
	return text
}

// Exhaust fires every trigger in every leaf state, under every combination of
// the values of the facts that the state's rules read, and with every resumable
// state stored where that matters. The test fails if Fire departs from the
// table, or if the table has an overlap, an unhandled outcome, an unreachable
// state, a dead end or a state with no way to rest.
//
// Exhaust logs the number of cases and returns them, for the caller to check
// invariants of its own.
func Exhaust(t TB, table Table) []Case {
	t.Helper()
	e := &exhaustion{table: table, reported: map[finding]bool{}}
	for _, s := range table.States() {
		if s.Leaf {
			e.leaves = append(e.leaves, s)
		}
	}
	for _, s := range e.leaves {
		e.tryState(s)
	}
	e.checkPaths()
	for _, failure := range e.failures {
		t.Errorf("%s: %s", table.Name(), failure)
	}
	t.Logf("%s: fired %d cases: %d states x %d triggers x the values of the facts that each state reads",
		table.Name(), len(e.cases), len(e.leaves), len(fsm.Triggers()))
	return e.cases
}

// mismatch is a flaw in Fire, where the others are in the table.
const mismatch fsm.Flaw = "mismatch"

type finding struct {
	flaw  fsm.Flaw
	state fsm.State
}

type exhaustion struct {
	table    Table
	leaves   []fsm.Spec
	cases    []Case
	reported map[finding]bool
	failures []string
}

// fail keeps one example of each flaw in each state.
func (e *exhaustion) fail(flaw fsm.Flaw, s fsm.State, detail string) {
	if !e.reported[finding{flaw, s}] {
		e.reported[finding{flaw, s}] = true
		e.failures = append(e.failures, fmt.Sprintf("%s: %s", flaw, detail))
	}
}

func (e *exhaustion) tryState(s fsm.Spec) {
	rules := slices.DeleteFunc(slices.Clone(e.table.Rules()), func(r fsm.Rule) bool {
		return r.From != s.Name && !slices.Contains(s.In, r.From)
	})
	for _, facts := range combinations(rules) {
		for _, trigger := range fsm.Triggers() {
			c := Case{At: fsm.Position{State: s.Name}, On: trigger, Facts: facts}
			switch matching := matching(rules, c); {
			case len(matching) > 1:
				e.fail(fsm.Overlap, s.Name, fmt.Sprintf("%v matches %q", c, matching))
			case len(matching) == 1 && matching[0].To == fsm.Stored:
				e.tryEachStored(s, c)
			case len(matching) == 1:
				e.try(c, matching[0].To)
			default:
				if needsRule(s, trigger) {
					e.fail(fsm.Unhandled, s.Name, fmt.Sprintf("no rule takes %v", c))
				}
				e.try(c, "")
			}
		}
	}
}

func (e *exhaustion) tryEachStored(from fsm.Spec, c Case) {
	for _, stored := range e.leaves {
		switch {
		case !stored.Resumable, from.Detour && stored.Detour:
			continue
		case from.Detour:
			c.At.Stored, c.At.Interrupted = from.Name, stored.Name
		default:
			c.At.Stored = stored.Name
		}
		e.try(c, stored.Name)
	}
}

// try fires one case whose rule leads to target, or that has none if that is empty.
func (e *exhaustion) try(c Case, target fsm.State) {
	if c.On != fsm.Changed || target != c.At.State {
		c.To = target
	}
	e.cases = append(e.cases, c)
	step, err := e.table.Fire(c.At, c.On, c.Facts)
	switch {
	case err != nil && !errors.Is(err, fsm.ErrNoRule):
		e.fail(mismatch, c.At.State, fmt.Sprintf("%v fails: %v", c, err))
	case step.To != c.To:
		e.fail(mismatch, c.At.State, fmt.Sprintf("%v leads to %q, and the table says %q", c, step.To, c.To))
	}
}

// combinations returns every way to give a value to each fact that the rules read.
func combinations(rules []fsm.Rule) []fsm.Facts {
	all := []fsm.Facts{{}}
	for _, rule := range rules {
		for _, cond := range rule.If {
			if _, seen := all[0][cond.Fact.Name]; seen {
				continue
			}
			var wider []fsm.Facts
			for _, facts := range all {
				for _, value := range cond.Fact.Values {
					facts = maps.Clone(facts)
					facts[cond.Fact.Name] = value
					wider = append(wider, facts)
				}
			}
			all = wider
		}
	}
	return all
}

func matching(rules []fsm.Rule, c Case) []fsm.Rule {
	refuses := func(cond fsm.Cond) bool { return !slices.Contains(cond.Allowed, c.Facts[cond.Fact.Name]) }
	var found []fsm.Rule
	for _, rule := range rules {
		if rule.On == c.On && !slices.ContainsFunc(rule.If, refuses) {
			found = append(found, rule)
		}
	}
	return found
}

func canHappen(s fsm.Spec, trigger fsm.Trigger) bool {
	if trigger == fsm.Timeout {
		return s.Deadline > 0
	}
	return trigger == fsm.Changed || s.Action != ""
}

func needsRule(s fsm.Spec, trigger fsm.Trigger) bool {
	retried := trigger != fsm.Done && s.Retry.First > 0
	return trigger != fsm.Changed && canHappen(s, trigger) && !retried
}
