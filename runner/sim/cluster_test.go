package sim_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
)

// settle fails the test unless every node comes to work as the controller wants.
func settle(t *testing.T, w *sim.World) {
	t.Helper()
	w.Start()
	require.NoError(t, w.Err())
}

// pass fails the test if an invariant breaks while time passes.
func pass(t *testing.T, w *sim.World, d time.Duration) {
	t.Helper()
	w.Pass(d)
	require.NoError(t, w.Err())
}

// started returns a world that has settled.
func started(t *testing.T, from sim.Origin) *sim.World {
	t.Helper()
	w := world(t, from)
	settle(t, w)
	return w
}

// sweepSteps sweeps the side effects of a scenario whose names hold one of the texts:
// without the soak tag, the first few for each text.
func sweepSteps(t *testing.T, s sim.Scenario, texts ...string) {
	t.Helper()
	seen := map[string]int{}
	requireClean(t, simulator().Sweep(s, sim.Effort{Exhaustive: true, Only: func(p sim.Point) bool {
		for _, text := range texts {
			if strings.Contains(p.What, text) {
				seen[text]++
				return soaking || seen[text] <= sampledPoints
			}
		}
		return false
	}}))
	assert.Len(t, seen, len(texts))
}

func TestJoin_DropsAllThatDerivesFromTheOldCA(t *testing.T) {
	w := started(t, sim.Standalone(2))
	founder, joiner := w.Nodes[0], w.Nodes[1]
	derived := []string{k3s.Kubeconfig, eve.KubeconfigCopy, k3s.TLSDir + "/dynamic-cert.json", k3s.DataDir + "/user.yaml", "/run/.kube/k3s/user.yaml"}
	for _, name := range derived {
		require.True(t, joiner.Exists(name), name)
	}
	boots := joiner.Boots
	w.CreateCluster(eve.Replicated)
	w.Reach(joiner, "join")
	for _, name := range derived {
		assert.False(t, joiner.Exists(name), name)
	}
	settle(t, w)
	assert.Equal(t, founder.Text(caKey), joiner.Text(caKey))
	assert.Equal(t, boots, joiner.Boots)
}

func TestFound_CutAtEachStepOfTheTokenRotation(t *testing.T) {
	found := scenario(t, "found")
	play := found.Play
	found.Play = func(w *sim.World) {
		play(w)
		w.Settle()
		w.Nodes[0].Cut(actionstest.LoseAll()) // the next start must work too
	}
	sweepSteps(t, found, "rotation 1/4", "rotation 2/4", "rotation 3/4", "rotation 4/4")
}

func TestFound_UnusableTokenIsRefusedBeforeAnythingChanges(t *testing.T) {
	const token = "abcdef.0123456789abcdef"
	w := started(t, sim.Standalone(1))
	n := w.Nodes[0]
	server, before := n.Server(), n.Text(k3s.TokenFile)
	w.CreateCluster(eve.Replicated, func(c *eve.Cluster) { c.Token = token })
	pass(t, w, 10*time.Minute)
	assert.EqualValues(t, "running", n.State())
	assert.Same(t, server, n.Server())
	assert.Equal(t, before, n.Text(k3s.TokenFile))
	assert.Contains(t, says(n), "would not accept the cluster token")
	assert.NotContains(t, says(n), token)
}

func TestFound_WaitsWhileEVEMayRollBack(t *testing.T) {
	const topic = "/run/nodeagent/NodeAgentStatus/nodeagent.json"
	w := started(t, sim.Standalone(1))
	n := w.Nodes[0]
	require.NoError(t, n.Publish(topic, `{"Name":"nodeagent","UpdateInprogress":true}`))
	w.CreateCluster(eve.Replicated)
	pass(t, w, 10*time.Minute)
	assert.Zero(t, n.Entered("accept-wish"))
	assert.Contains(t, n.Report().WishWaitsFor, "EVE to finish testing its new image")

	require.NoError(t, n.Publish(topic, `{"Name":"nodeagent","UpdateInprogress":false}`))
	settle(t, w)
	assert.Equal(t, 1, n.Entered("found-etcd"))
}

func TestFound_CutInTheMoveFromSQLiteToEtcd(t *testing.T) {
	sweepSteps(t, scenario(t, "found"), "etcd starts", "migrates half", "migrates the rest", "renames state.db")
}

