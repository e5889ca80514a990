package k3s

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/nodefsm/nodefsm/actions"
)

func TestHalts_AMemberWithAnExcuseDoesNotTryWhatHasFailedOnAnother(t *testing.T) {
	work := actions.PlannedWork{Kind: actions.OverrideWork, Change: "bad"}
	excused, proven := rollBack{work, "node1", true}, rollBack{work, "node2", false}
	m := minutes{RolledBack: []rollBack{excused, proven}}
	assert.Equal(t, []rollBack{proven}, m.halts("node1"))
	assert.Empty(t, m.halts("node2"), "its own trial decides")
	assert.Equal(t, m.RolledBack, m.halts("node3"))
}
