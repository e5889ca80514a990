package sim_test

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

const (
	metaDB         = k3s.ContainerdRoot + k3s.MetaDB
	sandboxProgram = k3s.ContainerdRoot + k3s.SandboxProgram
)

func standaloneOff(t *testing.T) (*sim.World, *sim.Node) {
	w := world(t, sim.Standalone(1))
	return w, w.Nodes[0]
}

func assertNoCure(t *testing.T, n *sim.Node) {
	t.Helper()
	assert.Zero(t, n.Entered(k3sflow.ConfirmDamage))
	assert.Empty(t, n.Entry("repair"))
}

func TestRuntime_ADatabaseThatIsEmptyCostsTheStoreButNoImage(t *testing.T) {
	for _, db := range []string{k3s.MetaDB, k3s.SnapshotDB} {
		w, n := standaloneOff(t)
		w.Start()
		w.Pass(2 * time.Minute)
		require.NoError(t, n.Publish(k3s.ContainerdRoot+db, ""))
		n.KillProgram("containerd")
		w.Reach(n, k3sflow.EndCure)
		settle(t, w)
		w.Pass(2 * time.Minute)
		assert.Equal(t, 1, n.Entered(k3sflow.ResetRuntime), db)
		assert.Contains(t, k3s.Images(n.Files), eve.BootImage+":latest", db)
		assert.Equal(t, "a pod's data\n", n.Text(k3s.PodVolume), db)
		assert.Zero(t, n.Report().Services["k3s"].Restarts, db)
	}
}

func TestRuntime_ACutJustAfterAPullLeavesNoPodWithAnEmptyProgram(t *testing.T) {
	for _, loss := range []actionstest.Loss{actionstest.LoseAll(), actionstest.LoseData()} {
		w, n := standaloneOff(t)
		require.NoError(t, n.Offline().RemoveAll(k3s.ContainerdRoot))
		w.PowerOn()
		w.Await("a pull", func() bool { return n.Exists(sandboxProgram) })
		n.Cut(loss)
		require.Empty(t, n.Offline().Text(sandboxProgram))
		w.Await("containerd", func() bool { return n.On() && len(n.Processes("containerd")) > 0 })
		assert.NotEmpty(t, n.Text(sandboxProgram))
		settle(t, w)
		assertNoCure(t, n)
	}
}

func TestRuntime_ALayerThatHasLostItsBlobTooIsFetchedAgain(t *testing.T) {
	w, n := standaloneOff(t)
	_, _, blob := k3s.SandboxBlobs()
	require.NoError(t, n.Offline().Write(sandboxProgram, "", 0o755))
	require.NoError(t, n.Offline().Remove(k3s.ContainerdRoot+blob))
	w.Start()
	require.NoError(t, w.Err())
	assert.NotEmpty(t, n.Text(sandboxProgram))
	assert.Equal(t, 1, n.Entered(k3sflow.ResetRuntime))
}

func TestRuntime_AStoreThatKeepsRottingIsNamedOnceTheCuresAreSpent(t *testing.T) {
	w, n := standaloneOff(t)
	w.Start()
	for range 3 {
		require.NoError(t, n.Publish(metaDB, "noise"))
		n.KillProgram("containerd")
		w.Pass(2 * time.Minute)
	}
	assert.Equal(t, 2, n.Entered(k3sflow.ResetRuntime))
	assert.Contains(t, n.Report().WaitingFor, metaDB+" is damaged")
	assert.Equal(t, "noise", n.Text(metaDB))
}

func TestKubelet_ACheckpointThatOnlyItCanFaultIsMadeAgain(t *testing.T) {
	w, n := standaloneOff(t)
	require.NoError(t, n.Offline().Publish(k3s.PodCheckpoint, `{"data":"{}","checksum":2}`))
	w.Start()
	require.NoError(t, w.Err())
}

func TestKubelet_ATornCheckpointIsSetAsideBeforeAnyStartFails(t *testing.T) {
	w, n := standaloneOff(t)
	torn := []string{k3s.PodCheckpoint, "/var/lib/kubelet/dra_manager_state", "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint", "/var/lib/kubelet/pki/kubelet.key"}
	for _, name := range torn {
		require.NoError(t, n.Offline().Publish(name, `{"da`))
	}
	w.Start()
	for _, name := range torn {
		assert.Equal(t, `{"da`, n.Text(sim.AsideDir+"/"+n.Entry("repair")+"/files"+name))
	}
	assert.Equal(t, 1, n.Entered(k3sflow.ResetKubelet))
	assert.Zero(t, n.Report().Services["k3s"].Restarts)
}

