//go:build mutants

package cloud_test

import (
	"strings"
	"testing"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/states/cloud"
	"github.com/nodefsm/nodefsm/states/internal/mutants"
)

func TestMutants(t *testing.T) {
	mutants.Measure(t, cloud.Machine(), mutants.Paths[actions.Cloud](flows()...), mutants.Invariants[actions.Cloud](everyCase),
		mutants.Scenarios(node.Cloud(sim.CloudOptions()), func(s sim.Scenario) bool { return strings.HasPrefix(s.Name, "cloud-") }))
}
