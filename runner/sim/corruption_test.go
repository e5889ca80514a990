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
	assert.Contains(t, degraded(corrupt), "CORRUPT")
	assert.Contains(t, degraded(whole), "Quorum lost")

	back()
	settle(t, w)
	assert.Len(t, corrupt.Server().Cluster.Members, 3)
}

func TestMember_WhoseDataDiffersUnnoticedByEtcdJoinsAgain(t *testing.T) {
	w := threeMembers(t)
	w.Nodes[2].DivergeEtcd()
	w.Await("the alarm", func() bool { return w.Nodes[0].Server().Cluster.Alarmed() })
	pass(t, w, 10*time.Second)
	assert.NoError(t, w.Nodes[0].Server().Ready(), "the others write again before their controllers lose their Leases")
	settle(t, w)
	for i, cures := range []int{0, 0, 1} {
		assert.Equal(t, cures, w.Nodes[i].Entered(k3sflow.SetEtcdAside))
	}
}

func TestMember_ThatDiffersFromOnePeerWaitsForAMajority(t *testing.T) {
	w := threeMembers(t)
	whole, odd := w.Nodes[0], w.Nodes[1]
	back := keepOff(w.Nodes[2])
	odd.DivergeEtcd()
	whole.Cut(actionstest.LoseAll())
	pass(t, w, 20*time.Minute)
	require.NoError(t, whole.Server().Ready())
	assert.Zero(t, odd.Entered(k3sflow.SetEtcdAside))

	back()
	w.Reach(odd, k3sflow.SetEtcdAside)
	settle(t, w)
	assert.Zero(t, whole.Entered(k3sflow.SetEtcdAside))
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
