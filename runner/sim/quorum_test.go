package sim_test

import (
	"context"
	"encoding/json"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

func degraded(n *sim.Node) string { return strings.Join(n.Report().Degraded, "\n") }

func nodeUID(n *sim.Node) string {
	return kube.Field[string](n.Server().Datastore.Find(kube.Node, n.Name), "metadata", "uid")
}

func keepOff(nodes ...*sim.Node) (end func()) {
	var ends []func()
	for _, n := range nodes {
		ends = append(ends, n.KeepOff(actionstest.LoseAll()))
	}
	return func() {
		for _, end := range ends {
			end()
		}
	}
}

func TestMember_MendsItsEtcdFromItsPeers(t *testing.T) {
	for name, harm := range map[string]func(machine.Files) error{
		"noise in its file": func(d machine.Files) error { return d.Write(k3s.EtcdBackend, "noise", 0o600) },
		"half its file":     func(d machine.Files) error { return d.Write(k3s.EtcdBackend, d.Text(k3s.EtcdBackend)[:1500], 0o600) },
		"an empty file":     func(d machine.Files) error { return d.Write(k3s.EtcdBackend, "", 0o600) },
		"no file":           func(d machine.Files) error { return d.Remove(k3s.EtcdBackend) },
		"noise in its log":  func(d machine.Files) error { return d.Write(k3s.EtcdLog, "noise", 0o600) },
		"an empty log":      func(d machine.Files) error { return d.Write(k3s.EtcdLog, "", 0o600) },
		"no log":            func(d machine.Files) error { return d.RemoveAll(k3s.EtcdDir + "/member/wal") },
	} {
		t.Run(name, func(t *testing.T) {
			w := threeMembers(t)
			n := w.Nodes[len(name)%3]
			uid := nodeUID(n)
			n.Shutdown()
			require.NoError(t, harm(n.Offline()))
			requireRejoin(t, w, n)
			assert.Equal(t, uid, nodeUID(n))
			assert.Equal(t, 1, n.Entered(k3sflow.SetEtcdAside))
			assert.True(t, n.Exists(sim.AsideDir+"/"+n.Entry("repair")+"/files"+k3s.EtcdDir+"/member"))
			assert.Empty(t, degraded(n), "nothing is lost")
		})
	}
}

func TestMember_KeepsItsDamagedEtcdWhileTheOthersHaveNoQuorum(t *testing.T) {
	w := threeMembers(t)
	n, back := w.Nodes[2], keepOff(w.Nodes[0])
	n.SpoilEtcd(k3s.EtcdBackend, "noise")
	pass(t, w, 30*time.Minute)
	assert.Equal(t, "noise", n.Text(k3s.EtcdBackend))
	assert.Zero(t, n.Entered(k3sflow.SetEtcdAside))
	assert.Contains(t, says(n), k3s.EtcdBackend+" is damaged")
	assert.Contains(t, degraded(n), "Quorum lost: node1")
	assert.Contains(t, n.Report().Quorum.Refusal(false), "is damaged")
	back()
	settle(t, w)
}

func TestMember_FailedStartsWithAWholeEtcdCureNothing(t *testing.T) {
	w := threeMembers(t)
	n := w.Nodes[1]
	require.NoError(t, n.Write("/etc/rancher/k3s/config.yaml.d/50-stray.yaml", sim.BadOverride, 0o600))
	n.KillK3s()
	pass(t, w, 20*time.Minute)
	assert.Greater(t, n.Report().Services["k3s"].Restarts, 3)
	assert.Zero(t, n.Entered(k3sflow.ConfirmDamage))
	assert.NotContains(t, degraded(n), "Quorum lost")
}

func TestMember_ThatEtcdHasRemovedKeepsItsNode(t *testing.T) {
	w := threeMembers(t)
	n := w.Nodes[0]
	uid := nodeUID(n)
	require.NoError(t, n.Server().Datastore.Patch(kube.Ref(kube.Node, n.Name), kube.At("true", "metadata", "annotations", "etcd.k3s.cattle.io/remove")))
	requireRejoin(t, w, n)
	assert.Equal(t, uid, nodeUID(n))
	assert.Equal(t, 1, n.Entered(k3sflow.SetEtcdAside))
}

func elsewhere(i int) netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 51, 100, byte(9 + i)}), 28)
}

func TestMember_MovesWithItsEtcd(t *testing.T) {
	for name, c := range map[string]struct {
		size  int
		moved []int
	}{"alone": {1, []int{0}}, "one of two": {2, []int{1}}, "the founder of three": {3, []int{0}}, "two of three": {3, []int{0, 2}}} {
		t.Run(name, func(t *testing.T) {
			w := started(t, sim.Cluster(c.size))
			for _, i := range c.moved {
				w.Nodes[i].Readdress(elsewhere(i))
			}
			pass(t, w, 3*time.Minute)
			for _, n := range w.Nodes {
				assert.Empty(t, n.Shortfall(), says(n))
				assert.Zero(t, n.Entered(k3sflow.SetEtcdAside))
			}
			settle(t, w)
			assert.Len(t, w.Fleet.Clusters, 1)
		})
	}
}

