package sim_test

import (
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

func keptIn(entry, name string) string { return path.Join(sim.AsideDir, entry, "files", name) }

// loseTopics takes away both cluster topics behind pillar's back, until the node has rebooted.
func loseTopics(w *sim.World, n *sim.Node) {
	boots := n.Boots
	end := n.Vanish(eve.ClusterTopics)
	w.Await("the reboot", func() bool { return n.Boots > boots })
	end()
}

// leaveAlone makes one member leave while its peers are off, so that none hears of it.
func leaveAlone(w *sim.World, n *sim.Node) (cluster *eve.Cluster) {
	for _, peer := range w.Nodes {
		if peer != n {
			peer.Shutdown()
		}
	}
	cluster = n.Wish
	n.Want(nil)
	w.Reach(n, "wipe-replicas")
	w.Reach(n, "running")
	return cluster
}

func TestLeave_AMemberWhoseClusterIsBackAfterTheRebootCarriesOn(t *testing.T) {
	for name, node := range map[string]int{"founder": 0, "joiner": 2} {
		t.Run(name, func(t *testing.T) {
			w := started(t, sim.Cluster(3))
			n := w.Nodes[node]
			require.NoError(t, n.Publish(sim.UsersReplica, "the user's"))
			_, member := w.Fleet.ClusterOnDisk(n.Files)
			loseTopics(w, n)
			settle(t, w)
			_, after := w.Fleet.ClusterOnDisk(n.Files)
			assert.Equal(t, member, after)
			assert.Equal(t, "the user's", n.Text(sim.UsersReplica))
			assert.Empty(t, n.Entry("leave"))
			assert.Len(t, w.Fleet.Clusters, 1)
		})
	}
}

func TestLeave_AnUnknownWishAfterTheRebootGivesUpNothing(t *testing.T) {
	w := started(t, sim.Cluster(2))
	n := w.Nodes[1]
	loseTopics(w, n)
	n.TokenEncrypted = true
	pass(t, w, time.Hour)
	assert.EqualValues(t, "confirm-leave", n.State())
	assert.Contains(t, n.Report().WaitingFor, "token")
	n.TokenEncrypted = false
	n.Follow()
	settle(t, w)
	assert.Zero(t, n.Entered("restore"))
}

func TestLeave_SetsVarLibAndTheReplicasAsideForAWeek(t *testing.T) {
	for name, zfs := range map[string]bool{"ext4": false, "ZFS": true} {
		t.Run(name, func(t *testing.T) {
			w := started(t, sim.Origin{Nodes: 1, Stage: sim.Clustered, ZFS: zfs})
			n := w.Nodes[0]
			require.NoError(t, n.Publish(sim.UsersReplica, "the user's"))
			w.DeleteCluster()
			settle(t, w)
			entry := n.Entry("leave")
			assert.False(t, n.Exists(sim.UsersReplica))
			assert.Equal(t, "the user's", n.Text(keptIn(entry, sim.UsersReplica)))
			assert.True(t, n.Exists(keptIn(entry, k3s.EtcdDir+"/member/wal")))

			pass(t, w, 2*time.Hour)
			n.SetNow(n.Now().Add(7 * 24 * time.Hour))
			pass(t, w, 2*time.Minute)
			for range 2 { // it was made just after a boot, so a week without power is believed only the second time
				assert.Equal(t, entry, n.Entry("leave"))
				n.Cut(actionstest.LoseAll())
				n.SetNow(n.Now().Add(7 * 24 * time.Hour))
				pass(t, w, 65*time.Minute)
			}
			assert.Empty(t, n.Entry("leave"))
		})
	}
}

func TestLeave_AFounderDoesNotFoundAgainBesidePeersThatAreOff(t *testing.T) {
	for name, forget := range map[string]func(*sim.World, *sim.Node){
		"as it is": func(*sim.World, *sim.Node) {},
		"without its record": func(_ *sim.World, n *sim.Node) {
			n.Shutdown()
			machine.Must(files.Remove(n.Offline(), sim.StoreDir))
			n.PowerOn()
		},
		"after a wish for another cluster": func(w *sim.World, n *sim.Node) {
			n.Want(w.Controller.NewCluster(eve.Replicated, w.Nodes[1].Device))
			w.Reach(n, "await-peer")
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := started(t, sim.Cluster(3))
			n := w.Nodes[0]
			cluster := leaveAlone(w, n)
			forget(w, n)
			n.Want(cluster)
			pass(t, w, 20*time.Minute)
			assert.Contains(t, n.Report().WaitingFor, "former peer 198.51.100.2")

			w.Nodes[1].PowerOn() // without quorum, its zedkube denies being a member
			pass(t, w, 20*time.Minute)
			assert.EqualValues(t, "accept-wish", n.State())
			settle(t, w)
			assert.Len(t, w.Fleet.Clusters, 1)
		})
	}
}

func TestLeave_AFounderKnowsAPeerThatHasOnlyJustJoined(t *testing.T) {
	w := started(t, sim.Standalone(2))
	n := w.Nodes[0]
	w.CreateCluster(eve.Replicated)
	w.Reach(w.Nodes[1], "rewire")
	n.Want(leaveAlone(w, n))
	pass(t, w, 20*time.Minute)
	assert.Len(t, w.Fleet.Clusters, 1)
}

