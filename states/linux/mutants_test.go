//go:build mutants

package linux_test

import (
	"testing"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/states/internal/mutants"
	"github.com/nodefsm/nodefsm/states/linux"
)

func TestMutants(t *testing.T) {
	mutants.Measure(t, linux.Machine(), mutants.Paths[actions.Linux](flows()...), mutants.Invariants[actions.Linux](everyCase),
		mutants.Scenarios(node.Linux(node.LinuxOptions{}), func(s sim.Scenario) bool { return s.From.Linux }))
}
