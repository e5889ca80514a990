package sim

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/cloud"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/sim/model/gce"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/metadata"
)

// olderServer returns one that runs etcd 3.5, with workers.
func olderServer(t *testing.T, workers int) (*World, *Node) {
	w := cloudWorld(t, 1+workers)
	w.Nodes[0].Cloud.Push(gce.Settings{"ETCD_IMAGE": "3.5.21-0"})
	w.Start()
	return w, w.Nodes[0]
}

func TestCloud_RollBackRestoresOnlyDataThatItCannotRead(t *testing.T) {
	for name, c := range map[string]struct {
		push     gce.Settings
		restores int
	}{
		"a newer minor of etcd": {gce.Settings{"ETCD_IMAGE": "3.6.4-0"}, 1},
		"a key for Secrets":     {gce.Settings{"ENCRYPTION_PROVIDER_CONFIG": metadata.Encryption(strings.Repeat("k", 32))}, 1},
		"a newer patch of etcd": {gce.Settings{"ETCD_IMAGE": "3.5.22-0"}, 0},
		"another release":       {gce.Release("v2"), 0},
	} {
		w, server := olderServer(t, 0)
		c.push["SCHEDULER_TEST_ARGS"] = gce.BrokenFlag
		server.Cloud.PushBad(c.push)
		w.Reach(server, "accept-push")
		w.Pass(time.Minute)
		w.Project.WriteSecret("during")
		w.Reach(server, "roll-back")
		w.Settle()
		assert.Equal(t, c.restores, w.Project.Restores, name)
		assert.Equal(t, c.restores == 0, w.Project.Store.Find(kube.Secret, "kube-system/during") != nil, name)
		assert.Len(t, server.Names("/mnt/disks/master-pd/aside"), c.restores, name)
		assert.False(t, server.Exists("/home/kubernetes/kube-env/fallback.json"), name)
	}
}

func TestCloud_AfterARestoreWhatWatchesTheAPIBeginsAgain(t *testing.T) {
	w, server := olderServer(t, 1)
	worker, watcher := w.Nodes[1], kube.Ref(kube.Pod, "kube-system/coredns")
	require.NoError(t, w.Project.Store.Apply(watcher, kube.Doc{
		"metadata": kube.Doc{"ownerReferences": []any{kube.Doc{"kind": "ReplicaSet"}}}, "spec": kube.Doc{"nodeName": worker.Name},
	}))
	w.Project.WriteSecret("before")
	cloudRestore(w)
	w.Pass(time.Minute)
	w.Settle()
	assert.Nil(t, w.Project.Store.Get(watcher))
	assert.Equal(t, 2, worker.Cloud.KubeletStarts)
	assert.Contains(t, server.Report().Degraded[0], "Writes from ")
	assert.NotContains(t, fmt.Sprint(server.Report().Remedies()), "noderunner restore", "which refuses here")
	listed, err := cloud.NewSupport(actions.Host{FS: server.Files.FS}, cloud.Config{}).SetAside()
	require.NoError(t, err)
	assert.True(t, server.Exists(listed[0].Dir+"/mnt/disks/master-pd/var/etcd/data"), "as on any node, a file's path follows dir")
}

func TestCloud_WorkerThatIsCutOffDuringARestoreLearnsOfItLater(t *testing.T) {
	w, server := olderServer(t, 1)
	worker := w.Nodes[1]
	worker.Unplugged = true
	server.Cloud.PushBad(gce.Settings{"ETCD_IMAGE": "3.6.4-0", "SCHEDULER_TEST_ARGS": gce.BrokenFlag})
	w.Reach(server, "restore-etcd")
	w.Pass(time.Hour)
	worker.Unplugged = false
	w.Pass(5 * time.Minute)
	w.Settle()
	assert.Equal(t, 2, worker.Cloud.KubeletStarts)

	worker.Cut(actionstest.LoseAll())
	w.Settle()
	w.Pass(time.Minute)
	assert.Equal(t, 3, worker.Cloud.KubeletStarts, "one restore is acted on once")
}

