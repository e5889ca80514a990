package sim_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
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

func TestLeave_AFailingDiskDoesNotTurnAGapIntoAWish(t *testing.T) {
	w := started(t, sim.Origin{Nodes: 2, Stage: sim.Clustered, Later: true})
	n := w.Nodes[1]
	n.FailDisks(syscall.EIO)
	n.VanishFor(2*time.Minute, eve.ClusterTopics, eve.NodeInfo)
	pass(t, w, time.Minute)
	assert.EqualValues(t, "running", n.State())
	n.FailDisks(nil)
	settle(t, w)
}

func TestLeave_AClusterThatPillarCannotWriteDownIsNotLeft(t *testing.T) {
	w := started(t, sim.Cluster(2))
	n := w.Nodes[1]
	loseTopics(w, n)
	n.Disks.Persist.FailWrites(syscall.EIO)
	pass(t, w, 5*time.Minute)
	n.Cut(actionstest.LoseAll())
	pass(t, w, 5*time.Minute)
	assert.Contains(t, says(n), "Disk failing")
	n.Disks.Persist.Fail(nil)
	settle(t, w)
	assert.Zero(t, n.Entered("restore"))
}

func TestLeave_AFounderKnowsAPeerThatJoinsAfterItsOwnNodeIsGone(t *testing.T) {
	w := started(t, sim.Standalone(2))
	founder, cluster := w.Nodes[0], w.CreateCluster(eve.Replicated)
	w.Await("a learner", func() bool { return len(w.Fleet.Clusters) == 1 && len(w.Fleet.Clusters[0].Members) == 2 })
	w.Pass(4 * time.Second)
	founder.Want(nil)
	w.Reach(founder, "wipe-replicas")
	founder.Want(cluster)
	pass(t, w, 20*time.Minute)
	assert.Len(t, w.Fleet.Clusters, 1)
}

func TestLeave_AMemberAdoptedDuringAGapKnowsItsClusterByItsToken(t *testing.T) {
	for name, restores := range map[string]int{"the same cluster is back": 0, "another is wanted": 1} {
		t.Run(name, func(t *testing.T) {
			w := world(t, sim.Cluster(1))
			n := w.Nodes[0]
			n.Disown(sim.LaterScript)
			n.PowerOn()
			loseTopics(w, n)
			if restores > 0 {
				w.CreateCluster(eve.Replicated)
			}
			settle(t, w)
			assert.Equal(t, restores, n.Entered("restore"))
		})
	}
}

func TestLeave_ALoneMemberWhoseWithdrawalIsTakenBackGetsItsNodeAgain(t *testing.T) {
	w := started(t, sim.Cluster(1))
	n := w.Nodes[0]
	cluster := n.Wish
	n.Want(nil)
	w.Await("zedkube to delete the Node", func() bool { return n.Server().Datastore.Find(kube.Node, n.Name) == nil })
	n.Want(cluster)
	settle(t, w)
	assert.Zero(t, n.Entered("record-leave"))
}

// endGapInConfirmLeave ends a lone member's gap 5 s into its wait. Pillar has yet to publish again.
func endGapInConfirmLeave(t *testing.T) (*sim.World, *sim.Node) {
	t.Helper()
	w := started(t, sim.Cluster(1))
	n := w.Nodes[0]
	end := n.Vanish(eve.ClusterTopics)
	w.Reach(n, "confirm-leave")
	pass(t, w, 5*time.Second)
	end()
	return w, n
}

func TestLeave_AGapThatEndsBeforePillarHasPublishedIsNoBreak(t *testing.T) {
	w, n := endGapInConfirmLeave(t)
	require.False(t, n.Exists(n.ConfigFile()))
	n.Vanish(eve.ClusterTopics)
	w.Reach(n, "wipe-replicas")
	require.NoError(t, w.Err())
}

func TestLeave_TopicsThatReturnForASecondBeginTheWaitAnew(t *testing.T) {
	w, n := endGapInConfirmLeave(t)
	w.Await("the config", func() bool { return n.Exists(n.ConfigFile()) })
	pass(t, w, 500*time.Millisecond)
	n.Vanish(eve.ClusterTopics)
	pass(t, w, 14*time.Second)
	assert.Zero(t, n.Entered("restore"))
}

func TestLeave_ANodeThatHasJustBeenAdoptedRemembersWhereItSawTheTopics(t *testing.T) {
	w := started(t, sim.Origin{Nodes: 1, Stage: sim.Clustered, Later: true})
	n := w.Nodes[0]
	n.Disown(sim.GoDaemon)
	n.PowerOn()
	w.Reach(n, "running")
	n.VanishFor(time.Minute, eve.ClusterTopics, eve.NodeInfo)
	settle(t, w)
	assert.Zero(t, n.Entered("record-leave"))
}

func TestLeave_AClusterThatAFailingDiskKeepsPillarFromPublishingIsNotLeft(t *testing.T) {
	for _, fault := range []error{syscall.EIO, syscall.EROFS} {
		t.Run(fault.Error(), func(t *testing.T) {
			w := world(t, sim.Standalone(2))
			scenario(t, "adopt").Prepare(w)
			w.PowerOn()
			n := w.Nodes[1]
			w.Reach(n, "accept-wish")
			pass(t, w, 200*time.Millisecond)
			n.FailDisks(fault)
			pass(t, w, 3*time.Minute)
			n.FailDisks(nil)
			settle(t, w)
			assert.Zero(t, n.Entered("record-leave"))
		})
	}
}
