package sim_test

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

func backedUp(t *testing.T) (*sim.World, *sim.Node) {
	t.Helper()
	w := started(t, sim.Standalone(1))
	w.Nodes[0].WriteAroundBackups()
	return w, w.Nodes[0]
}

func TestDatastore_ARuinedOneGivesWayToTheNewestBackup(t *testing.T) {
	for name, harm := range map[string]func(machine.Files) error{
		"zeroes at its start": func(d machine.Files) error { return d.Publish(k3s.SQLiteFile, strings.Repeat("\x00", 4096)) },
		"empty":               func(d machine.Files) error { return d.Publish(k3s.SQLiteFile, "") },
		"missing":             func(d machine.Files) error { return d.RemoveAll(k3s.ServerDir + "/db") },
		"with all its keys":   func(d machine.Files) error { return d.RemoveAll(k3s.ServerDir) },
	} {
		t.Run(name, func(t *testing.T) {
			w, n := backedUp(t)
			n.Shutdown()
			require.NoError(t, harm(n.Offline()))
			n.InheritMarkers()
			n.ExpectLoss()
			settle(t, w)
			assert.Equal(t, sim.BetweenBackups, n.LastKept())
			assert.Equal(t, 1, n.Entered(k3sflow.EndCure))
			assert.Regexp(t, `Writes from \S+ to \S+ are lost`, degraded(n))
		})
	}
}

func TestDatastore_ThatVanishesUnderK3sIsNoticed(t *testing.T) {
	w, n := backedUp(t)
	n.ExpectLoss()
	require.NoError(t, n.Remove(k3s.SQLiteFile))
	pass(t, w, 3*time.Minute)
	settle(t, w)
	assert.Positive(t, n.Entered(k3sflow.ConfirmDamage))
	assert.Contains(t, []string{sim.BetweenBackups, sim.InTheLog}, n.LastKept(), "k3s may write it again as it stops")
}

func TestDatastore_ThatCannotBeReadIsNamedAndLeftAlone(t *testing.T) {
	w, n := backedUp(t)
	n.Shutdown()
	require.NoError(t, n.Offline().Spoil(k3s.SQLiteFile, syscall.EIO))
	n.PowerOn()
	pass(t, w, 30*time.Minute)
	assertNoCure(t, n)
	assert.Contains(t, says(n), k3s.SQLiteFile+": input/output error")
}

func TestDatastore_AFalseAlarmStartsNoCure(t *testing.T) {
	for name, alarm := range map[string]func(*sim.World, *sim.Node) (end func()){
		"EIO": func(_ *sim.World, n *sim.Node) func() {
			n.FailDisks(syscall.EIO)
			return func() { n.FailDisks(nil) }
		},
		"a slow disk": func(w *sim.World, _ *sim.Node) func() {
			w.Fleet.SlowDisk = 15 * time.Minute
			return func() { w.Fleet.SlowDisk = 0 }
		},
		"a slow start": func(w *sim.World, _ *sim.Node) func() {
			w.Fleet.SlowStart = 15 * time.Minute
			return func() { w.Fleet.SlowStart = 0 }
		},
	} {
		t.Run(name, func(t *testing.T) {
			w, n := backedUp(t)
			require.NoError(t, n.Append("/persist/kubelog/k3s.log", `level=error msg="database disk image is malformed"`+"\n"))
			end := alarm(w, n)
			n.KillK3s()
			pass(t, w, 20*time.Minute)
			end()
			settle(t, w)
			assertNoCure(t, n)
			assert.Equal(t, sim.InTheLog, n.LastKept())
		})
	}
}

func TestBackups_ComeEverySixHoursAndStayFew(t *testing.T) {
	w := started(t, sim.Standalone(1))
	n := w.Nodes[0]
	pass(t, w, time.Minute)
	first := n.Entry("backup")
	require.NotEmpty(t, first)
	pass(t, w, 5*time.Hour+50*time.Minute)
	assert.Equal(t, first, n.Entry("backup"))
	pass(t, w, 15*time.Minute)
	assert.NotEqual(t, first, n.Entry("backup"))
	pass(t, w, 48*time.Hour)
	assert.InDelta(t, 5, len(n.Backups()), 1)
}

func TestBackups_ComeBeforeAChange(t *testing.T) {
	for name, change := range map[string]func(*sim.Node) error{
		"an update of k3s":                func(n *sim.Node) error { return n.SetK3sVersion(sim.PatchedK3s) },
		"a change of k3s's configuration": func(n *sim.Node) error { return n.SetOverride(sim.GoodOverride) },
	} {
		w, n := backedUp(t)
		require.NoError(t, change(n))
		pass(t, w, 10*time.Minute)
		assert.Contains(t, n.Text(sim.AsideDir+"/"+n.Entry("backup")+"/entry.json"), "before "+name)
	}
}