func TestMember_FollowsAnAddressThatPillarHasYetToTakeBack(t *testing.T) {
	w := threeMembers(t)
	n := w.Nodes[1]
	first := n.ClusterAddress
	silence := func(d time.Duration) {
		n.Silent = true
		pass(t, w, d)
		n.Silent = false
		n.Follow()
	}
	n.Readdress(elsewhere(1))
	w.Await("the address", func() bool { return n.Has(elsewhere(1).Addr()) })
	silence(4 * time.Minute)
	w.Await("pillar to say that it is ready", n.Settled)
	n.Readdress(first)
	silence(10 * time.Minute)
	assert.Equal(t, 1, n.Entered(k3sflow.SetEtcdAside))
	settle(t, w)
}

func TestMembers_AllMoveAtOnce(t *testing.T) {
	w := threeMembers(t)
	for i, n := range w.Nodes {
		n.Readdress(netip.PrefixFrom(netip.AddrFrom4([4]byte{203, 0, 113, byte(1 + i)}), 28))
	}
	pass(t, w, 30*time.Minute)
	require.Len(t, w.Fleet.Clusters, 1, "none knows whether it has the last write")
	assert.Contains(t, degraded(w.Nodes[0]), "Quorum lost")
	require.True(t, w.Nodes[0].Recover(""))
	pass(t, w, 10*time.Minute)
	for _, n := range w.Nodes {
		assert.Empty(t, n.Shortfall(), says(n))
	}
	settle(t, w)
}

func TestQuorum_ItsLossNamesEachPeerAndWhenItWasLastSeen(t *testing.T) {
	w := threeMembers(t)
	n := w.Nodes[0]
	first := n.Now()
	keepOff(w.Nodes[1])
	pass(t, w, time.Hour)
	assert.False(t, n.Report().Quorum.Lost())
	second := n.Now()
	keepOff(w.Nodes[2])
	for range 2 {
		pass(t, w, 3*time.Minute)
		missing := n.Report().Quorum.Missing
		require.Len(t, missing, 2)
		assert.WithinDuration(t, first, missing[0].LastSeen, 5*time.Minute)
		assert.WithinDuration(t, second, missing[1].LastSeen, 15*time.Second)
		assert.Regexp(t, `Quorum lost: node2 \(198.51.100.2\) was last seen at \S+, and node3 `, degraded(n))
		assert.Equal(t, actions.QuorumLost, n.Report().Remedies()[0])
		n.Cut(actionstest.LoseAll())
	}
	pass(t, w, 3*time.Hour)
	assert.Len(t, w.Fleet.Clusters, 1, "a minority never makes itself a cluster")
}

// loseFounderDuringJoin returns a node whose only peer is gone for good, since it became a learner or a voter.
func loseFounderDuringJoin(t *testing.T, learner bool) (*sim.World, *sim.Node) {
	t.Helper()
	w := started(t, sim.Standalone(2))
	founder, joiner := w.Nodes[0], w.Nodes[1]
	wish := w.Controller.NewCluster(eve.Replicated, founder.Device)
	founder.Want(wish)
	settle(t, w)
	joiner.Want(wish)
	w.Await("its member", func() bool {
		members := w.Fleet.Clusters[0].Members
		return joiner.Exists(k3s.EtcdLog) && len(members) == 2 && members[1].Name != "" && members[1].Learner == learner
	})
	founder.Retire(actionstest.LoseAll())
	pass(t, w, 20*time.Minute)
	assert.Contains(t, degraded(joiner), "Quorum lost: ")
	assert.Zero(t, joiner.Entered("join-retry-reboot"), "no reboot brings a quorum back")
	return w, joiner
}

func TestRecover_IsRefusedOnALearner(t *testing.T) {
	_, joiner := loseFounderDuringJoin(t, true)
	assert.Contains(t, joiner.Report().Quorum.Refusal(false), "has not finished joining")
}

// rejoiningAsLearner returns the last of three members, which has given up its etcd and has just begun a new one.
func rejoiningAsLearner(t *testing.T) (*sim.World, *sim.Node) {
	t.Helper()
	w := threeMembers(t)
	n := w.Nodes[2]
	n.SpoilEtcd(k3s.EtcdBackend, "noise")
	w.Reach(n, k3sflow.EndCure)
	w.Await("its new member", func() bool { return n.Exists(k3s.EtcdLog) })
	return w, n
}