func TestCloud_PushOnTheHeelsOfARestoreDoesNotHideIt(t *testing.T) {
	w, server := olderServer(t, 1)
	watcher := kube.Ref(kube.Pod, "kube-system/coredns")
	require.NoError(t, w.Project.Store.Apply(watcher, kube.Doc{
		"metadata": kube.Doc{"ownerReferences": []any{kube.Doc{"kind": "ReplicaSet"}}}, "spec": kube.Doc{"nodeName": w.Nodes[1].Name},
	}))
	server.Cloud.PushBad(gce.Settings{"ETCD_IMAGE": "3.6.4-0", "SCHEDULER_TEST_ARGS": gce.BrokenFlag})
	w.Reach(server, "restore-etcd")
	w.Project.Down = true
	server.Cloud.Push(gce.Settings{"NODE_LABELS": "a=b"})
	w.Pass(time.Minute)
	require.Equal(t, 2, server.Entered("accept-push"))
	w.Project.Down = false
	w.Settle()
	w.Pass(time.Minute)
	assert.Nil(t, w.Project.Store.Get(watcher))
	assert.Equal(t, 2, w.Nodes[1].Cloud.KubeletStarts)
}

func TestCloud_WithNoRoomForABackupNoPushChangesHowDataIsStored(t *testing.T) {
	for key, value := range map[string]string{
		"ETCD_EXTRA_ARGS": "--force-new-cluster", "APISERVER_TEST_ARGS": "--etcd-prefix=other", "STORAGE_MEDIA_TYPE": "application/json",
		"KUBE_EMULATED_VERSION": "1.33", "FEATURE_GATES": "AllAlpha=true", "RUNTIME_CONFIG": "api/all=true", "NUM_NODES": "3",
	} {
		w, server := olderServer(t, 0)
		server.Disks.Zvol.SetFree(100 << 20)
		server.Cloud.PushBad(gce.Settings{key: value})
		w.Pass(6 * time.Minute)
		assert.NotZero(t, server.Entered("copy-etcd"), key)
		assert.Zero(t, server.Entered("accept-push"), key)
	}
}

func TestCloud_ServerThatIsDownIsBackedUpBeforeAPushToo(t *testing.T) {
	w, server := olderServer(t, 0)
	server.Cloud.Push(gce.Settings{"NODE_LABELS": "a=b"})
	w.Settle()
	server.Disks.Zvol.SetFree(100 << 20)
	server.Cloud.Hung, w.Project.Down = "etcd", true
	server.Cloud.PushBad(gce.Settings{"ETCD_IMAGE": "3.6.4-0", "SCHEDULER_TEST_ARGS": gce.BrokenFlag})
	w.Pass(30 * time.Minute)
	require.Equal(t, 1, server.Entered("accept-push"))
	assert.Len(t, server.Names("/mnt/disks/master-pd/aside"), 1, "the checked backup may be the only good data")

	server.Disks.Zvol.SetFree(1 << 30)
	w.Pass(11 * time.Minute)
	require.Equal(t, 2, server.Entered("accept-push"))
	server.Cloud.Hung, w.Project.Down = "", false
	w.Settle() // on the older etcd, which needs the data as it was
}

func TestCloud_PushThatDropsAKeyInUseIsRolledBack(t *testing.T) {
	w := cloudWorld(t, 1)
	server := w.Nodes[0]
	server.Cloud.Push(gce.Settings{"ENCRYPTION_PROVIDER_CONFIG": metadata.Encryption(strings.Repeat("k", 32))})
	w.Start()
	w.Project.WriteSecret("sealed")
	server.Cloud.PushBad(gce.Settings{"ENCRYPTION_PROVIDER_CONFIG": ""})
	w.Reach(server, "roll-back")
	w.Settle()
	assert.Zero(t, w.Project.Restores)
}

