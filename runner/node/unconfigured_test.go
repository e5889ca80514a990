package node

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestBadConfig_TheChoresThatItKeepsAreDeclared(t *testing.T) {
	var declared []string
	for _, chore := range stockLifecycle().Chores() {
		declared = append(declared, chore.Name)
	}
	assert.Subset(t, declared, choresWithoutSettings())
}