// loneMember has an object from before its newest backup, and one from after.
func loneMember(t *testing.T) (*sim.World, *sim.Node) {
	t.Helper()
	w := started(t, sim.Cluster(1))
	n := w.Nodes[0]
	pass(t, w, time.Minute)
	n.Server().Datastore.Create(kube.Ref(kube.ConfigMap, sim.BeforeBackups), actions.Ref{}, nil)
	n.AskBackup()
	pass(t, w, time.Minute)
	n.Server().Datastore.Create(kube.Ref(kube.ConfigMap, sim.AfterBackups), actions.Ref{}, nil)
	return w, n
}

func TestLoneMember_GoesBackToItsNewestSnapshotThatChecksOut(t *testing.T) {
	w, n := loneMember(t)
	n.AskBackup()
	require.NoError(t, n.Publish(sim.AsideDir+"/"+n.Entry("backup")+"/files"+actions.SnapshotFile, "rot"))
	n.SpoilEtcd(k3s.EtcdBackend, "noise")
	settle(t, w)
	assert.Equal(t, sim.BeforeBackups, n.LastKept())
	assert.Regexp(t, `Writes from \S+ to \S+ are lost: a damaged etcd`, degraded(n))
	assert.Equal(t, "noise", n.Text(sim.AsideDir+"/"+n.Entry("repair")+"/files"+k3s.EtcdBackend))
	assert.NotContains(t, strings.Join(n.Names(k3s.ServerDir+"/db"), " "), "etcd-old")
}

func TestLoneMember_UsesASnapshotThatK3sHasTaken(t *testing.T) {
	w, n := loneMember(t)
	n.AskBackup()
	snapshot := n.Text(sim.AsideDir + "/" + n.Entry("backup") + "/files" + actions.SnapshotFile)
	require.NoError(t, n.RemoveAll(sim.AsideDir+"/"+n.Entry("backup")))
	n.SpoilEtcd(k3s.EtcdLog, "noise")
	require.NoError(t, n.Offline().Publish(k3s.ServerDir+"/db/snapshots/etcd-snapshot-node1-1772366400", snapshot))
	settle(t, w)
	assert.Equal(t, sim.AfterBackups, n.LastKept())
}

func TestMember_KeepsK3sOwnSnapshotsAmongItsBackups(t *testing.T) {
	w, n := loneMember(t)
	snapshot := n.Text(sim.AsideDir + "/" + n.Entry("backup") + "/files" + actions.SnapshotFile)
	for name, content := range map[string]string{"on-demand-node1-1": snapshot, "on-demand-node1-2": snapshot[1:]} {
		require.NoError(t, n.Publish(k3s.ServerDir+"/db/snapshots/"+name, content))
	}
	pass(t, w, time.Minute)
	assert.Contains(t, n.Text(sim.AsideDir+"/"+n.Entry("backup")+"/entry.json"), "on-demand-node1-1")
}

func TestLoneMember_WithNoSnapshotChangesNothingAndNamesTheFile(t *testing.T) {
	w, n := loneMember(t)
	n.SpoilEtcd(k3s.EtcdBackend, "noise")
	require.NoError(t, n.Offline().RemoveAll(sim.AsideDir))
	pass(t, w, time.Hour)
	assert.Equal(t, "noise", n.Text(k3s.EtcdBackend))
	assert.Contains(t, degraded(n), k3s.EtcdBackend+" is damaged")
}

func TestRestore_OfASnapshotIsRefusedBesideAQuorum(t *testing.T) {
	w := threeMembers(t)
	n := w.Nodes[0]
	n.AskRecovery(n.Entry("backup"))
	pass(t, w, time.Minute)
	assert.Zero(t, n.Entered(k3sflow.ReturnToSnapshot))
}

func TestRestore_TakesAClusterOfOneBackWhileItServes(t *testing.T) {
	w, n := loneMember(t)
	require.True(t, n.Recover(n.Entry("backup")))
	settle(t, w)
	assert.Equal(t, sim.BeforeBackups, n.LastKept())
}

func TestRecover_FormerPeersFindASurvivorThatHasMoved(t *testing.T) {
	w := world(t, sim.Cluster(3))
	survivor, back := recovered(t, w)
	survivor.Readdress(elsewhere(1))
	pass(t, w, 5*time.Minute)
	back()
	settle(t, w)
	assert.Len(t, survivor.Server().Cluster.Members, 3)
}

func TestRecover_ASurvivorThatIsDamagedAtOnceGoesBackToASnapshot(t *testing.T) {
	w := threeMembers(t)
	survivor, back := w.Nodes[1], keepOff(w.Nodes[0], w.Nodes[2])
	require.True(t, survivor.Recover(""))
	pass(t, w, 20*time.Second)
	survivor.SpoilEtcd(k3s.EtcdLog, "")
	pass(t, w, 5*time.Minute)
	assert.Equal(t, 1, survivor.Entered(k3sflow.RewindEtcd))
	back()
	settle(t, w)
}
