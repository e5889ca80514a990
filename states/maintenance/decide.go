package maintenance

import (
	"fmt"
	"go/build/constraint"
	"slices"

	"github.com/nodefsm/nodefsm/fsm"
)

// The names of these two facts have a hyphen, which keeps them apart from any check's.
type (
	entryDone    fsm.State
	otherProfile string
)

const idle, busy otherProfile = "idle", "in-maintenance"

func (entryDone) Fact() fsm.Fact    { return fsm.NewFact("entry-done", States()...) }
func (otherProfile) Fact() fsm.Fact { return fsm.NewFact("other-profile", idle, busy) }

const no, yes, unknown = "no", "yes", "unknown"

// is returns the table's way to say that the condition has a value. A condition
// and its negation are one fact.
func (c Condition) is(value bool) fsm.Cond {
	expr := c.expr
	if not, ok := expr.(*constraint.NotExpr); ok {
		expr, value = not.X, !value
	}
	name := expr.String()
	if _, single := expr.(*constraint.TagExpr); !single {
		name = "(" + name + ")"
	}
	cond := fsm.Cond{Fact: fsm.NewFact(name, no, yes, unknown), Allowed: []string{no}}
	if value {
		cond.Allowed[0] = yes
	}
	return cond
}

// Observation is what is known about one profile on one node.
type Observation struct {
	State fsm.State
	// Entered says that the state's entry work has finished.
	Entered bool
	// Busy says that another profile has the node in maintenance.
	Busy bool
	// Checks holds the value of each check that could be evaluated.
	Checks map[string]bool
}

// Decide fires the table, and returns the index of the transition to take among
// those of the observed state. It reports false if the node stays.
func (p *Profile) Decide(o Observation) (transition int, ok bool) {
	table, known := p.tables[o.State]
	if !known {
		return 0, false
	}
	facts := p.facts(o)
	if _, err := table.Fire(fsm.Position{State: o.State}, fsm.Changed, facts); err != nil {
		return 0, false
	}
	rules := p.rules[o.State]
	return rules[slices.IndexFunc(rules, func(r rule) bool { return r.guard.Holds(facts) })].transition, true
}

func (p *Profile) facts(o Observation) fsm.Facts {
	facts := fsm.Facts{}
	if o.Entered {
		fsm.Set(facts, entryDone(o.State))
	}
	fsm.Set(facts, idle)
	if o.Busy {
		fsm.Set(facts, busy)
	}
	complete := len(p.unevaluated(o)) == 0
	for _, t := range p.transitions[o.State] {
		cond := t.If.is(t.If.Holds(o.Checks))
		facts[cond.Fact.Name] = unknown
		if complete {
			facts[cond.Fact.Name] = cond.Allowed[0]
		}
	}
	return facts
}

func (p *Profile) unevaluated(o Observation) []string {
	var names []string
	for _, t := range p.transitions[o.State] {
		for _, name := range t.If.checks {
			if _, ok := o.Checks[name]; !ok && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// Obstacle is one thing that holds a transition back.
type Obstacle struct {
	Text string
	// Check names the check at fault, if it is one.
	Check string
}

func (o Obstacle) String() string { return o.Text }

// Obstacles says what holds back a transition, given by its index among those of
// the observed state. There is none for the one that [Profile.Decide] takes.
func (p *Profile) Obstacles(o Observation, transition int) []Obstacle {
	var obstacles []Obstacle
	if !o.Entered {
		obstacles = append(obstacles, Obstacle{Text: "the state's enter triggers have not finished"})
	}
	unevaluated := p.unevaluated(o)
	for _, name := range unevaluated {
		obstacles = append(obstacles, Obstacle{name + " could not be evaluated", name})
	}
	t := p.transitions[o.State][transition]
	if len(unevaluated) == 0 && !t.If.Holds(o.Checks) {
		for _, name := range culprits(t.If.expr, o.Checks) {
			obstacles = append(obstacles, Obstacle{fmt.Sprintf("%s is %t", name, o.Checks[name]), name})
		}
	}
	switch {
	case t.Next == o.State:
		obstacles = append(obstacles, Obstacle{Text: "the node is in that state already"})
	case t.Next == InMaintenance && o.Busy:
		obstacles = append(obstacles, Obstacle{Text: "another profile has the node in maintenance"})
	}
	if len(obstacles) > 0 {
		return obstacles
	}
	if taken, ok := p.Decide(o); !ok || taken != transition {
		return []Obstacle{{Text: "an earlier transition passes"}}
	}
	return nil
}
