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

// upToDate returns a standalone node that reports its updates.
func upToDate(t *testing.T) (*sim.World, *sim.Node) {
	t.Helper()
	w := world(t, sim.Standalone(1))
	w.StartUpToDate()
	require.NoError(t, w.Err())
	return w, w.Nodes[0]
}

// update asks for a release, and gives the node time to try it.
func update(t *testing.T, w *sim.World, n *sim.Node, version string) {
	t.Helper()
	require.NoError(t, n.SetK3sVersion(version))
	pass(t, w, 15*time.Minute)
	settle(t, w)
}

func k3sStarts(n *sim.Node) int {
	return strings.Count(n.Text("/persist/kubelog/k3s.log"), "Starting k3s v")
}

func TestIdleNode_ChangesNothingAndStartsNoProcess(t *testing.T) {
	for name, c := range map[string]struct {
		nodes   int
		prepare func(*sim.World)
	}{
		"standalone":  {1, func(*sim.World) {}},
		"base":        {1, func(w *sim.World) { w.CreateCluster(eve.Base) }},
		"unspecified": {1, func(w *sim.World) { w.CreateCluster(eve.Unspecified) }},
		"replicated, with a tie-breaker": {3, func(w *sim.World) {
			w.CreateCluster(eve.Replicated, func(c *eve.Cluster) { c.TieBreaker = w.Nodes[2].UUID })
		}},
	} {
		t.Run(name, func(t *testing.T) {
			w := started(t, sim.Standalone(c.nodes))
			c.prepare(w)
			settle(t, w)
			pass(t, w, 5*time.Minute)
			assert.Empty(t, w.Effects(func() { pass(t, w, 65*time.Minute) }))
			assert.NotEmpty(t, w.Effects(func() { w.Nodes[0].KillK3s(); pass(t, w, time.Minute) }), "effects are seen")
		})
	}
}

func TestUpdate_TakesOneRestartAndCanBeUndone(t *testing.T) {
	w, n := upToDate(t)
	for _, version := range []string{"v1.34.3+k3s1", eve.K3sVersion} {
		starts := k3sStarts(n)
		update(t, w, n, version)
		assert.Equal(t, version, n.Server().Build)
		assert.Equal(t, starts+1, k3sStarts(n))
		current, err := n.Readlink(k3s.DataDir + "/data/current")
		require.NoError(t, err)
		assert.Equal(t, k3s.BundleDir(version), current)
	}
}

func TestUpdate_IsTriedAgainOnlyWhenAnOperatorAsks(t *testing.T) {
	for name, defect := range map[string]k3s.Defect{"crashes": k3s.Crashes, "hangs": k3s.Hangs} {
		t.Run(name, func(t *testing.T) {
			w, n := upToDate(t)
			w.Fleet.Defects[sim.NextK3s] = defect
			update(t, w, n, sim.NextK3s)
			n.Cut(actionstest.LoseAll())
			pass(t, w, 15*time.Minute)
			assert.Equal(t, eve.K3sVersion, n.Server().Build)
			assert.Equal(t, "k3s failed", n.Reported())
			assert.Equal(t, 1, n.Entered("switch-k3s"))

			delete(w.Fleet.Defects, sim.NextK3s)
			require.NoError(t, n.Runner().Retry())
			pass(t, w, 2*time.Minute)
			assert.Equal(t, sim.NextK3s, n.Server().Build)
		})
	}
}

func TestUpdate_OfAMemberKeepsItsCluster(t *testing.T) {
	for _, name := range []string{"k3s-update", "k3s-rollback", "override"} {
		t.Run(name, func(t *testing.T) {
			s := scenario(t, name)
			s.From = sim.Cluster(2)
			assert.NoError(t, simulator().Play(sim.Run{Scenario: s}).Err())
		})
	}
}

func TestUpdate_UnavailableReleaseNeverStopsK3s(t *testing.T) {
	for name, releases := range map[string]eve.Releases{"down": {Down: true}, "tampered": {Tampered: true}, "missing": {Missing: []string{sim.NextK3s}}} {
		t.Run(name, func(t *testing.T) {
			w, n := upToDate(t)
			server := n.Server()
			w.Releases = releases
			update(t, w, n, sim.NextK3s)
			assert.Same(t, server, n.Server())
			assert.Equal(t, "k3s download_failed", n.Reported())

			require.NoError(t, n.SetK3sVersion(""))
			pass(t, w, 2*time.Minute)
			assert.Equal(t, "longhorn completed", n.Reported())
		})
	}
}

func TestComponentUpdate_IsNotRecordedAfterAFailure(t *testing.T) {
	for name, how := range map[string]eve.Update{"fails": eve.Fails, "hangs": eve.Hangs} {
		t.Run(name, func(t *testing.T) {
			w := world(t, sim.Standalone(1))
			n := w.Nodes[0]
			w.Outdate("longhorn")
			w.Controller.Components["cdi"] = how
			settle(t, w)
			w.Await("the failure to be reported", func() bool { return n.Reported() == "cdi failed" })
			pass(t, w, 5*time.Minute)
			assert.Equal(t, "1\n", n.Text(sim.AppliedMarker))

			w.Controller.Components["cdi"] = eve.Succeeds
			pass(t, w, 20*time.Minute)
			assert.Equal(t, "2\n", n.Text(sim.AppliedMarker))
			assert.Empty(t, w.Controller.Components)
		})
	}
}

