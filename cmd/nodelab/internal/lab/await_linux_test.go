package lab

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRunnerStatus_UsableOnceReadyOrDegraded(t *testing.T) {
	const k3s = `"services": {"k3s": {"state": "healthy"}}`
	for _, c := range []struct {
		status, shown string
		usable        bool
	}{
		{`"state": "running", "ready": true, ` + k3s, "running", true},
		{`"state": "running", "waitingFor": "the node to be ready", ` + k3s, "running: the node to be ready", false},
		{`"state": "running", "degraded": ["No Longhorn."], ` + k3s, "running, degraded: No Longhorn.", true},
		{`"state": "running", "degraded": ["No API."]`, "running, degraded: No API.", false},
		{`"state": "snapshot", "ready": true, ` + k3s, "snapshot", false},
	} {
		var s runnerStatus
		require.NoError(t, json.Unmarshal([]byte("{"+c.status+"}"), &s))
		assert.Equal(t, c.usable, s.usable(), c.status)
		assert.Equal(t, c.shown, s.String())
	}
}
