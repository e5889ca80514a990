//go:build mutants

package mutants

import (
	"github.com/nodefsm/nodefsm/fsm/fsmtest"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/runner/sim"
)

// Scenarios is the test that plays the picked scenarios of the simulator, with no
// faults, on a profile that has the machine under test in place of its own.
func Scenarios[E, M any](profile node.Profile[E, M], pick func(sim.Scenario) bool) Test[E] {
	simulator := sim.New()
	return Test[E]{"the simulator's scenarios", func(t fsmtest.TB, s Subject[E]) {
		profile.Declare = s.Declare
		kind := profile.Kind()
		for _, scenario := range sim.Scenarios() {
			if !pick(scenario) {
				continue
			}
			run := sim.Run{Scenario: scenario, Tamper: func(_ *sim.Node, a *sim.Assembly) { a.Profile = kind }}
			if err := simulator.Play(run).Err(); err != nil {
				t.Errorf("%s: %v", scenario.Name, err)
				return
			}
		}
	}}
}