func TestUpdate_NoRoomToUnpack(t *testing.T) {
	w, n := upToDate(t)
	pass(t, w, time.Minute)
	space, err := n.Space("/var/lib")
	require.NoError(t, err)
	n.Disks.Vault.SetFree(k3s.BundleSize / 2)
	update(t, w, n, sim.NextK3s)
	assert.Equal(t, eve.K3sVersion, n.Server().Build)
	assert.Contains(t, n.Text(eve.UpdateStatusFile), "no space left")
	assert.Contains(t, says(n), "no space left")

	n.SetFree(int64(space.Free))
	require.NoError(t, n.Runner().Retry())
	pass(t, w, 2*time.Minute)
	assert.Equal(t, sim.NextK3s, n.Server().Build)
}

func TestFullDisk_KeepsTheRecordAndK3s(t *testing.T) {
	w, n := upToDate(t)
	record := n.Text(sim.StoreDir + "/state.json")
	require.NoError(t, n.SetK3sVersion(sim.NextK3s))
	n.Disks.Persist.SetFree(0)
	pass(t, w, 5*time.Minute)
	assert.Equal(t, record, n.Text(sim.StoreDir+"/state.json"))
	require.NotNil(t, n.Server())
	assert.NoError(t, n.Server().Ready())
}

func TestBundles_OnlyThoseThatNothingRunsFromArePruned(t *testing.T) {
	w, n := upToDate(t)
	update(t, w, n, "v1.34.3+k3s1")
	update(t, w, n, "v1.34.4+k3s1")
	assert.True(t, n.Exists(k3s.BundleDir(eve.K3sVersion)), "the shims of this boot's first pods live there")
	n.Shutdown()
	settle(t, w)
	update(t, w, n, "v1.34.5+k3s1")
	assert.False(t, n.Exists(k3s.BundleDir(eve.K3sVersion)))
	assert.True(t, n.Exists(k3s.BundleDir("v1.34.4+k3s1")))
}

func TestDropIns_AddToTheListOfDisabledComponents(t *testing.T) {
	const config = "/etc/rancher/k3s/config.yaml"
	w := started(t, sim.Standalone(1))
	n := w.Nodes[0]
	require.NoError(t, n.Append(config, "\ndisable: [servicelb, traefik]\n"))
	w.CreateCluster(eve.Replicated)
	settle(t, w)
	assert.Equal(t, []string{"servicelb", "traefik", "local-storage"}, n.Server().Config["disable"])
}

func TestOverride_AMalformedOneNeverReachesK3s(t *testing.T) {
	w, n := upToDate(t)
	server := n.Server()
	require.NoError(t, n.SetOverride("debug: true\nkubelet-arg: a: b\n"))
	pass(t, w, 5*time.Minute)
	assert.Same(t, server, n.Server())
	assert.Regexp(t, eve.OverrideFile+".*line 2", fmt.Sprint(n.Report().Problems))
	n.Cut(actionstest.LoseAll())
	settle(t, w)
}

func TestOverride_OneThatStopsK3sIsRolledBackUntilItChanges(t *testing.T) {
	w, n := upToDate(t)
	for _, override := range []string{sim.GoodOverride, sim.BadOverride} {
		require.NoError(t, n.SetOverride(override))
		pass(t, w, 3*time.Minute)
	}
	n.Cut(actionstest.LoseAll())
	pass(t, w, 10*time.Minute)
	settle(t, w)
	assert.Equal(t, 2, n.Entered("stage-override"))
	assert.Contains(t, n.Server().Config["kubelet-arg"], "max-pods=200")
	assert.Contains(t, fmt.Sprint(n.Report().Problems), "unknown flag: --no-such-flag")

	require.NoError(t, n.SetOverride("kubelet-arg+: [max-pods=50]\n"))
	pass(t, w, time.Minute)
	assert.Contains(t, n.Server().Config["kubelet-arg"], "max-pods=50")
	assert.Empty(t, n.Report().Problems)
}

func TestCNI_ProgramsFollowAnUpgradeFromOutside(t *testing.T) {
	const request = "/var/lib/request-retouch-multus"
	w, n := upToDate(t)
	w.CreateCluster(eve.Base)
	settle(t, w)
	require.NoError(t, n.Write("/var/lib/k3s/bin/k3s", k3s.Binary(sim.NextK3s), 0o755))
	require.NoError(t, n.Remove("/usr/bin/host-local"))
	n.KillK3s()
	linked := func() bool { _, err := n.Lstat(k3s.BundleDir(sim.NextK3s) + "/bin/multus"); return err == nil }
	pass(t, w, 15*time.Second)
	assert.True(t, linked())
	pass(t, w, 15*time.Minute)
	settle(t, w)
	assert.Equal(t, sim.NextK3s, n.Server().Build, "base mode keeps the release that it was given")

	require.NoError(t, n.Remove(k3s.BinDir+"/multus"))
	require.NoError(t, n.Write(request, "", 0o644))
	pass(t, w, time.Second)
	assert.True(t, linked())
	assert.False(t, n.Exists(request))
}
