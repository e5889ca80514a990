package sim_test

import (
	"fmt"
	"net/netip"
	"slices"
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
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

func TestJoin_TheServerToJoinAtIsGoneAndAnotherMemberServes(t *testing.T) {
	w := started(t, sim.Standalone(3))
	founder, survivor, late := w.Nodes[0], w.Nodes[1], w.Nodes[2]
	wish := w.Controller.NewCluster(eve.Replicated, founder.Device)
	founder.Want(wish)
	survivor.Want(wish)
	settle(t, w)
	founder.Retire(actionstest.LoseAll())
	require.True(t, survivor.Recover(""))
	late.Want(wish)
	w.Reach(late, "rewire")
	require.NoError(t, w.Err())
	assert.Same(t, survivor.Server().Cluster, late.Server().Cluster)
}

func TestTieBreaker_AWorkerGetsANewNodeWhileTheTieBreakerIsGone(t *testing.T) {
	w := threeMembers(t)
	worker, breaker := w.Nodes[0], w.Nodes[2]
	breakTies(w, breaker)
	settle(t, w)
	breaker.Retire(actionstest.LoseAll())
	require.NoError(t, apiOf(worker).Delete(kube.Ref(kube.Node, breaker.Name)))
	pass(t, w, time.Minute)
	require.NoError(t, apiOf(worker).Patch(kube.Ref(kube.Node, worker.Name), kube.At(nil, "metadata", "labels", "tie-breaker-node")))
	pass(t, w, 10*time.Minute)
	assert.Equal(t, "false", apiOf(worker).Find(kube.Node, worker.Name).Label("tie-breaker-node"))
	assert.True(t, worker.Report().Ready, degraded(worker))
}

func TestBaseMode_AChosenReleaseRescuesAK3sThatKeepsCrashing(t *testing.T) {
	w := started(t, sim.Standalone(1))
	n := w.Nodes[0]
	w.CreateCluster(eve.Base)
	settle(t, w)
	require.NoError(t, n.SetK3sVersion(sim.PatchedK3s))
	pass(t, w, time.Hour)
	require.Equal(t, eve.K3sVersion, n.Server().Build, "a cluster that works updates itself")

	w.Fleet.Defects[eve.K3sVersion] = k3s.Relapses
	n.KillK3s()
	w.Reach(n, k3sflow.FinishUpdate)
	settle(t, w)
	assert.Equal(t, sim.PatchedK3s, n.Server().Build)
}

func TestOverride_ItsTrialsWereSpentOnAReleaseThatCrashed(t *testing.T) {
	w := started(t, sim.Standalone(1))
	n := w.Nodes[0]
	w.Fleet.Defects[eve.K3sVersion] = k3s.Relapses
	n.KillK3s()
	require.NoError(t, n.SetOverride(sim.GoodOverride))
	pass(t, w, 2*time.Hour)
	require.Equal(t, 4, n.Entered(k3sflow.RevertOverride))

	require.NoError(t, n.SetK3sVersion(sim.PatchedK3s))
	w.Reach(n, k3sflow.KeepOverride)
	require.NoError(t, w.Err())
}

func TestCluster_ItsLastMemberLeavesAfterTheOthersWereRemoved(t *testing.T) {
	w := threeMembers(t)
	wish := w.Nodes[0].Wish
	for _, n := range w.Nodes[:2] {
		require.NoError(t, apiOf(w.Nodes[2]).Delete(kube.Ref(kube.Node, n.Name)))
		w.Await("the tombstone", func() bool { return n.Exists(k3s.EtcdDir + "/tombstone") })
		n.Shutdown()
	}
	w.Nodes[2].Want(nil)
	w.Reach(w.Nodes[2], "wipe-replicas")
	w.Nodes[2].Want(wish)
	w.Start()
	require.NoError(t, w.Err())
	assert.Equal(t, 1, entries(w.Nodes, k3sflow.ReturnToSnapshot), "a person has chosen a snapshot")
	for _, n := range w.Nodes {
		assert.Empty(t, n.Shortfall())
	}
}

func TestToken_AMemberThatMissedTheChangeLeavesAndReturns(t *testing.T) {
	w := threeMembers(t)
	n := w.Nodes[2]
	n.Shutdown()
	w.ChangeToken()
	pass(t, w, 2*time.Minute)
	wish := n.Wish
	n.Want(nil)
	w.PowerOn()
	w.Reach(n, "wipe-replicas")
	n.Want(wish)
	settle(t, w)
	assert.Same(t, w.Nodes[0].Server().Cluster, n.Server().Cluster)
}

func TestUpkeep_HistoriesThatOnceBrokeAnInvariant(t *testing.T) {
	for name, seed := range map[string]uint64{
		"a removed member has yet to settle on a new token":          64,
		"an alarm has ended while the member was down":               77,
		"the cluster has a token that the member lacks":              397,
		"the canary cannot write its verdict":                        424,
		"the token changes twice while a member catches up":          478,
		"a member loses power while another takes the Lease":         1250,
		"a member that was cut off tries a bad release with no turn": 1868,
		"the canary is removed before it can tell, and returns":      2522,
		"a member that is needed for quorum has missed a token":      3605,
		"a member loses power just after it has answered":            3730,
		"k3s is killed as it unpacks a release":                      599,
		"a node is blank, an hour after it was given a bad release":  386,
	} {
		assert.NoError(t, simulator().Play(sim.Run{Scenario: scenario(t, "upkeep-history-3"), Seed: seed}).Err(), name)
	}
}

func TestAgent_TriesAReleaseAgainOnceItsServersAreBack(t *testing.T) {
	require.NoError(t, simulator().Play(sim.Run{Scenario: scenario(t, "linux-update"), Faults: []sim.Fault{{Kind: sim.Alone, At: 23}}}).Err())
}

func TestLinuxLeave_WaitsForServersThatAreOff(t *testing.T) {
	require.NoError(t, simulator().Play(sim.Run{Scenario: scenario(t, "linux-leave"), Faults: []sim.Fault{{Kind: sim.Alone, At: 1}}}).Err())
}

func TestLinux_DamageThatOnceWedgedANode(t *testing.T) {
	for name, text := range map[string]string{
		"linux-override": "halved@7:/var/lib/rancher/nodefsm/override.trial.yaml",
		"linux-repair":   "unreadable@4:/var/lib/noderunner/state.json",
		"linux-leave":    "halved@1:/var/lib/rancher/k3s/server/db/etcd/member/snap/db",
	} {
		fault, err := sim.ParseFault(text)
		require.NoError(t, err)
		assert.NoError(t, simulator().Play(sim.Run{Scenario: scenario(t, name), Faults: []sim.Fault{fault}}).Err(), name)
	}
}

func TestRecover_HistoriesThatOnceBrokeAnInvariant(t *testing.T) {
	for name, seed := range map[string]uint64{
		"the founder has left, and cannot know where the chosen member is": 41,
		"a member has moved just before":                                   423,
		"an earlier etcd is still half set aside":                          1056,
		"a release was tried during an alarm":                              3549,
	} {
		assert.NoError(t, simulator().Play(sim.Run{Scenario: scenario(t, "mending-history-3"), Seed: seed}).Err(), name)
	}
}

func TestRecover_RestartsTheWatchersOfAMemberThatHadGivenUpItsEtcdBefore(t *testing.T) {
	w := threeMembers(t)
	mending, chosen := w.Nodes[0], w.Nodes[1]
	snapshot := chosen.Entry("backup")
	for i := range 300 { // more revisions than the recovery makes
		apiOf(chosen).Create(kube.Ref(kube.ConfigMap, fmt.Sprint("default/later-", i)), actions.Ref{}, nil)
	}
	mending.CorruptEtcd()
	w.Reach(mending, k3sflow.EndCure)
	w.Nodes[2].Retire(actionstest.LoseAll())
	require.True(t, chosen.Recover(snapshot))
	settle(t, w)
	assert.Empty(t, mending.Server().DeafPods())
}

func TestRecover_AChosenMemberIsFoundAtAnAddressThatOnlyEtcdKnows(t *testing.T) {
	w := threeMembers(t)
	chosen, moved := w.Nodes[1], netip.MustParsePrefix("198.51.100.10/28")
	loseDatastore(t, chosen)
	chosen.Readdress(moved)
	chosen.PowerOn()
	w.Await("its new member", func() bool {
		return chosen.Exists(k3s.EtcdLog) && slices.ContainsFunc(w.Etcd().Members, func(m k3s.Member) bool { return m.Address == moved.Addr() && !m.Learner })
	})
	w.Nodes[0].SpoilEtcd(k3s.EtcdLog, "")
	w.Nodes[2].Side = 1
	require.True(t, chosen.Recover(""))
	w.Nodes[2].Side = 0
	pass(t, w, 2*time.Minute) // less than a search of the prefix would take to begin
	assert.Equal(t, 1, w.Nodes[2].Entered(k3sflow.SetEtcdAside))
	settle(t, w)
	assert.Len(t, w.Etcd().Members, 3)
}

func TestRecover_AChosenMemberIsFoundAtAnAddressThatNobodyKnows(t *testing.T) {
	for name, harm := range map[string]func(*sim.Node){
		"by a member that has no quorum":  func(*sim.Node) {},
		"by a member whose etcd is noise": func(n *sim.Node) { n.SpoilEtcd(k3s.EtcdBackend, "noise") },
	} {
		t.Run(name, func(t *testing.T) {
			w := threeMembers(t)
			late, chosen := w.Nodes[1], w.Nodes[2]
			w.Nodes[0].Retire(actionstest.LoseAll())
			harm(late)
			back := late.KeepOff(actionstest.LoseAll())
			require.True(t, chosen.Recover(""))
			pass(t, w, 5*time.Minute)
			chosen.Readdress(netip.MustParsePrefix("198.51.100.14/28"))
			pass(t, w, 5*time.Minute)
			back()
			pass(t, w, 10*time.Minute)
			assert.Len(t, w.Etcd().Members, 2, says(late))
			settle(t, w)
		})
	}
}

func TestTurn_TheNextIsOverBeforeTheEndOfTheLastIsSeen(t *testing.T) {
	require.NoError(t, simulator().Play(sim.Run{Scenario: scenario(t, "rolling-update"), Faults: []sim.Fault{{Kind: sim.Blink, At: 9}}}).Err())
}
