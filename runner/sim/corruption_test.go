package sim_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

func TestMember_ThatIsCorruptAndThenSilentDoesNotStopTheOthers(t *testing.T) {
	w := threeMembers(t)
	n := w.Nodes[2]
	n.CorruptEtcd()
	back := n.KeepOff(actionstest.LoseAll())
	pass(t, w, 6*time.Minute)
	require.NoError(t, w.Nodes[0].Server().Ready())
	back()
	settle(t, w)
	assert.Equal(t, 1, n.Entered(k3sflow.SetEtcdAside))
}

func TestMember_ThatHasEndedItsAlarmNeverServesItsCorruptData(t *testing.T) {
	w := threeMembers(t)
	corrupt, whole := w.Nodes[0], w.Nodes[1]
	corrupt.CorruptEtcd()
	w.Await("the alarm to end", func() bool { return whole.Server().Ready() == nil })
	require.Zero(t, corrupt.Entered(k3sflow.EndCure))
	back := keepOff(w.Nodes[2])
	corrupt.Cut(actionstest.LoseAll())

	pass(t, w, 10*time.Minute)
	assert.Nil(t, corrupt.Server())
	assert.Contains(t, degraded(corrupt), "this member is corrupt")
	assert.Contains(t, degraded(whole), "Quorum lost")

	back()
	settle(t, w)
	assert.Len(t, corrupt.Server().Cluster.Members, 3)
}

// replayWrongly cuts the power, after which etcd passes its check at start and then comes to differ.
func replayWrongly(w *sim.World, n *sim.Node) {
	n.Cut(actionstest.LoseAll())
	w.Await("its etcd to run", func() bool { return n.Server() != nil && n.Server().Datastore != nil })
	n.DivergeEtcd()
}

func TestMember_WhoseDataDiffersIsTheOnlyOneToJoinAgain(t *testing.T) {
	rotAndCut := func(cut ...int) func(*sim.World, *sim.Node) {
		return func(w *sim.World, odd *sim.Node) {
			odd.DivergeEtcd()
			for _, i := range cut {
				w.Nodes[i].Cut(actionstest.LoseAll())
			}
		}
	}
	for name, c := range map[string]struct {
		harm   func(w *sim.World, odd *sim.Node)
		within time.Duration
	}{
		"after a cut":          {replayWrongly, 2 * time.Minute},
		"while it runs":        {rotAndCut(), 62 * time.Minute},
		"and it restarts":      {rotAndCut(2), 2 * time.Minute},
		"and a peer restarts":  {rotAndCut(0), 62 * time.Minute},
		"and the rest restart": {rotAndCut(0, 1), 62 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			w := threeMembers(t)
			c.harm(w, w.Nodes[2])
			pass(t, w, c.within)
			for i, cures := range []int{0, 0, 1} {
				assert.Equal(t, cures, w.Nodes[i].Entered(k3sflow.SetEtcdAside))
			}
			settle(t, w)

			n := w.Nodes[0]
			n.Cut(actionstest.LoseAll())
			settle(t, w)
			assert.Empty(t, n.Server().Config["etcd-arg"], "etcd makes its own check again")
		})
	}
}

func TestMember_WhoseDataDiffersAndThatCannotBeCuredStopsNoOther(t *testing.T) {
	w := threeMembers(t)
	whole, odd := w.Nodes[0], w.Nodes[2]
	replayWrongly(w, odd)
	odd.SetFree(40 << 20)
	for range 100 {
		pass(t, w, 10*time.Second)
		require.NoError(t, whole.Server().Ready())
	}
	assert.Nil(t, odd.Server())
}

func TestMember_ThatDiffersFromOnePeerWaitsForAMajority(t *testing.T) {
	w := threeMembers(t)
	whole, odd := w.Nodes[0], w.Nodes[1]
	back := keepOff(w.Nodes[2])
	odd.DivergeEtcd()
	whole.Cut(actionstest.LoseAll())
	pass(t, w, 70*time.Minute)
	require.NoError(t, whole.Server().Ready())
	assert.Contains(t, says(whole), "no majority confirms the data in this member's etcd: it does not match that of node2")
	assert.Zero(t, odd.Entered(k3sflow.SetEtcdAside))

	back()
	w.Reach(odd, k3sflow.SetEtcdAside)
	settle(t, w)
	assert.Zero(t, whole.Entered(k3sflow.SetEtcdAside)+w.Nodes[2].Entered(k3sflow.SetEtcdAside))
}

func TestMember_OfTwoThatDifferStartsAgainAndKeepsItsData(t *testing.T) {
	w := started(t, sim.Cluster(2))
	whole := w.Nodes[0]
	pass(t, w, time.Minute)
	w.Nodes[1].DivergeEtcd()
	whole.Cut(actionstest.LoseAll())
	pass(t, w, 10*time.Minute)
	require.NotNil(t, whole.Server())
	require.NoError(t, whole.Server().Ready())
	assert.Contains(t, says(whole), "no majority confirms")
}

func TestRollBack_EndsATrialOnWhichTheOnlyMemberIsFoundCorrupt(t *testing.T) {
	w := started(t, sim.Cluster(1))
	n := w.Nodes[0]
	require.NoError(t, n.SetK3sVersion(sim.NextK3s))
	w.Reach(n, k3sflow.VerifyK3s)
	pass(t, w, 8*time.Second)
	n.CorruptEtcd()
	w.Reach(n, k3sflow.RollBackK3s)
	assert.Equal(t, 1, n.Entered(k3sflow.RewindEtcd), "no snapshot fits the new release, and one look shows that")
	settle(t, w)
}

func TestMember_ThatIsFoundCorruptAsItsLastPeerGoesRemembersThatItIsAlone(t *testing.T) {
	w := started(t, sim.Cluster(2))
	n, peer := w.Nodes[0], w.Nodes[1]
	require.NoError(t, n.SetK3sVersion(sim.NextK3s))
	w.Reach(n, k3sflow.VerifyK3s)
	pass(t, w, 8*time.Second)
	require.NoError(t, apiOf(n).Delete(kube.Ref(kube.Node, peer.Name)))
	n.CrashRunner() // so that it does not see the peer go
	w.Await("the peer's removal", func() bool { return len(w.Etcd().Members) == 1 })
	peer.Retire(actionstest.LoseAll())
	n.CorruptEtcd()
	w.Reach(n, k3sflow.RollBackK3s)
	settle(t, w)
}
