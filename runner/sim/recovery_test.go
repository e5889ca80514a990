package sim_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
)

const caKey = k3s.TLSDir + "/server-ca.key"

// says returns all of a node's status as text.
func says(n *sim.Node) string { return fmt.Sprintf("%+v", n.Report()) }

func TestRecovery_FileOfK3sDamagedByACut(t *testing.T) {
	for _, file := range []string{
		k3s.TLSDir + "/dynamic-cert.json", k3s.TLSDir + "/client-admin.crt", k3s.TLSDir + "/etcd/client.key",
		k3s.TokenFile, k3s.PasswdFile, k3s.BundleDir(eve.K3sVersion) + "/bin/runc", k3s.BundleDir(eve.K3sVersion) + "/bin/containerd",
	} {
		for name, kept := range map[string]int{"empty": 0, "torn": 20} {
			t.Run(strings.TrimPrefix(file, k3s.DataDir)+"/"+name, func(t *testing.T) {
				w := world(t, sim.Standalone(1))
				n := w.Nodes[0]
				disk := n.Offline()
				identity := disk.Text(caKey)
				require.NoError(t, disk.Write(file, disk.Text(file)[:kept], 0o600))
				w.Releases.Down = true
				w.Start()
				require.NoError(t, w.Err())
				assert.Equal(t, identity, n.Text(caKey))
			})
		}
	}
}

func TestSnapshot_GetsNoTokenThatACutHasEmptied(t *testing.T) {
	w := world(t, sim.Blank(1))
	n := w.Nodes[0]
	w.PowerOn()
	w.Reach(n, "addons-ready")
	record := n.Text(sim.StoreDir + "/state.json")
	w.Reach(n, "snapshot")
	n.Shutdown()
	// k3s starts once more, with nothing left to install or to sync.
	require.NoError(t, n.Offline().Publish(sim.StoreDir+"/state.json", record))
	n.PowerOn()
	w.Reach(n, "snapshot")
	n.Cut(actionstest.LoseData())
	settle(t, w)
}

func TestRecovery_KubeletStateOfThePreviousRelease(t *testing.T) {
	w := world(t, sim.Standalone(1))
	n := w.Nodes[0]
	require.NoError(t, n.Offline().Write(k3s.CPUManagerState, `{"policyName":"none"}`, 0o600))
	w.Start()
	require.NoError(t, w.Err())
	assert.NotContains(t, n.Text("/persist/kubelog/k3s.log"), "could not restore state")
}

func TestClock_WrongAtBoot(t *testing.T) {
	for name, wrong := range map[string]time.Time{
		"1970":                    time.Unix(0, 0),
		"before the certificates": time.Date(2025, time.January, 1, 0, 0, 0, 0, time.UTC),
	} {
		t.Run(name, func(t *testing.T) {
			w := world(t, sim.Standalone(1))
			n := w.Nodes[0]
			identity := n.Offline().Text(caKey)
			n.SetNow(wrong)
			w.PowerOn()
			w.Pass(2 * time.Hour)
			require.NoError(t, w.Err())
			assert.Contains(t, says(n), "clock")

			n.SetNow(w.Site.Now())
			corrected := w.Site.Elapsed()
			w.Settle()
			require.NoError(t, w.Err())
			assert.Less(t, w.Site.Elapsed()-corrected, 3*time.Minute, "it does not sit out its back-off")
			assert.Equal(t, identity, n.Text(caKey))
		})
	}
}

func TestClock_AheadAtFirstStart(t *testing.T) {
	w := world(t, sim.Blank(1))
	n := w.Nodes[0]
	n.SetNow(w.Site.Now().Add(3 * time.Hour))
	w.Start()
	identity := n.Text(caKey)
	n.SetNow(w.Site.Now())
	w.Pass(time.Hour)
	require.NoError(t, w.Err())
	assert.Contains(t, says(n), "clock")
	w.Settle()
	require.NoError(t, w.Err())
	assert.Equal(t, identity, n.Text(caKey))
}