func TestJoin_ALeftoverSQLiteIsNoUnfinishedMove(t *testing.T) {
	w := world(t, sim.Cluster(2))
	joiner := w.Nodes[1]
	require.True(t, joiner.Offline().Exists(k3s.SQLiteFile))
	_, member := w.Fleet.ClusterOnDisk(joiner.Offline())
	settle(t, w)
	_, after := w.Fleet.ClusterOnDisk(joiner.Files)
	assert.Equal(t, member, after)
	assert.Len(t, w.Fleet.Clusters, 1)
}

// refusingEtcd is an etcd whose keys cannot be deleted.
type refusingEtcd struct{ actions.Etcd }

func (refusingEtcd) Delete(context.Context, string) error { return context.DeadlineExceeded }

func TestFound_OnlyTheStaleLeaseGoesEvenAfterAReboot(t *testing.T) {
	w := world(t, sim.Standalone(2))
	w.Tamper = func(_ *sim.Node, a *sim.Assembly) { a.Host.Etcd = refusingEtcd{a.Host.Etcd} }
	settle(t, w)
	founder := w.Nodes[0]
	w.CreateCluster(eve.Replicated)
	pass(t, w, 3*time.Minute)
	require.Contains(t, founder.Server().Datastore.Keys(k3s.MasterLeases), k3s.MasterLeases+"192.0.2.11")
	assert.True(t, founder.Server().Datastore.Find(kube.Node, "node2").Condition("Ready"), "other work goes on")

	w.Tamper = nil
	founder.Shutdown()
	settle(t, w)
	assert.Equal(t, []string{k3s.MasterLeases + "198.51.100.1", k3s.MasterLeases + "198.51.100.2"}, founder.Server().Datastore.Keys(k3s.MasterLeases))
}

func TestNodePassword_OutlastsAReboot(t *testing.T) {
	w := world(t, sim.Cluster(2))
	n := w.Nodes[1]
	require.NoError(t, n.Offline().Remove("/var/lib/k3s-node-password"))
	var deleted, passwords []string
	for _, effect := range w.Effects(func() {
		for range 3 {
			settle(t, w)
			passwords = append(passwords, n.Text(k3s.NodePassword))
			n.Cut(actionstest.LoseAll())
		}
	}) {
		if secret, ok := strings.CutPrefix(effect.What, "delete Secret "); ok {
			deleted = append(deleted, secret)
		}
	}
	assert.Equal(t, []string{"kube-system/node2.node-password.k3s"}, deleted)
	assert.Equal(t, passwords[:2], passwords[1:])
}

func TestWish_OnlyAZeroUUIDMeansNoCluster(t *testing.T) {
	for _, later := range []bool{false, true} {
		t.Run(fmt.Sprint("later=", later), func(t *testing.T) {
			w := started(t, sim.Origin{Nodes: 1, Stage: sim.Clustered, Later: later})
			n := w.Nodes[0]
			config := n.Text(n.ConfigFile())
			require.NoError(t, n.Remove(eve.StatusFile))
			for _, unknown := range []string{"", config[:len(config)/2], "{}", config} {
				require.NoError(t, n.Publish(n.ConfigFile(), unknown))
				pass(t, w, time.Minute)
			}
			if later {
				require.NoError(t, n.Remove(n.ConfigFile()))
				pass(t, w, time.Minute)
			}
			require.Zero(t, n.Entered("record-leave"))

			zero := strings.Replace(strings.Replace(config, n.Wish.ID, "00000000-0000-0000-0000-000000000000", 1), `"Valid":true`, `"Valid":false`, 1)
			w.DeleteCluster()
			w.Await("pillar to hear of it", func() bool { return n.Config == nil })
			require.NoError(t, n.Publish(n.ConfigFile(), zero))
			settle(t, w)
			assert.Equal(t, 1, n.Entered("restore"))
		})
	}
}

func TestJoin_AnotherClusterAnswersAtTheJoinAddress(t *testing.T) {
	w := started(t, sim.Standalone(2))
	other, n := w.Nodes[0], w.Nodes[1]
	other.Want(w.Controller.NewCluster(eve.Base, other.Device))
	settle(t, w)
	server, identity, boots := n.Server(), n.Text(caKey), n.Boots

	n.Want(w.Controller.NewCluster(eve.Base, other.Device))
	pass(t, w, 20*time.Minute)
	assert.Contains(t, n.Report().WaitingFor, n.Wish.ID)
	assert.Contains(t, n.Report().WaitingFor, other.Wish.ID)
	assert.Same(t, server, n.Server(), "its workloads run on")

	n.Want(nil)
	settle(t, w)
	assert.Equal(t, identity, n.Text(caKey))
	assert.Equal(t, boots, n.Boots)
}

