package k3s

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/nodefsm/nodefsm/actions/internal/k3sapi"
)

func TestAdmission_AMemberWithoutItsNodeIsNothingThatARebootCures(t *testing.T) {
	a := admission{members: []k3sapi.Member{{Name: "edge-3-5f2a", PeerURLs: []string{"https://192.0.2.13:2380"}}}}
	assert.NoError(t, a.checkJoiners(false, nil), "only a node that is ahead waits")
	assert.ErrorAs(t, a.checkJoiners(true, nil), new(obstacle))
}
