package fsm

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/qmuntal/stateless"
)

// ErrNoRule is returned by [Table.Fire] when the machine stays where it is.
var ErrNoRule = errors.New("no rule applies")

// Position is where a machine is. The caller keeps it, in memory or on disk.
type Position struct {
	State State
	// Stored is the resumable state that a rule to [Stored] leads to.
	Stored State
	// Interrupted takes its place for a rule out of a detour.
	Interrupted State
}

// Enter returns the position after a step into a state.
func (p Position) Enter(next Spec) Position {
	p.State = next.Name
	switch {
	case next.Detour:
		p.Stored, p.Interrupted = next.Name, cmp.Or(p.Interrupted, p.Stored)
	case next.Resumable:
		p.Stored, p.Interrupted = next.Name, ""
	}
	return p
}

// Step is a transition between two leaves.
type Step struct {
	From State   `json:"from"`
	On   Trigger `json:"on"`
	To   State   `json:"to"`
	// Resumed says that the rule led to [Stored]. Returned says so instead if that ended a detour.
	Resumed  bool `json:"resumed,omitempty"`
	Returned bool `json:"returned,omitempty"`
	// Because holds the facts that the rule read.
	Because Facts `json:"because,omitempty"`
}

// Fire returns the step that a trigger causes, or [ErrNoRule]. It runs no
// action and changes nothing. A rule to the current state enters it afresh,
// except on [Changed], where the machine is already where the rule wants it.
func (t *Table) Fire(at Position, trigger Trigger, facts Facts) (Step, error) {
	from, ok := t.Spec(at.State)
	if !ok || !from.Leaf {
		return Step{}, fmt.Errorf("%s: %q is not a state that the machine can be in", t.name, at.State)
	}
	if from.Detour {
		at.Stored = at.Interrupted
	}
	f := &firing{Position: at, facts: facts}
	if err := t.engine.FireCtx(context.WithValue(context.Background(), firingKey{}, f), trigger); err != nil {
		return Step{}, err
	}
	if f.rule == nil || trigger == Changed && f.State == at.State {
		return Step{}, ErrNoRule
	}
	back := f.rule.To == Stored
	step := Step{From: at.State, On: trigger, To: f.State, Resumed: back && !from.Detour, Returned: back && from.Detour, Because: Facts{}}
	for _, c := range f.rule.If {
		step.Because[c.Fact.Name] = facts[c.Fact.Name]
	}
	return step, nil
}

// firing is the stateless machine's external storage for one call of Fire. It
// travels in the context, so one compiled machine serves every caller.
type firing struct {
	Position
	facts Facts
	rule  *Rule // the rule whose guard held
}

type firingKey struct{}

func firingOf(ctx context.Context) *firing { return ctx.Value(firingKey{}).(*firing) }

func compile(t *Table) *stateless.StateMachine {
	engine := stateless.NewStateMachineWithExternalStorage(
		func(ctx context.Context) (stateless.State, error) { return firingOf(ctx).State, nil },
		func(ctx context.Context, s stateless.State) error { firingOf(ctx).State = s.(State); return nil },
		stateless.FiringImmediate)
	engine.OnUnhandledTrigger(func(context.Context, stateless.State, stateless.Trigger, []string) error { return nil })

	for _, s := range t.states {
		config := engine.Configure(s.Name)
		if len(s.In) > 0 {
			config.SubstateOf(s.In[0])
		}
	}
	for _, rule := range t.rules {
		guard := func(ctx context.Context, _ ...any) bool {
			f := firingOf(ctx)
			holds := rule.If.Holds(f.facts)
			if holds {
				f.rule = &rule
			}
			return holds
		}
		switch config := engine.Configure(rule.From); rule.To {
		case Stored:
			config.PermitDynamic(rule.On, t.storedState, guard)
		case rule.From:
			config.PermitReentry(rule.On, guard)
		default:
			config.Permit(rule.On, rule.To, guard)
		}
	}
	return engine
}

func (t *Table) storedState(ctx context.Context, _ ...any) (stateless.State, error) {
	stored := firingOf(ctx).Stored
	if spec, ok := t.Spec(stored); !ok || !spec.Leaf || !spec.Resumable {
		return nil, fmt.Errorf("%s: stored state %q is not resumable", t.name, stored)
	}
	return stored, nil
}