func TestCluster_IsWaitingAtFirstBootAndIsLeftAndFormedAgain(t *testing.T) {
	w := world(t, sim.Blank(2))
	for range 2 {
		w.CreateCluster(eve.Replicated)
		settle(t, w) // I3 holds only if the snapshot came first
		w.DeleteCluster()
		settle(t, w)
	}
	for _, n := range w.Nodes {
		assert.Equal(t, 1, n.Entered("snapshot"))
		assert.Equal(t, 2, n.Entered("restore"))
	}
}

func TestLeave_RestoreLeavesNothingOfTheClusterAndKeepsTimes(t *testing.T) {
	for name, author := range map[string]sim.Author{"whole": sim.LaterScript, "slim": sim.GoDaemon} {
		t.Run(name, func(t *testing.T) {
			w := world(t, sim.Cluster(1))
			n := w.Nodes[0]
			disk := n.Disown(author)
			for _, leftover := range []string{"-wal", "-shm"} {
				require.NoError(t, disk.Publish(k3s.SQLiteFile+leftover, "revision 1\nrevision 2\n"))
			}
			saved, err := disk.Stat(sim.SnapshotDir + strings.TrimPrefix(caKey, "/var/lib"))
			require.NoError(t, err)
			settle(t, w)
			w.DeleteCluster()
			settle(t, w)
			restored, err := n.Stat(caKey)
			require.NoError(t, err)
			assert.Equal(t, saved.ModTime(), restored.ModTime())
			assert.NotContains(t, n.Text(k3s.SQLiteFile+"-shm"), "revision 2\n")
			assert.NotContains(t, n.Text("/persist/kubelog/k3s.log"), "malformed")
		})
	}
}

func TestJoin_WipedMemberComesBackUnderItsName(t *testing.T) {
	for name, c := range map[string]struct {
		node  int
		wiped string
	}{
		"joiner without its datastore":  {2, k3s.ServerDir + "/db"},
		"founder without its datastore": {0, k3s.ServerDir + "/db"},
		"founder without /var/lib":      {0, "/persist/vault/kube"},
	} {
		t.Run(name, func(t *testing.T) {
			w := started(t, sim.Cluster(3))
			pass(t, w, time.Minute)
			n := w.Nodes[c.node]
			n.Shutdown()
			require.NoError(t, n.Offline().RemoveAll(c.wiped))
			n.PowerOn()
			boots := n.Boots
			settle(t, w)
			assert.Equal(t, boots, n.Boots)
			assert.Len(t, w.Fleet.Clusters, 1)
		})
	}
}

func TestBaseMode_KubeVirtIsRemovedWithoutItsOperator(t *testing.T) {
	w := started(t, sim.Standalone(1))
	n := w.Nodes[0]
	api := n.Server().Datastore
	require.NotEmpty(t, api.Of(kube.APIService))
	_, err := n.Runner().Answer(node.AskPause) // or it would put KubeVirt back
	require.NoError(t, err)
	require.NoError(t, api.Delete(kube.Ref(kube.Namespace, "kubevirt")))
	pass(t, w, 5*time.Minute)
	require.True(t, api.Find(kube.Namespace, "kubevirt").Deleting())
	var stuck struct{ Metadata struct{ Finalizers []string } }
	require.NoError(t, json.Unmarshal(api.Find(kube.KubeVirt, "kubevirt/kubevirt").JSON(), &stuck))
	require.NotEmpty(t, stuck.Metadata.Finalizers)

	began := w.Site.Elapsed()
	w.CreateCluster(eve.Base)
	pass(t, w, time.Minute)
	_, err = n.Runner().Answer(node.AskResume)
	require.NoError(t, err)
	pass(t, w, 4*time.Minute)
	assert.Contains(t, n.Report().WaitingFor, "Namespace longhorn-system to go", "no namespace goes while discovery fails")
	settle(t, w) // which in base mode needs the namespace gone
	assert.Empty(t, n.Server().Datastore.Of(kube.APIService))
	assert.Less(t, w.Site.Elapsed()-began, 15*time.Minute)
}
