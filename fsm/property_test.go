package fsm_test

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/fsm/fsmtest"
)

// TestMain makes the properties repeatable. The command line overrides it.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "200", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

func vocabulary() []fsm.Fact {
	return []fsm.Fact{fsm.NewFact("a", "0", "1"), fsm.NewFact("b", "0", "1", "2")}
}

func everyObservation() []fsm.Facts {
	var all []fsm.Facts
	for _, a := range vocabulary()[0].Values {
		for _, b := range vocabulary()[1].Values {
			all = append(all, fsm.Facts{"a": a, "b": b})
		}
	}
	return all
}

func drawGuard(t *rapid.T) fsm.Guard {
	var guard fsm.Guard
	for _, fact := range vocabulary() {
		if allowed := rapid.SliceOfDistinct(rapid.SampledFrom(fact.Values), rapid.ID).Draw(t, fact.Name); len(allowed) > 0 {
			guard = append(guard, fsm.Cond{Fact: fact, Allowed: allowed})
		}
	}
	return guard
}

// Build's verdict on guards is the one that trying every observation gives.
func TestProperty_OverlapsAndGapsAreExact(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		guards := rapid.SliceOfN(rapid.Custom(drawGuard), 1, 4).Draw(t, "guards")
		m := fsm.New[*Washer]("m", "s")
		s := m.State("s").Doc("S.").Resting().Do((*Washer).Wash).Retry(time.Second, time.Second)
		for _, guard := range guards {
			s.On(fsm.Done).If(guard...).To("s")
		}
		matches := func(facts fsm.Facts) int {
			return len(slices.DeleteFunc(slices.Clone(guards), func(g fsm.Guard) bool { return !g.Holds(facts) }))
		}

		want, got := map[fsm.Flaw]bool{}, map[fsm.Flaw]bool{}
		for _, facts := range everyObservation() {
			if n := matches(facts); n > 1 {
				want[fsm.Overlap] = true
			} else if n == 0 {
				want[fsm.Unhandled] = true
			}
		}
		for _, problem := range problems(m) {
			got[problem.Flaw] = true
			n := matches(problem.Example)
			assert.True(t, problem.Flaw == fsm.Overlap && n > 1 || problem.Flaw == fsm.Unhandled && n == 0, "no counter-example: %v", problem)
		}
		assert.Equal(t, want, got)
	})
}

// drawMachine grows a sound machine: a chain of states in nested parents, and
// then each random rule that Build accepts.
func drawMachine(t *rapid.T) *fsm.Machine[*Washer] {
	parents := rapid.SliceOfN(rapid.SampledFrom([]fsm.State{"outer", "inner"}), 1, 4).Draw(t, "parents")
	parents = append(parents, "inner")
	leaves := make([]fsm.State, len(parents))
	for i := range leaves {
		leaves[i] = fsm.State(fmt.Sprint("s", i))
	}
	build := func(rules []fsm.Rule) (*fsm.Machine[*Washer], error) {
		m := fsm.New[*Washer]("m", leaves[0])
		m.State("outer").Doc("O.").Deadline(time.Hour).Retry(time.Second, time.Second)
		m.State("inner").Doc("I.").In("outer").Resting().Resumable()
		for i, leaf := range leaves {
			m.State(leaf).Doc("S.").In(parents[i]).Do((*Washer).Wash).On(fsm.Done).To(leaves[(i+1)%len(leaves)])
		}
		for _, r := range rules {
			m.State(r.From).On(r.On).If(r.If...).To(r.To)
		}
		return m.Build()
	}
	var rules []fsm.Rule
	for range 10 {
		more := append(slices.Clip(rules), fsm.Rule{
			From: rapid.SampledFrom(append([]fsm.State{"outer", "inner"}, leaves...)).Draw(t, "from"),
			On:   rapid.SampledFrom([]fsm.Trigger{fsm.Changed, fsm.Failed, fsm.Timeout}).Draw(t, "on"),
			If:   drawGuard(t),
			To:   rapid.SampledFrom(append([]fsm.State{fsm.Stored}, leaves...)).Draw(t, "to"),
		})
		if _, err := build(more); err == nil {
			rules = more
		}
	}
	machine, err := build(rules)
	require.NoError(t, err)
	return machine
}

func TestProperty_FireDoesWhatTheTableSays(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { fsmtest.Exhaust(t, drawMachine(t)) })
}

func TestProperty_ExplainAgreesWithFire(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		machine := drawMachine(t)
		for _, c := range fsmtest.Exhaust(t, machine) {
			free := slices.ContainsFunc(machine.Explain(c.At.State, c.Facts), func(e fsm.Exit) bool {
				stays := e.On == fsm.Changed && (e.To == c.At.State || e.To == fsm.Stored && c.At.Stored == c.At.State)
				return e.On == c.On && len(e.HeldBy) == 0 && !stays
			})
			require.Equal(t, c.To != "", free, "%v", c)
		}
	})
}

// While the facts stand still, so in the end does the machine.
func TestProperty_ChangedRulesSettle(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		machine := drawMachine(t)
		leaves := slices.DeleteFunc(slices.Clone(machine.States()), func(s fsm.Spec) bool { return !s.Leaf })
		for _, facts := range everyObservation() {
			for _, start := range leaves {
				at := fsm.Position{State: start.Name, Stored: leaves[len(leaves)-1].Name}
				for steps := 0; ; steps++ {
					step, err := machine.Fire(at, fsm.Changed, facts)
					if err != nil {
						require.ErrorIs(t, err, fsm.ErrNoRule)
						break
					}
					require.LessOrEqual(t, steps, 2*len(leaves), "spins from %s when %s: %v", start.Name, facts, machine.Rules())
					at.State = step.To
					if spec, _ := machine.Spec(step.To); spec.Resumable {
						at.Stored = step.To
					}
				}
			}
		}
	})
}
