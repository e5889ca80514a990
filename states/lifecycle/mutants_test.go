//go:build mutants

package lifecycle_test

import (
	"strings"
	"testing"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/states/internal/mutants"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

func TestMutants(t *testing.T) {
	mutants.Measure(t, lifecycle.Machine(), mutants.Paths[actions.EVE](flows()...), mutants.Invariants[actions.EVE](everyCase),
		mutants.Scenarios(node.EVE(), func(s sim.Scenario) bool {
			return !strings.HasPrefix(s.Name, "cloud-") && !strings.HasPrefix(s.Name, "linux-")
		}))
}
