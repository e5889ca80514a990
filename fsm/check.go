package fsm

import (
	"fmt"
	"slices"
)

type checker struct {
	*Table
	problems []error
	// next holds the targets of the rules that can apply in each leaf.
	next map[State][]State
}

func check(t *Table) []error {
	c := &checker{Table: t}
	c.form()
	if len(c.problems) > 0 {
		return c.problems // the other checks assume a table that makes sense
	}
	c.link()
	reachable := map[State]bool{}
	c.search(t.initial, false, reachable, func(Spec) bool { return false })
	for _, s := range t.states {
		if !s.Leaf {
			continue
		}
		if !reachable[s.Name] {
			c.report(Unreachable, s.Name, nil, "no rule leads here from %s", t.initial)
		}
		c.overlaps(s)
		c.outcomes(s)
		c.wayToRest(s)
		c.spins([]State{s.Name}, nil)
	}
	return c.problems
}

func (c *checker) report(flaw Flaw, s State, example Facts, format string, args ...any) {
	c.problems = append(c.problems, &Problem{
		Machine: c.name, Flaw: flaw, State: s, Detail: fmt.Sprintf(format, args...), Example: example,
	})
}

func (c *checker) rulesOn(s State, trigger Trigger) []Rule {
	return filter(c.RulesFrom(s), func(r Rule) bool { return r.On == trigger })
}

func (c *checker) overlaps(s Spec) {
	rules := c.RulesFrom(s.Name)
	for i, a := range rules {
		for _, b := range rules[i+1:] {
			if a.On != b.On {
				continue
			}
			if example, ok := slices.Concat(a.If, b.If).witness(); ok {
				c.report(Overlap, s.Name, example, "both %q and %q match", a, b)
			}
		}
	}
}

func (c *checker) outcomes(s Spec) {
	var outcomes []Trigger
	retries := s.Retry != Backoff{}
	if s.Action != "" {
		outcomes = append(outcomes, Done)
	}
	if s.Action != "" && !retries {
		outcomes = append(outcomes, Failed)
	}
	if s.Deadline > 0 && !retries {
		outcomes = append(outcomes, Timeout)
	}
	for _, trigger := range outcomes {
		guards := guardsOf(c.rulesOn(s.Name, trigger))
		if example := (Facts{}); uncovered(guards, factsOf(guards), example) {
			c.report(Unhandled, s.Name, example, "no rule takes %s", trigger)
		}
	}
}

// uncovered looks for values of the open facts under which no guard holds, and
// leaves them in facts.
func uncovered(guards []Guard, open []Fact, facts Facts) bool {
	if slices.ContainsFunc(guards, func(g Guard) bool { return g.Holds(facts) }) {
		return false
	}
	if len(open) == 0 {
		return true
	}
	for _, value := range open[0].Values {
		facts[open[0].Name] = value
		if uncovered(guards, open[1:], facts) {
			return true
		}
	}
	delete(facts, open[0].Name)
	return false
}

func (c *checker) wayToRest(s Spec) {
	reached := map[State]bool{}
	switch rests := c.search(s.Name, true, reached, func(s Spec) bool { return s.Resting }); {
	case rests:
	case len(reached) == 1:
		c.report(DeadEnd, s.Name, nil, "no rule leads out, and it is not resting")
	default:
		c.report(Restless, s.Name, nil, "none of the %d states that can follow is resting", len(reached)-1)
	}
}

func (c *checker) link() {
	c.next = map[State][]State{}
	for _, s := range c.states {
		for _, r := range c.rules {
			if s.Leaf && s.Is(r.From) && s.canSee(r.On) {
				c.next[s.Name] = append(c.next[s.Name], r.To)
			}
		}
	}
}

// search adds start and the leaves that can follow it to reached, until it meets a wanted
// one. With viaStored, a rule to the stored state leads to every resumable one.
func (c *checker) search(start State, viaStored bool, reached map[State]bool, wanted func(Spec) bool) (met bool) {
	visit := func(next State) bool { return c.search(next, viaStored, reached, wanted) }
	switch {
	case start == Stored:
		return viaStored && slices.ContainsFunc(c.states, func(s Spec) bool { return s.Leaf && s.Resumable && visit(s.Name) })
	case reached[start]:
		return false
	}
	reached[start] = true
	return wanted(c.states[c.index[start]]) || slices.ContainsFunc(c.next[start], visit)
}

// canSee reports whether the trigger can happen in the state.
func (s Spec) canSee(trigger Trigger) bool {
	switch trigger {
	case Changed:
		return true
	case Timeout:
		return s.Deadline > 0
	default:
		return s.Action != ""
	}
}

// spins follows Changed rules from the end of path while their guards can hold
// together. Each cycle is reported once, at its earliest state.
func (c *checker) spins(path []State, guard Guard) {
	here := path[len(path)-1]
	for _, r := range c.rulesOn(here, Changed) {
		joint := slices.Concat(guard, r.If)
		example, possible := joint.witness()
		if !possible {
			continue
		}
		for _, next := range c.targets(here, r) {
			switch {
			case next == here:
			case next == path[0]:
				c.report(Spin, path[0], example, "%v would be passed without end", path)
			case c.index[next] > c.index[path[0]] && !slices.Contains(path, next):
				c.spins(append(slices.Clip(path), next), joint)
			}
		}
	}
}

// targets returns where a rule can lead from a leaf.
func (c *checker) targets(from State, r Rule) []State {
	if r.To != Stored {
		return []State{r.To}
	}
	here := c.states[c.index[from]]
	if here.Resumable && !here.Detour {
		return []State{from} // it was stored on entry
	}
	var resumable []State
	for _, s := range c.states {
		if s.Leaf && s.Resumable && (!here.Detour || !s.Detour) {
			resumable = append(resumable, s.Name)
		}
	}
	return resumable
}
