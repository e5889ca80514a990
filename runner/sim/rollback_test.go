package sim_test

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
)

const trialWrite = "default/written-on-trial"

// failAfterAWrite lets a release serve and take a write, and then crash until it is
// rolled back. It returns the time of the write.
func failAfterAWrite(t *testing.T, w *sim.World, n *sim.Node, version string) time.Time {
	t.Helper()
	require.NoError(t, n.SetK3sVersion(version))
	w.Await("the release to serve", func() bool { s := n.Server(); return s != nil && s.Build == version && s.Ready() == nil })
	n.Server().Datastore.Create(kube.Ref(kube.ConfigMap, trialWrite), actions.Ref{}, nil)
	written := n.Now()
	w.Fleet.Defects[version] = k3s.Crashes
	n.KillK3s()
	pass(t, w, 15*time.Minute)
	return written
}

func hasTrialWrite(n *sim.Node) bool {
	return n.Server().Datastore.Find(kube.ConfigMap, trialWrite) != nil
}

func TestRollBack_KeepsADatastoreThatTheOldReleaseCanUse(t *testing.T) {
	for name, c := range map[string]struct {
		from    sim.Origin
		version string
	}{
		"standalone, within a minor":  {sim.Standalone(1), laterPatch},
		"lone member, within a minor": {sim.Cluster(1), laterPatch},
		"one of three, across one":    {sim.Cluster(3), sim.NextK3s},
	} {
		t.Run(name, func(t *testing.T) {
			w := started(t, c.from)
			n := w.Nodes[0]
			failAfterAWrite(t, w, n, c.version)
			settle(t, w)
			assert.Equal(t, eve.K3sVersion, n.Server().Build)
			assert.True(t, hasTrialWrite(n))
			assert.Empty(t, n.Report().Degraded)
			assert.Equal(t, 1, n.Entered("switch-k3s"))
		})
	}
}

func requireLossSince(t *testing.T, n *sim.Node, notAfter time.Time) {
	t.Helper()
	require.Len(t, n.Report().Degraded, 1)
	m := regexp.MustCompile(`^Writes from (\S+) to .* is set aside as (roll-back-[\d-]+)`).FindStringSubmatch(n.Report().Degraded[0])
	require.NotNil(t, m, n.Report().Degraded)
	since, err := time.Parse(time.RFC3339, m[1])
	require.NoError(t, err)
	assert.WithinRange(t, since, notAfter.Add(-time.Minute), notAfter)
	assert.NotEmpty(t, n.Names("/persist/vault/nodefsm/aside/"+m[2]+"/files"+k3s.ServerDir+"/db"))
}

func TestRollBack_AcrossAMinorSetsTheNewerDatastoreAsideAndSaysWhatIsLost(t *testing.T) {
	for name, from := range map[string]sim.Origin{
		"standalone": sim.Standalone(1), "on ZFS": {Nodes: 1, Stage: sim.Installed, ZFS: true, Later: true}, "lone member": sim.Cluster(1),
	} {
		t.Run(name, func(t *testing.T) {
			w := started(t, from)
			n := w.Nodes[0]
			written := failAfterAWrite(t, w, n, sim.NextK3s)
			settle(t, w)
			assert.Equal(t, eve.K3sVersion, n.Server().Build)
			assert.False(t, hasTrialWrite(n))
			requireLossSince(t, n, written)
		})
	}
}

func TestRollBack_OfALoneMemberSurvivesACutWhileEtcdIsPutBack(t *testing.T) {
	s := scenario(t, "k3s-rollback")
	s.From = sim.Cluster(1)
	requireClean(t, simulator().Sweep(s, sim.Effort{Only: func(p sim.Point) bool {
		return p.State == "roll-back-k3s" && strings.Contains(p.What, "/db") && !strings.Contains(p.What, "/aside/")
	}}))
}

func TestRollBack_OfAPatchThatKeepsRuiningTheDatastoreLosesNothingFromBefore(t *testing.T) {
	w, n := upToDate(t)
	w.Fleet.Defects[laterPatch] = k3s.Corrupts
	n.Server().Datastore.Create(kube.Ref(kube.ConfigMap, sim.InTheLog), actions.Ref{}, nil)
	update(t, w, n, laterPatch)
	assert.Equal(t, eve.K3sVersion, n.Server().Build)
	assert.Equal(t, 1, n.Entered("switch-k3s"))
	assert.Equal(t, 2, n.Entered("restore-datastore"), "once for the release on trial, and once for the old one")
	assert.Equal(t, sim.InTheLog, n.LastKept())
	assert.NotEmpty(t, n.Report().Lost)
}

