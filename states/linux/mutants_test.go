//go:build mutants

package linux_test

import (
	"strings"
	"testing"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm/fsmtest"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/states/internal/mutants"
	"github.com/nodefsm/nodefsm/states/lifecycle"
	"github.com/nodefsm/nodefsm/states/linux"
)

func TestMutants(t *testing.T) {
	eve := lifecycle.Machine().Rules()
	paths := mutants.Test[actions.Linux]{
		Name: "the expected paths, its own or EVE's",
		Run:  func(t fsmtest.TB, s mutants.Subject[actions.Linux]) { follow(t, s.Table, eve) },
	}
	mutants.Measure(t, linux.Machine(), paths, mutants.Invariants[actions.Linux](everyCase),
		mutants.Scenarios(node.Linux(node.LinuxOptions{}), func(s sim.Scenario) bool { return strings.HasPrefix(s.Name, "linux-") }))
}
