package sim_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
)

func TestCut_EmptiesAComponentsOwnCredentials(t *testing.T) {
	for _, file := range []string{"cred/controller.kubeconfig", "tls/kube-scheduler/kube-scheduler.key"} {
		t.Run(file, func(t *testing.T) {
			w := world(t, sim.Standalone(1))
			n := w.Nodes[0]
			identity := n.Offline().Text(caKey)
			require.NotEmpty(t, n.Offline().Text(k3s.ServerDir+"/"+file))
			require.NoError(t, n.Offline().Write(k3s.ServerDir+"/"+file, "", 0o600))
			settle(t, w)
			assert.Equal(t, identity, n.Text(caKey))
		})
	}
}

func TestMember_LosesItsKeysWhileNoOtherServerAnswers(t *testing.T) {
	w := world(t, sim.Cluster(3))
	n := w.Nodes[1]
	identity := n.Offline().Text(caKey)
	require.NoError(t, n.Offline().RemoveAll(k3s.TLSDir))
	n.PowerOn()
	pass(t, w, 2*time.Minute)
	require.Equal(t, identity, n.Text(caKey))
	settle(t, w)
}

func TestFound_CutBeforeALaterK3sHasSavedItsKeys(t *testing.T) {
	sweepSteps(t, sim.Scenario{
		Name: "found-on-a-later-patch", From: sim.Standalone(1),
		Prepare: func(w *sim.World) {
			w.Start()
			require.NoError(t, w.Nodes[0].SetK3sVersion("v1.34.3+k3s3"))
			w.Reach(w.Nodes[0], "finish-update")
			w.Settle()
		},
		Play: func(w *sim.World) { w.CreateCluster(eve.Replicated) },
	}, "renames state.db")
}

// upgradeThrough takes nodes through some releases, one after the other.
func upgradeThrough(t *testing.T, w *sim.World, nodes []*sim.Node, versions ...string) {
	t.Helper()
	for _, version := range versions {
		for _, n := range nodes {
			require.NoError(t, n.SetK3sVersion(version))
			w.Reach(n, "finish-update")
			w.Reach(n, "running")
			pass(t, w, time.Minute)
		}
	}
}

func TestJoin_ReleaseIsOlderThanTheClusters(t *testing.T) {
	w := started(t, sim.Standalone(2))
	n := w.Nodes[1]
	upgradeThrough(t, w, w.Nodes[:1], sim.NextK3s)
	w.CreateCluster(eve.Base)
	requireHeldBack(t, w, n, eve.K3sVersion, sim.NextK3s, "set k3s.version to a release of v1.35")

	require.NoError(t, n.SetK3sVersion(sim.NextK3s))
	settle(t, w)
	assert.Equal(t, sim.NextK3s, n.Server().Build)
}

func TestJoin_ReleaseIsNewerThanTheClusters(t *testing.T) {
	w := started(t, sim.Standalone(2))
	n := w.Nodes[1]
	upgradeThrough(t, w, w.Nodes[1:], sim.NextK3s, "v1.36.0+k3s1")
	w.CreateCluster(eve.Replicated)
	requireHeldBack(t, w, n, "update the cluster to a release of v1.35")

	require.NoError(t, w.Nodes[0].SetK3sVersion(sim.NextK3s))
	settle(t, w) // one minor version ahead, as in any rolling update
}

func TestJoin_MemberLosesVarLibAfterTheClusterWasUpdated(t *testing.T) {
	for _, versions := range [][]string{{sim.NextK3s}, {sim.NextK3s, "v1.36.0+k3s1"}} {
		t.Run(strings.Join(versions, " "), func(t *testing.T) {
			w := threeMembers(t)
			upgradeThrough(t, w, w.Nodes, versions...)
			n := w.Nodes[2]
			n.Shutdown()
			require.NoError(t, n.Offline().RemoveAll("/persist/vault/kube"))
			n.PowerOn()
			w.Reach(n, "drop-identity")
			w.Await("k3s to start", func() bool { return n.Server() != nil })
			require.NoError(t, w.Err())
			assert.Equal(t, versions[len(versions)-1], n.Server().Build)
			settle(t, w)
		})
	}
}

func TestJoin_MemberReturnsAfterTheClusterHasMovedOnWithoutIt(t *testing.T) {
	for name, loses := range map[string]bool{"removed": false, "without its datastore": true} {
		t.Run(name, func(t *testing.T) {
			w := threeMembers(t)
			n := w.Nodes[2]
			if n.Shutdown(); loses {
				require.NoError(t, n.Offline().RemoveAll(k3s.ServerDir+"/db"))
			}
			require.NoError(t, w.Nodes[0].Server().Datastore.Delete(kube.Ref(kube.Node, n.Name)))
			const latest = "v1.36.0+k3s1"
			upgradeThrough(t, w, w.Nodes[:2], sim.NextK3s, latest)
			n.PowerOn()
			require.NoError(t, n.SetK3sVersion(latest))
			settle(t, w)
			assert.Equal(t, latest, n.Server().Build)
		})
	}
}

func TestJoin_OverrideOfAMemberThatHasLostItsDatastoreIsCorrected(t *testing.T) {
	w := threeMembers(t)
	n := w.Nodes[2]
	require.NoError(t, n.Publish(k3sOverride, "cluster-domain: mine.local\n"))
	w.Reach(n, "keep-override")
	w.Reach(n, "running")
	loseDatastore(t, n)
	n.PowerOn()
	pass(t, w, 5*time.Minute)
	require.Contains(t, n.Report().WaitingFor, "mine.local here")
	require.NoError(t, n.Remove(k3sOverride))
	settle(t, w)
}