func TestRollBack_WithNoBackupPutsBackTheSavedDatastore(t *testing.T) {
	w, n := upToDate(t)
	w.Fleet.Defects[laterPatch] = k3s.Corrupts
	asked := n.Now()
	require.NoError(t, n.SetK3sVersion(laterPatch))
	w.Reach(n, "switch-k3s")
	require.NoError(t, n.RemoveAll(sim.AsideDir))
	update(t, w, n, laterPatch)
	assert.Equal(t, eve.K3sVersion, n.Server().Build)
	assert.Zero(t, n.Entered("start-afresh"))
	requireLossSince(t, n, asked.Add(30*time.Second))
}

// lastToUpdate returns the only member of three that still has the older etcd.
func lastToUpdate(t *testing.T) (*sim.World, *sim.Node) {
	t.Helper()
	w := world(t, sim.Blank(3))
	builtIn(w, earlierMinor)
	settle(t, w)
	w.CreateCluster(eve.Replicated)
	settle(t, w)
	pass(t, w, 2*time.Minute)
	update(t, w, w.Nodes[0], eve.K3sVersion)
	update(t, w, w.Nodes[1], eve.K3sVersion)
	return w, w.Nodes[2]
}

func TestRollBack_ThatAnEarlierRunnerMadeOntoANewerEtcdIsUndone(t *testing.T) {
	w, n := lastToUpdate(t)
	update(t, w, n, eve.K3sVersion)
	require.NoError(t, n.Remove(actions.EVEK3sBinary))
	require.NoError(t, n.Write(actions.EVEK3sBinary, k3s.Binary(earlierMinor), 0o755))
	n.Shutdown()
	n.InheritRelease()
	store := runner.NewStore(n.Offline(), sim.StoreDir, func(m actions.Memory, _ fsm.Step) actions.Memory { return m })
	require.NoError(t, store.Load())
	require.NoError(t, store.Amend(func(m actions.Memory) actions.Memory { m.K3s = actions.Trial{Rejected: eve.K3sVersion}; return m }))
	settle(t, w)
	assert.Equal(t, eve.K3sVersion, n.Server().Build)
}

func TestRollBack_OfTheLastMemberToRaiseEtcdStaysOnTheReleaseThatOpensIt(t *testing.T) {
	w, n := lastToUpdate(t)
	failAfterAWrite(t, w, n, eve.K3sVersion)
	assert.Equal(t, k3s.Binary(eve.K3sVersion), n.Text(actions.EVEK3sBinary))
	assert.Contains(t, n.Text(eve.UpdateStatusFile), "set k3s.version to another release of v1.34")

	update(t, w, n, laterPatch)
	assert.Equal(t, laterPatch, n.Server().Build)
	assert.True(t, hasTrialWrite(n))
}

// plantPods gives a node a virtual machine and an application, and returns them
// with the pods that serve volumes.
func plantPods(t *testing.T, n *sim.Node) []*kube.Object {
	t.Helper()
	api := n.Server().Datastore
	for name, owner := range map[string]string{"virt-launcher-vm": "VirtualMachineInstance", "application": "ReplicaSet"} {
		api.Create(kube.Ref(kube.Pod, "default/"+name), actions.Ref{}, kube.Doc{
			"metadata": kube.Doc{"ownerReferences": []any{kube.Doc{"kind": owner}}}, "spec": kube.Doc{"nodeName": n.Name},
		})
	}
	var spared []*kube.Object
	for _, pod := range api.Of(kube.Pod) {
		if pod.Namespace == "default" || pod.Label("longhorn.io/component") != "" {
			require.NoError(t, api.Patch(pod.Ref, kube.At("yes", "metadata", "labels", "original")))
			spared = append(spared, pod)
		}
	}
	require.Len(t, spared, 4)
	return spared
}

func TestWatchers_AreRestartedWhenRevisionsGoBackwardsAndMachinesAreNot(t *testing.T) {
	for name, rewind := range map[string]func(*testing.T, *sim.World, *sim.Node){
		"founding":  func(_ *testing.T, w *sim.World, _ *sim.Node) { w.CreateCluster(eve.Replicated) },
		"roll-back": func(t *testing.T, w *sim.World, n *sim.Node) { failAfterAWrite(t, w, n, sim.NextK3s) },
		"founding, with the runner killed": func(_ *testing.T, w *sim.World, n *sim.Node) {
			w.CreateCluster(eve.Replicated)
			w.Reach(n, "rewire")
			n.CrashRunner()
		},
	} {
		t.Run(name, func(t *testing.T) {
			w, n := upToDate(t)
			spared := plantPods(t, n)
			rewind(t, w, n)
			settle(t, w)
			pass(t, w, time.Minute)
			assert.Empty(t, n.Server().DeafPods())
			for _, pod := range spared {
				assert.Equal(t, "yes", n.Server().Datastore.Get(pod.Ref).Label("original"), pod.Name)
			}
		})
	}
}