func TestClock_FallsTo1970AsTheCAIsMade(t *testing.T) {
	w := world(t, sim.Blank(1))
	n := w.Nodes[0]
	w.PowerOn()
	w.Await("k3s to pass its own check of the clock", func() bool { return n.Server() != nil })
	pass(t, w, time.Second) // containerd has come up, so nothing wakes the runner before the CA is made
	n.SetNow(time.Unix(0, 0))
	pass(t, w, time.Minute)
	expired := n.Text(caKey)
	require.NotEmpty(t, expired)
	n.SetNow(w.Site.Now())
	settle(t, w)
	assert.Equal(t, expired, n.Text(keptIn(n.Entry("repair"), caKey)), "no key is deleted")
}

func TestClock_JumpNeitherFiresNorStallsARetryReboot(t *testing.T) {
	for _, jump := range []time.Duration{-30 * time.Minute, 24 * time.Hour} {
		w := world(t, sim.Standalone(2))
		founder, joiner := w.Nodes[0], w.Nodes[1]
		w.Start()
		w.CreateCluster(eve.Replicated)
		w.Reach(joiner, "join")
		began := w.Site.Elapsed()
		founder.Shutdown()
		joiner.SetNow(w.Site.Now().Add(jump))
		w.Reach(joiner, "join-retry-reboot")
		require.NoError(t, w.Err())
		assert.InDelta(t, 5, (w.Site.Elapsed() - began).Minutes(), 0.5)
	}
}

// The model crashes on a leftover flannel.1 and exits 1 on a second SIGTERM, and
// I4 forbids a start while any of the old k3s remains.
func TestK3s_IsGoneBeforeItStartsAgain(t *testing.T) {
	for name, stubborn := range map[string]bool{"stops": false, "ignores SIGTERM": true} {
		t.Run(name, func(t *testing.T) {
			w := world(t, sim.Standalone(1))
			n := w.Nodes[0]
			w.Start()
			old := n.Server()
			require.Len(t, n.Processes("k3s"), 2)
			require.Contains(t, n.Links, "flannel.1")

			w.Fleet.IgnoresSIGTERM = stubborn
			w.CreateCluster(eve.Replicated)
			w.Settle()
			require.NoError(t, w.Err())
			assert.Equal(t, map[bool]string{false: "exit status 0", true: "signal: killed"}[stubborn], old.Status)
			assert.NotContains(t, n.Text("/persist/kubelog/k3s.log"), "level=fatal")
		})
	}
}

func TestK3s_ChildOutlivesItsParent(t *testing.T) {
	w := world(t, sim.Standalone(1))
	n := w.Nodes[0]
	w.Start()
	w.Fleet.IgnoresSIGTERM = true
	n.Processes("k3s")[0].Kill()
	w.Pass(time.Second)
	w.Settle()
	require.NoError(t, w.Err())
	assert.Len(t, n.Processes("k3s"), 2)
}

func TestUnusableRecord_IsSetAsideAndNothingIsLost(t *testing.T) {
	const record = sim.StoreDir + "/state.json"
	for name, damage := range map[string]func(string) string{
		"empty":   func(string) string { return "" },
		"corrupt": func(text string) string { return strings.Replace(text, "running", "restore", 1) },
		"newer":   func(text string) string { return strings.Replace(text, `"version":1`, `"version":2`, 1) },
	} {
		for mode, from := range map[string]sim.Origin{"standalone": sim.Standalone(1), "member": sim.Cluster(2)} {
			t.Run(name+"/"+mode, func(t *testing.T) {
				w := world(t, from)
				n := w.Nodes[0]
				disk := n.Offline()
				damaged, identity := damage(disk.Text(record)), disk.Text(caKey)
				require.NotEqual(t, disk.Text(record), damaged)
				require.NoError(t, disk.Publish(record, damaged))
				w.Releases.Down = true
				w.Start() // which finds the user's data intact, or reports I2
				require.NoError(t, w.Err())
				assert.Equal(t, damaged, n.Text(record+".unusable.1"))
				assert.Equal(t, identity, n.Text(caKey))
				assert.Zero(t, n.Entered("k3s-install"))

				n.Cut(actionstest.LoseAll())
				w.Settle()
				require.NoError(t, w.Err())
				assert.Equal(t, 1, n.Entered("adopt"), "the new record is good")
			})
		}
	}
}