func TestCNI_LeftoversGoAtABootAndNeverUnderPods(t *testing.T) {
	const cni = "/var/lib/cni/"
	leftovers := map[string]string{
		"flannel/pod": "", "multus/pod": "", "multus/results/pod": "{", "networks/cbr0/10.42.0.7": "pod\r\neth0",
		"results/torn": "", "results/cbr0-pod-eth0": `{"networkName":"cbr0","cniArgs":[["K8S_POD_NAME","pod"]]}`,
	}
	others := map[string]string{
		"networks/cbr0/last_reserved_ip.0": "10.42.0.7", "networks/bridge/10.4.0.2": "tool", "results/bridge-tool-eth0": `{"networkName":"bridge"}`,
	}
	w, n := standaloneOff(t)
	w.Start()
	for _, planted := range []map[string]string{leftovers, others} {
		for name, content := range planted {
			require.NoError(t, n.Publish(cni+name, content))
		}
	}
	check := func(planted map[string]string, there bool) {
		t.Helper()
		for name := range planted {
			assert.Equal(t, there, n.Exists(cni+name), name)
		}
	}
	require.NoError(t, n.Remove(actions.RunDir+"/cni-cleared")) // as after taking over from the script
	n.KillProgram("containerd")
	n.KillK3s()
	w.Pass(time.Minute)
	check(leftovers, true)

	n.Shutdown()
	w.PowerOn()
	w.Await("containerd", func() bool { return len(n.Processes("containerd")) > 0 })
	check(leftovers, false)
	check(others, true)
}

func TestDisk_InTroubleIsNamedAndStartsNoCure(t *testing.T) {
	for name, c := range map[string]struct {
		fault  error
		atBoot bool
		remedy actions.Remedy
	}{
		"read-only at a boot": {syscall.EROFS, true, actions.DiskFailing},
		"read-only later":     {syscall.EROFS, false, actions.DiskFailing},
		"input/output error":  {syscall.EIO, false, actions.DiskFailing},
		"full at a boot":      {nil, true, actions.DiskFull},
		"full later":          {nil, false, actions.DiskFull},
	} {
		t.Run(name, func(t *testing.T) {
			w, n := standaloneOff(t)
			if !c.atBoot {
				w.Start()
			}
			require.NoError(t, n.Offline().Publish(metaDB, "what a failing disk returns"))
			if n.FailDisks(c.fault); c.fault == nil {
				n.SetFree(0)
			}
			n.PowerOn()
			w.Pass(2 * time.Minute)
			assert.Contains(t, n.Report().Remedies(), c.remedy)
			assert.NotEmpty(t, n.Report().Problems)

			n.KillProgram("containerd")
			w.Pass(10 * time.Minute)
			assertNoCure(t, n)
			assert.NotContains(t, says(n), "Crash loop: read")

			n.FailDisks(nil)
			n.SetFree(1 << 40)
			w.Reach(n, k3sflow.EndCure)
			settle(t, w)
		})
	}
}

func TestStart_ThatIsAtWorkIsLeftToFinish(t *testing.T) {
	for name, slow := range map[string]func(*k3s.Fleet){
		"a slow disk":      func(f *k3s.Fleet) { f.SlowDisk = 14 * time.Minute },
		"a slow processor": func(f *k3s.Fleet) { f.SlowStart = 25 * time.Minute },
	} {
		t.Run(name, func(t *testing.T) {
			w, n := standaloneOff(t)
			slow(w.Fleet)
			w.PowerOn()
			w.Pass(12 * time.Minute)
			assert.Contains(t, n.Report().WaitingFor, "a slow start and still at work")
			settle(t, w)

			require.NoError(t, n.Publish("/persist/vault/k3s-user-override.yaml", "kubelet-arg+:\n- max-pods=200\n"))
			w.Reach(n, k3sflow.KeepOverride)
			settle(t, w)
			assert.Zero(t, n.Report().Services["k3s"].Restarts+n.Report().Services["containerd"].Restarts)
			assertNoCure(t, n)
		})
	}
}

func TestStart_ThatSpinsIsEndedAndGetsLongerNextTime(t *testing.T) {
	w, n := standaloneOff(t)
	w.Fleet.SlowStart = 3 * time.Hour
	w.PowerOn()
	w.Pass(135 * time.Minute)
	assert.Equal(t, 1, n.Report().Services["k3s"].Restarts)
	w.Pass(3 * time.Hour)
	assert.Equal(t, 1, n.Report().Services["k3s"].Restarts)
	assert.Empty(t, n.Shortfall())
}

func TestLimits_InotifyIsRaisedOrNamed(t *testing.T) {
	for used, raised := range map[int]bool{128: true, 8192: false} {
		w, n := standaloneOff(t)
		w.Fleet.InotifyUsed = used
		w.PowerOn()
		require.NoError(t, n.Write(k3s.InotifyLimit, "128\n", 0o644))
		w.Pass(2 * time.Minute)
		assert.Equal(t, "8192", strings.TrimSpace(n.Text(k3s.InotifyLimit)))
		if !raised {
			assert.Contains(t, n.Report().WaitingFor, "fs.inotify.max_user_instances is used up")
			require.NoError(t, n.Write(k3s.InotifyLimit, "9000\n", 0o644))
			w.Pass(2 * time.Minute)
		}
		assert.Empty(t, n.Shortfall())
		assertNoCure(t, n)
	}
}
