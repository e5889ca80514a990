//go:build mutants

package service_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/states/internal/mutants"
	"github.com/nodefsm/nodefsm/states/service"
)

func TestMutants(t *testing.T) {
	const worst = "starting on timeout to healthy, in place of back-off"
	machine := service.Machine()
	assert.Contains(t, fmt.Sprint(mutants.Of(machine)), worst)
	assert.NotContains(t, mutants.Measure(t, machine, mutants.Paths[actions.Service](paths())), worst)
}