func TestCloud_WithNoRoomForABackupOnlyAHarmlessPushGoesOn(t *testing.T) {
	w, server := olderServer(t, 0)
	server.Disks.Zvol.SetFree(100 << 20)
	server.Cloud.Push(gce.Settings{"NODE_LABELS": "a=b"})
	w.Settle()

	server.Cloud.Push(gce.Settings{"ETCD_IMAGE": "3.6.4-0"})
	w.Pass(time.Hour)
	assert.Equal(t, 1, server.Entered("accept-push"))
	assert.Contains(t, server.Report().LastError, "a backup of etcd needs")
	assert.True(t, server.Report().Ready)

	server.Disks.Zvol.SetFree(1 << 30)
	w.Settle()
}

func TestCloud_PushThatWaitsAtBootIsBackedUpFirst(t *testing.T) {
	w, server := olderServer(t, 0)
	server.Cloud.PushBad(gce.Settings{"ETCD_IMAGE": "3.6.4-0", "SCHEDULER_TEST_ARGS": gce.BrokenFlag})
	server.Cut(actionstest.LoseAll())
	w.Reach(server, "roll-back")
	w.Settle()
	assert.Equal(t, 1, w.Project.Restores)
}

func TestCloud_BackupThatHasRottedIsNotUsed(t *testing.T) {
	w, server := olderServer(t, 0)
	server.Cloud.PushBad(gce.Settings{"ETCD_IMAGE": "3.6.4-0", "SCHEDULER_TEST_ARGS": gce.BrokenFlag})
	w.Reach(server, "roll-back")
	require.NoError(t, server.Publish("/mnt/disks/master-pd/backup/member/wal/0.wal", "rot"))
	w.Pass(10 * time.Minute)
	assert.Zero(t, server.Entered("restore-etcd"))
	assert.Contains(t, server.Text("/var/lib/nodefsm/journal.jsonl"), "is missing or damaged")

	server.Cloud.Push(gce.Settings{"ETCD_IMAGE": "3.6.4-0"})
	w.Settle()
}

func TestCloud_BackupIsKeptForAWeek(t *testing.T) {
	w, server := olderServer(t, 0)
	server.Cloud.Push(gce.Settings{"NODE_LABELS": "a=b"})
	w.Settle()
	const backup = "/mnt/disks/master-pd/backup"
	for _, days := range []int{30, -30} {
		server.SetNow(server.Now().AddDate(0, 0, days))
		w.Pass(2 * time.Hour)
		require.True(t, server.Exists(backup), "a jump of the clock is no time that has passed")
	}
	for _, kept := range []bool{true, false} {
		server.PowerOff(actionstest.LoseAll())
		server.SetNow(server.Now().AddDate(0, 0, 6))
		server.PowerOn()
		w.Pass(3 * time.Hour)
		assert.Equal(t, kept, server.Exists(backup))
	}
}

func TestCloud_PlantedDefectsOfARestoreAreFound(t *testing.T) {
	for want, c := range map[string]struct {
		etcd  string
		spoil func(*Assembly)
	}{
		"I1":  {"3.6.4-0", func(a *Assembly) { a.Host.FS = amnesiac{a.Host.FS, "/fallback.json"} }},
		"I10": {"3.5.22-0", func(a *Assembly) { a.Options.Deadlines = map[fsm.State]time.Duration{"reopen-etcd": time.Second} }},
	} {
		w := New().World(Origin{})
		w.Tamper = func(_ *Node, a *Assembly) { c.spoil(a) }
		prepareCloudRestore(w)
		server := w.Nodes[0]
		server.Cloud.PushBad(gce.Settings{"ETCD_IMAGE": c.etcd, "SCHEDULER_TEST_ARGS": gce.BrokenFlag})
		w.Reach(server, "control-plane")
		w.Pass(time.Minute)
		server.Cut(actionstest.LoseAll())
		w.Settle()
		assert.ErrorContains(t, w.Err(), want+":")
		w.Close()
	}
}