func TestJoin_ThatTheFounderLeftUnfinishedStartsAgainInItsNextCluster(t *testing.T) {
	w := started(t, sim.Standalone(2))
	founder, joiner := w.Nodes[0], w.Nodes[1]
	w.CreateCluster(eve.Replicated)
	w.Await("a second voter", func() bool {
		return len(w.Fleet.Clusters) == 1 && len(w.Fleet.Clusters[0].Members) == 2 && !w.Fleet.Clusters[0].Members[1].Learner
	})
	joiner.Shutdown()
	cluster := founder.Wish
	founder.Want(nil)
	w.Reach(founder, "wipe-replicas")
	founder.Want(cluster)
	w.Reach(founder, "rewire")
	joiner.PowerOn()
	settle(t, w)
	assert.Same(t, founder.Server().Cluster, joiner.Server().Cluster)
}

func TestLeave_TheSameClusterIsFoundedAgainOnceEveryPeerHasLeft(t *testing.T) {
	w := started(t, sim.Cluster(3))
	cluster := w.Nodes[0].Wish
	w.DeleteCluster()
	settle(t, w)
	for _, n := range w.Nodes {
		n.Want(cluster)
	}
	settle(t, w)
	assert.Len(t, w.Fleet.Clusters, 2)
}

func TestSnapshot_ADamagedOneIsNotRestored(t *testing.T) {
	for name, damage := range map[string]func(machine.Files, string) error{
		"noise in the datastore": func(disk machine.Files, dir string) error {
			return disk.Publish(dir+"/rancher/k3s/server/db/state.db", "noise")
		},
		"a changed program": func(disk machine.Files, dir string) error { return disk.Append(dir+"/k3s/bin/k3s", "x") },
		"a missing key": func(disk machine.Files, dir string) error {
			return disk.Remove(dir + "/rancher/k3s/server/tls/client-ca.key")
		},
		"a stray log": func(disk machine.Files, dir string) error {
			return disk.Publish(dir+"/rancher/k3s/server/db/state.db-shm", "x")
		},
		"noise in the seal": func(disk machine.Files, dir string) error { return disk.Publish(dir+"/nodefsm/seal.json", "noise") },
	} {
		t.Run(name, func(t *testing.T) {
			w := started(t, sim.Cluster(1))
			n := w.Nodes[0]
			n.ExpectNoSnapshot()
			require.NoError(t, damage(n.Files, sim.SnapshotDir))
			w.DeleteCluster()
			settle(t, w)
			assert.Equal(t, 1, n.Entered("k3s-install"))
			assert.NotContains(t, n.Text("/persist/kubelog/k3s.log"), "malformed")
			assert.Contains(t, n.Text(path.Join(sim.AsideDir, n.Entry("snapshot"), "entry.json")), "damaged")
		})
	}
}

func TestSnapshot_OneThatWasDamagedBeforeItWasSealedGivesWayToAFirstBoot(t *testing.T) {
	w := world(t, sim.Cluster(1))
	n := w.Nodes[0]
	n.ExpectNoSnapshot()
	require.NoError(t, n.Disown(sim.LaterScript).Publish(sim.SnapshotDir+"/rancher/k3s/server/db/state.db", "noise"))
	settle(t, w)
	w.DeleteCluster()
	settle(t, w)
	assert.Equal(t, 1, n.Entered("reject-snapshot"))
}

func TestSnapshot_OneThatIsTooOldForTheWantedReleaseIsNotUsed(t *testing.T) {
	const later = "v1.36.0+k3s1"
	w := started(t, sim.Cluster(1))
	n := w.Nodes[0]
	for _, version := range []string{sim.NextK3s, later} {
		require.NoError(t, n.SetK3sVersion(version))
		w.Reach(n, "finish-update")
		settle(t, w)
	}
	n.ExpectNoSnapshot()
	w.DeleteCluster()
	settle(t, w)
	assert.Equal(t, 1, n.Entered("k3s-install"))
	assert.Contains(t, n.Text("/var/lib/k3s/bin/k3s"), later)
}

func TestSnapshot_OneOutsideTheVaultIsMovedThereWhateverIsCut(t *testing.T) {
	moving := adopting("standalone, older snapshot")
	moving.Play = func(w *sim.World) {
		w.Start() // each cut checks that a whole snapshot is on disk
		n := w.Nodes[0]
		w.Await("no snapshot outside the vault", func() bool {
			return n.On() && !slices.ContainsFunc(n.Names("/persist"), func(name string) bool { return strings.HasPrefix(name, "kube-save") })
		})
	}
	sweepSteps(t, moving, "rename /persist/vault/kube-save-var-lib", "rename /persist/kube-save-var-lib", "kube-save-var-lib.tmp/k3s/bin", "moved/k3s/bin")
}

// The sweeps of the scenarios cover ext4.
func TestRestore_BringsBackObjectsAndReplicasWhateverIsCut(t *testing.T) {
	s := scenario(t, "restore-leave")
	s.From.ZFS, s.From.Later = true, true
	requireClean(t, simulator().Sweep(s, sim.Effort{
		Stride: 1 + simulator().Report(sim.Run{Scenario: s}).Points/(2*sampledPoints),
		Only:   func(sim.Point) bool { return true },
	}))
}

func TestRestore_WhatTheWishWouldUndoIsNotBegun(t *testing.T) {
	w := started(t, sim.Cluster(2))
	n := w.Nodes[1]
	require.NoError(t, n.Write("/run/nodefsm/restore", n.Entry("join"), 0o600))
	pass(t, w, time.Minute)
	w.DeleteCluster()
	settle(t, w)
	require.NoError(t, n.Write("/run/nodefsm/restore", n.Entry("leave"), 0o600))
	pass(t, w, time.Minute)
	assert.Zero(t, n.Entered("restore-reboot"))
}