func TestRecover_IsRefusedOnAMemberThatIsStillCatchingUpAgain(t *testing.T) {
	w, n := rejoiningAsLearner(t)
	keepOff(w.Nodes[:2]...)
	for range 2 {
		pass(t, w, 3*time.Minute)
		assert.Contains(t, n.Report().Quorum.Refusal(false), "has not finished joining")
		n.Cut(actionstest.LoseSome(1))
	}
}

func TestQuorum_ALearnerHearsFromItsPeersThatCorruptionHasStoppedThem(t *testing.T) {
	w, n := rejoiningAsLearner(t)
	w.Nodes[0].CorruptEtcd()
	pass(t, w, 9*time.Minute)
	assert.Contains(t, degraded(n), "Quorum lost")
}

func TestQuorum_ALearnerNamesItsLossWhileAPeerThatHasLeftAnswers(t *testing.T) {
	w, n := rejoiningAsLearner(t)
	founder := w.Nodes[0]
	end := founder.Vanish(eve.ClusterTopics)
	founder.Cut(actionstest.LoseSome(1))
	w.Reach(founder, "wipe-replicas")
	end()
	pass(t, w, 15*time.Minute)
	assert.Contains(t, degraded(n), "Quorum lost")
}

func TestRecover_AJoinerThatVotesBecomesTheCluster(t *testing.T) {
	w, joiner := loseFounderDuringJoin(t, false)
	joiner.Cut(actionstest.LoseAll())
	require.True(t, joiner.Recover(""))
	w.Reach(joiner, k3sflow.Running)
	settle(t, w)
	assert.True(t, joiner.Report().Ready, says(joiner))
}

func TestRecover_IsRefusedWhileTheClusterHasQuorum(t *testing.T) {
	w := threeMembers(t)
	n := w.Nodes[0]
	for _, harm := range []func(){func() {}, func() { keepOff(w.Nodes[2]) }} {
		harm()
		pass(t, w, 3*time.Minute)
		assert.Contains(t, n.Report().Quorum.Refusal(false), "has quorum")
		n.AskRecovery("")
		pass(t, w, time.Minute)
		assert.Zero(t, n.Entered(k3sflow.KeepEtcd))
	}
}

// recovered returns a cluster whose second member has been recovered, and a way to bring the others back.
func recovered(t *testing.T, w *sim.World) (survivor *sim.Node, back func()) {
	t.Helper()
	settle(t, w)
	w.StartClients()
	survivor, back = w.Nodes[1], keepOff(w.Nodes[0], w.Nodes[2])
	require.True(t, survivor.Recover(""))
	pass(t, w, 2*time.Minute)
	require.NotNil(t, survivor.Server(), says(survivor))
	require.NoError(t, survivor.Server().Ready())
	return survivor, back
}

func TestRecover_PeersThatReturnTogetherNeverServeTheOldHistory(t *testing.T) {
	w := world(t, sim.Cluster(3))
	survivor, back := recovered(t, w)
	old := w.Fleet.Clusters[0].Head
	assert.True(t, survivor.Exists(sim.AsideDir+"/"+survivor.Entry("recover")+"/files"+k3s.EtcdBackend))
	back()
	settle(t, w)
	assert.Same(t, old, w.Fleet.Clusters[0].Head)
	assert.Len(t, survivor.Server().Cluster.Members, 3)
}

// divided has the two former peers go on for a while, out of the survivor's sight.
func divided(t *testing.T, w *sim.World) {
	t.Helper()
	survivor, back := recovered(t, w)
	survivor.Unplugged = true
	back()
	pass(t, w, 10*time.Minute)
	require.NoError(t, w.Nodes[0].Server().Ready())
	survivor.Unplugged = false
}

func TestRecover_PeersThatWentOnUnseenGiveUpTheirHistory(t *testing.T) {
	w := world(t, sim.Cluster(3))
	divided(t, w)
	pass(t, w, 5*time.Minute)
	for _, n := range w.Nodes {
		assert.Same(t, w.Fleet.Clusters[1], n.Server().Cluster)
		assert.Contains(t, degraded(n), "are lost")
	}
	settle(t, w)
}

func TestRecover_OfTwoMembersTheLaterChoiceCounts(t *testing.T) {
	w := threeMembers(t)
	for _, n := range w.Nodes {
		n.Unplugged = true
	}
	for _, n := range w.Nodes[1:] {
		require.True(t, n.Recover(""))
		pass(t, w, 2*time.Minute)
	}
	for _, n := range w.Nodes {
		n.Unplugged = false
	}
	settle(t, w)
	require.Len(t, w.Fleet.Clusters, 3)
	assert.Len(t, w.Fleet.Clusters[2].Members, 3)
}

