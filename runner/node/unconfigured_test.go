package node

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/nodefsm/nodefsm/states/lifecycle"
)

func TestBadConfig_TheChoresThatItKeepsAreDeclared(t *testing.T) {
	var declared []string
	for _, chore := range lifecycle.Machine().Chores() {
		declared = append(declared, chore.Name)
	}
	assert.Subset(t, declared, choresWithoutSettings())
}
