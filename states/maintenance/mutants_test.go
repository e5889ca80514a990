//go:build mutants

package maintenance_test

import (
	"testing"

	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/internal/mutants"
)

func TestMutants(t *testing.T) {
	table := kernelTable(t)
	mutants.Measure(t, &fsm.Machine[struct{}]{Table: table}, mutants.Paths[struct{}](paths(table)))
}
