//go:build mutants

package cloud_test

import (
	"testing"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/states/cloud"
	"github.com/nodefsm/nodefsm/states/internal/mutants"
)

func TestMutants(t *testing.T) {
	mutants.Measure(t, cloud.Machine(), mutants.Paths[actions.Cloud](flows()...))
}