func TestMembers_DoNotFollowAFounderThatHasForgottenAll(t *testing.T) {
	w := threeMembers(t)
	founder := w.Nodes[0]
	w.Fleet.Observer = nil // it founds a second cluster, as a device that has lost /persist does
	founder.Shutdown()
	founder.ForgetData()
	for _, dir := range []string{"/persist/vault/kube", sim.StoreDir} {
		require.NoError(t, founder.Offline().RemoveAll(dir))
	}
	founder.PowerOn()
	w.Pass(30 * time.Minute)
	require.Len(t, w.Fleet.Clusters, 2)
	for _, n := range w.Nodes[1:] {
		assert.Same(t, w.Fleet.Clusters[0], n.Server().Cluster)
	}
}

func TestJoin_AheadOfADeadVoterThatHasNoNode(t *testing.T) {
	w := started(t, sim.Standalone(4))
	ahead, dead := w.Nodes[3], w.Nodes[2]
	upgradeThrough(t, w, w.Nodes[3:], sim.NextK3s)
	cluster := w.Controller.NewCluster(eve.Replicated, w.Nodes[0].Device)
	w.Nodes[0].Want(cluster)
	w.Nodes[1].Want(cluster)
	settle(t, w)
	dead.Want(cluster)
	members := func() []k3s.Member { return w.Fleet.Clusters[0].Members }
	w.Await("a third voter", func() bool { return len(members()) == 3 && !members()[2].Learner })
	dead.Retire(actionstest.LoseAll())
	require.Nil(t, w.Fleet.Clusters[0].Find(kube.Node, dead.Name))
	ahead.Want(cluster)
	pass(t, w, 20*time.Minute)
	assert.Same(t, w.Fleet.Clusters[0], ahead.Server().Cluster, says(ahead))
	assert.Len(t, members(), 3)
}

// forgetful is an API through which a recovery is never made known.
type forgetful struct{ actions.Kubernetes }

func (f forgetful) Patch(ctx context.Context, ref actions.Ref, patch json.RawMessage) error {
	if strings.Contains(string(patch), "nodefsm.github.io/reset") {
		return nil
	}
	return f.Kubernetes.Patch(ctx, ref, patch)
}

func TestPlanted_ARecoveryThatFormerPeersDoNotLearnOf(t *testing.T) {
	w := world(t, sim.Cluster(3))
	w.Tamper = func(_ *sim.Node, a *sim.Assembly) { a.Host.Kubernetes = forgetful{a.Host.Kubernetes} }
	divided(t, w)
	w.Settle()
	require.ErrorContains(t, w.Err(), "goes on with the history from before a reset")
}

func TestPlanted_AMinorityThatRecoversUnasked(t *testing.T) {
	w := threeMembers(t)
	n := w.Nodes[1]
	keepOff(w.Nodes[0], w.Nodes[2])
	pass(t, w, 3*time.Minute)
	require.NoError(t, n.Write(actions.RecoveryRequest, "", 0o600))
	w.Pass(3 * time.Minute)
	require.ErrorContains(t, w.Err(), "I11: node2 makes itself the cluster")
}

func TestMendingHistories(t *testing.T) {
	requireClean(t, simulator().Explore(scenario(t, "mending-history-3"), 1, 8))
}

func TestReset_NoPartOfItOutlivesItsRunner(t *testing.T) {
	s := scenario(t, "lone-repair")
	play := s.Play
	s.Play = func(w *sim.World) {
		w.Fleet.IgnoresSIGTERM = true
		play(w)
	}
	sweepSteps(t, s, "k3s renames its etcd away", "etcd forces a new cluster")
}

func TestMember_InBaseModeKeepsItsMarkersWhileItHasNoEtcd(t *testing.T) {
	w := started(t, sim.Standalone(3))
	w.CreateCluster(eve.Base)
	settle(t, w)
	n := w.Nodes[2]
	n.CorruptEtcd()
	w.Reach(n, k3sflow.EndCure)
	n.Cut(actionstest.LoseAll())
	settle(t, w)
}

func TestMember_ThatAloneVotesOutlastsTheDeletionOfItsNode(t *testing.T) {
	w := started(t, sim.Standalone(2))
	founder := w.Nodes[0]
	w.CreateCluster(eve.Replicated)
	w.Await("a learner", func() bool { return len(w.Fleet.Clusters) > 0 && len(w.Etcd().Members) == 2 })
	require.NoError(t, apiOf(founder).Delete(kube.Ref(kube.Node, founder.Name)))
	settle(t, w)
	assert.Zero(t, founder.Entered(k3sflow.ConfirmDamage))
}

func TestRecover_IsAskedForAgainIfTheRunnerDiesBeforeItHasStoredIt(t *testing.T) {
	requireClean(t, simulator().Sweep(scenario(t, "recover"), sim.Effort{Exhaustive: true, Only: func(p sim.Point) bool {
		return p.State == k3sflow.KeepEtcd && strings.Contains(p.What, "state.json")
	}}))
}
