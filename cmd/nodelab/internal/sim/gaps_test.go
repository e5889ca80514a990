package sim_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/sim"
)

func TestLeave_AClusterThatPillarHasNoRoomToPublishIsNotLeft(t *testing.T) {
	w := started(t, sim.Cluster(2))
	n := w.Nodes[1]
	loseTopics(w, n)
	n.Disks.Persist.SetFree(0)
	pass(t, w, 10*time.Minute)
	assert.Contains(t, says(n), "room in /persist")
	n.SetFree(1 << 40)
	settle(t, w)
	assert.Zero(t, n.Entered("restore"))
}
