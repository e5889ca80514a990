package fsm_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/fsm"
)

type builder = fsm.Builder[*Washer]

// problems returns all that Build finds.
func problems[E any](m *fsm.Builder[E]) []*fsm.Problem {
	_, err := m.Build()
	var found []*fsm.Problem
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, err := range joined.Unwrap() {
			problem, _ := errors.AsType[*fsm.Problem](err)
			found = append(found, problem)
		}
	}
	return found
}

// detour adds a state that finished leads to when the door is opened on a load.
func detour(m *builder) *fsm.StateBuilder[*Washer] {
	m.State("finished").On(fsm.Changed).If(fsm.Is(Open), Loaded.Yes()).To("x")
	return m.State("x").Doc("X.")
}

func TestBuild_FindsEachFlaw(t *testing.T) {
	for name, tc := range map[string]struct {
		plant func(m *builder)
		want  string
	}{
		"overlap in one state": {
			func(m *builder) { m.State("idle").On(fsm.Changed).If(fsm.Not(Open), Loaded.Yes()).To("finished") },
			`washer: overlap at idle: both "idle on changed if door=shut, loaded=yes to fill" and ` +
				`"idle on changed if door=shut, loaded=yes to finished" match (when door=shut loaded=yes)`,
		},
		"overlap with the parent": {
			func(m *builder) { m.State("fill").On(fsm.Failed).To("idle") },
			`washer: overlap at fill: both "cycle on failed to finished" and "fill on failed to idle" match`,
		},
		"unreachable": {
			func(m *builder) { m.State("x").Doc("X.").Resting() },
			"washer: unreachable at x: no rule leads here from idle",
		},
		"reachable only as the stored state": {
			func(m *builder) {
				detour(m).Resting().On(fsm.Changed).To(fsm.Stored)
				m.State("y").Doc("Y.").Resting().Resumable()
			},
			"washer: unreachable at y: no rule leads here from idle",
		},
		"reachable only by a timeout that cannot happen": {
			func(m *builder) { m.State("cycle").On(fsm.Timeout).To("x"); m.State("x").Doc("X.").Resting() },
			"washer: unreachable at x: no rule leads here from idle",
		},
		"dead end": {
			func(m *builder) { detour(m) },
			"washer: dead end at x: no rule leads out, and it is not resting",
		},
		"done unhandled for some facts": {
			func(m *builder) {
				detour(m).Do((*Washer).Wash).Retry(time.Second, time.Minute).
					On(fsm.Done).If(fsm.Is(Open)).To("idle").
					On(fsm.Done).If(fsm.Is(Shut), Loaded.No()).To("idle")
			},
			"washer: unhandled outcome at x: no rule takes done (when door=shut loaded=yes)",
		},
		"failure unhandled": {
			func(m *builder) { detour(m).Do((*Washer).Wash).On(fsm.Done).To("idle") },
			"washer: unhandled outcome at x: no rule takes failed",
		},
		"timeout unhandled": {
			func(m *builder) { m.State("wash").Deadline(time.Hour) },
			"washer: unhandled outcome at wash: no rule takes timeout",
		},
		"no way to rest": {
			func(m *builder) {
				detour(m).On(fsm.Changed).If(Loaded.No()).To("y")
				m.State("y").Doc("Y.").On(fsm.Changed).If(Loaded.Yes()).To("x")
			},
			"washer: no way to rest at x: none of the 1 states that can follow is resting\n" +
				"washer: no way to rest at y: none of the 1 states that can follow is resting",
		},
		"spin through the stored state": {
			func(m *builder) { m.State("finished").Resumable(); detour(m).On(fsm.Changed).To(fsm.Stored) },
			"washer: spin at finished: [finished x] would be passed without end (when door=open loaded=yes)",
		},
		"spin": {
			func(m *builder) { detour(m).On(fsm.Changed).If(Loaded.Yes()).To("finished") },
			"washer: spin at finished: [finished x] would be passed without end (when door=open loaded=yes)",
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := washer()
			tc.plant(m)
			machine, err := m.Build()
			require.EqualError(t, err, tc.want)
			assert.Nil(t, machine)
			assert.Panics(t, func() { m.MustBuild() })
		})
	}
}

func TestBuild_RefusesWhatIsMalformed(t *testing.T) {
	wash := (*Washer).Wash
	otherDoor := fsm.Cond{Fact: fsm.NewFact("door", "ajar"), Allowed: []string{"ajar"}}
	for want, plant := range map[string]func(m *builder){
		"initial state must be a declared leaf": func(m *builder) { m.State("x").Doc("X.").In("idle") },
		"the name is reserved":                  func(m *builder) { m.State(fsm.Stored).Doc("X.") },
		"it has no documentation":               func(m *builder) { m.State("x") },
		"it is its own ancestor":                func(m *builder) { m.State("cycle").In("wash") },
		"its parent x is not declared":          func(m *builder) { m.State("cycle").In("x") },
		"a parent cannot have an action":        func(m *builder) { m.State("cycle").Do(wash) },
		"its retry must start above zero":       func(m *builder) { m.State("wash").Retry(time.Minute, time.Second) },
		"it is uninterruptible":                 func(m *builder) { m.State("wash").Uninterruptible() },
		"has an unknown trigger":                func(m *builder) { m.State("wash").On("kicked").To("idle") },
		`to x" must lead to a declared leaf`:    func(m *builder) { m.State("wash").On(fsm.Done).To("x") },
		`cycle" must lead to a declared leaf`:   func(m *builder) { m.State("wash").On(fsm.Done).To("cycle") },
		`idle" can never hold`:                  func(m *builder) { m.State("wash").On(fsm.Done).If(Loaded.Yes(), Loaded.No()).To("idle") },
		"action or deadline that the state":     func(m *builder) { m.State("idle").On(fsm.Done).To("fill") },
		"would do nothing":                      func(m *builder) { m.State("idle").On(fsm.Changed).To("idle") },
		"fact door is declared as both":         func(m *builder) { m.Chore("c", wash).Doc("C.").If(otherDoor) },
		`"ajar" is not a value of fact door`:    func(m *builder) { m.Chore("c", wash).Doc("C.").If(fsm.Is[Door]("ajar")) },
		"needs documentation and an action":     func(m *builder) { m.Chore("c", nil).Doc("C.") },
		`chore "c" can never hold`:              func(m *builder) { m.Chore("c", wash).Doc("C.").If(fsm.Not(Open, Shut)) },
		"is declared twice":                     func(m *builder) { m.Chore("c", wash).Doc("C."); m.Chore("c", wash).Doc("C.") },
	} {
		t.Run(want, func(t *testing.T) {
			m := washer()
			plant(m)
			_, err := m.Build()
			require.ErrorContains(t, err, want)
			for _, problem := range problems(m) {
				assert.Equal(t, fsm.Malformed, problem.Flaw)
			}
		})
	}
}
