//go:build soak

package sim_test

import (
	"testing"

	"github.com/nodefsm/nodefsm/runner/sim"
)

const soaking = true

func TestSoak_ExhaustiveSweeps(t *testing.T) {
	s := simulator()
	for _, scenario := range sim.Scenarios() {
		t.Run(scenario.Name, func(t *testing.T) { requireClean(t, s.Sweep(scenario, sim.Effort{Exhaustive: true})) })
	}
}

func TestSoak_Histories(t *testing.T) {
	s := simulator()
	for _, scenario := range sim.Scenarios() {
		t.Run(scenario.Name, func(t *testing.T) { requireClean(t, s.Explore(scenario, 1, 200)) })
	}
	for _, history := range sim.Histories() {
		t.Run(history.Name, func(t *testing.T) { requireClean(t, s.Explore(history, 1, 2000)) })
	}
}

func TestSoak_EveryKindOfAdoption(t *testing.T) {
	for _, l := range legacies() {
		t.Run(l.name, func(t *testing.T) { requireClean(t, simulator().Sweep(l.scenario(), sim.Effort{Stride: 4})) })
	}
}
