//go:build mutants

package lifecycle_test

import (
	"testing"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/states/internal/mutants"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

func TestMutants(t *testing.T) {
	mutants.Measure(t, lifecycle.Machine(), mutants.Paths[actions.EVE](flows()...))
}
