package sim_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/states/k3sflow"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

const (
	kubeVirtMarker  = "/var/lib/kubevirt_initialized"
	longhornMarker  = "/var/lib/longhorn_initialized"
	firstBootMarker = "/var/lib/all_components_initialized"
)

func apiOf(n *sim.Node) *k3s.Datastore { return n.Server().Datastore }

func kubeVirtOf(n *sim.Node) string {
	return kube.Field[string](apiOf(n).Find(kube.KubeVirt, "kubevirt/kubevirt"), "status", "observedKubeVirtVersion")
}

func degradation(n *sim.Node) string { return strings.Join(n.Report().Degraded, "\n") }

// withoutImage boots blank nodes whose registry lacks one image, until the last is running.
func withoutImage(t *testing.T, nodes int, image string) (*sim.World, *sim.Node) {
	t.Helper()
	w := world(t, sim.Blank(nodes))
	w.Fleet.Registry = k3s.Registry{image: {Fails: true}}
	w.PowerOn()
	for _, n := range w.Nodes {
		w.Reach(n, lifecycle.Running)
	}
	pass(t, w, time.Minute)
	return w, w.Nodes[nodes-1]
}

func TestImage_DecidesTheVersionsOfAFirstBoot(t *testing.T) {
	w := world(t, sim.Blank(1))
	n := w.Nodes[0]
	n.Image, n.Later = eve.NewAugustImage(), true
	w.StartUpToDate()
	require.NoError(t, w.Err())
	assert.Equal(t, "v1.7.3", kubeVirtOf(n))
	assert.Contains(t, strings.Join(n.Names("/persist/vault/nodefsm/manifests"), " "), "v1.7.3%2Fkubevirt-cr.yaml")
	assert.Equal(t, "3\n", n.Text(sim.AppliedMarker))
	assert.Empty(t, n.Reported(), "a first install is no update")
}

func TestImage_ANewerOneUpdatesKubeVirtAndAnOlderOneLeavesIt(t *testing.T) {
	w := world(t, sim.Standalone(1))
	n := w.Nodes[0]
	w.StartUpToDate()
	march := n.Image
	n.Shutdown()
	n.Image, n.Later = eve.NewAugustImage(), true
	w.Fleet.Registry = k3s.Registry{"virt-handler": {Takes: 50 * time.Minute}}
	w.PowerOn()
	for n.Reported() != "longhorn completed" && w.Err() == nil && w.Site.Elapsed() < 3*time.Hour {
		w.Pass(10 * time.Second)
		require.NotContains(t, n.Reported(), "failed", "a slow pull is progress")
	}
	require.Equal(t, "v1.7.3", kubeVirtOf(n), "the update is reported as over only when it is")
	settle(t, w)
	assert.Equal(t, "3\n", n.Text(sim.AppliedMarker))
	assert.EqualValues(t, 3, kube.Field[float64](apiOf(n).Find(kube.Deployment, "kubevirt/virt-operator"), "spec", "replicas"))

	n.Shutdown()
	n.Image, w.Fleet.Registry = march, nil
	settle(t, w)
	pass(t, w, 10*time.Minute)
	assert.Equal(t, "v1.7.3", kubeVirtOf(n))
	assert.Equal(t, "3\n", n.Text(sim.AppliedMarker))
}

func TestImage_AnAddOnThatIsBehindIsUpdatedWhateverTheMarkerSays(t *testing.T) {
	w := world(t, sim.Standalone(1))
	n := w.Nodes[0]
	n.Image, n.Later = eve.NewAugustImage(), true
	require.NoError(t, n.Offline().Publish(sim.AppliedMarker, "3\n")) // the script records a failed update too
	settle(t, w)
	pass(t, w, 10*time.Minute)
	assert.Equal(t, "v1.7.3", kubeVirtOf(n))
}

func TestFirstBoot_MarkersAndSnapshotWaitForWorkingAddOns(t *testing.T) {
	for image, marker := range map[string]string{"virt-handler": kubeVirtMarker, "cdi-deployment": kubeVirtMarker, "instance-manager": longhornMarker} {
		t.Run(image, func(t *testing.T) {
			w := world(t, sim.Blank(1))
			n := w.Nodes[0]
			w.Fleet.Registry = k3s.Registry{image: {Fails: true}}
			w.PowerOn()
			pass(t, w, 10*time.Minute)
			require.Equal(t, lifecycle.AddOnsReady, n.State())
			assert.False(t, n.Exists(marker) || n.Exists(sim.SnapshotDir))
			w.Fleet.Registry = nil
			settle(t, w)
			assert.True(t, n.Exists(marker) && n.Exists(sim.SnapshotDir))
		})
	}
}

func TestFirstBoot_ASlowPullIsProgressAndIsShown(t *testing.T) {
	w := world(t, sim.Blank(1))
	n := w.Nodes[0]
	w.Fleet.Registry = k3s.Registry{"longhorn-manager": {Takes: 40 * time.Minute}}
	w.PowerOn()
	pass(t, w, 31*time.Minute)
	require.Equal(t, lifecycle.AddOnsReady, n.State())
	assert.Empty(t, n.Report().LastError)
	assert.Regexp(t, `longhorn-manager.*1\.\d of 2\.0 MB`, n.Report().WaitingFor)
	settle(t, w)
	assert.Equal(t, 1, n.Entered(lifecycle.Snapshot))
	assert.Zero(t, n.Entered(lifecycle.DeferAddOns))
}

func TestFirstBoot_APullThatStallsIsNoProgress(t *testing.T) {
	w := world(t, sim.Blank(1))
	n := w.Nodes[0]
	w.Fleet.Registry = k3s.Registry{"instance-manager": {Takes: time.Hour, StallsAfter: 5 * time.Minute}}
	w.PowerOn()
	pass(t, w, 25*time.Minute)
	require.Equal(t, lifecycle.Running, n.State())
	assert.Contains(t, degradation(n), "Longhorn")
}

func TestMissingAddOn_HoldsBackOnlyWhatNeedsIt(t *testing.T) {
	w, n := withoutImage(t, 1, "virt-operator")
	assert.Regexp(t, `^KubeVirt .*$`, degradation(n))
	assert.Contains(t, statusOf(t, n), "Image missing")
	assert.True(t, n.Exists(longhornMarker))
	assert.False(t, n.Exists(kubeVirtMarker) || n.Exists(firstBootMarker) || n.Exists(sim.SnapshotDir), "the script would go on with its first boot")

	n.Shutdown()
	w.PowerOn()
	pass(t, w, 5*time.Minute)
	require.Equal(t, lifecycle.Running, n.State())
	assert.Equal(t, 1, n.Entered(lifecycle.AddOnsReady), "a reboot does not begin the wait again")
	assert.Contains(t, degradation(n), "KubeVirt")

	const patch = "v1.34.3+k3s1"
	require.NoError(t, n.SetK3sVersion(patch))
	w.Await("the update of k3s to be reported as over", func() bool { return n.Reported() == "longhorn completed" })
	require.NoError(t, w.Err())
	assert.Equal(t, patch, n.Server().Build)

	require.NoError(t, n.SetOverride(sim.BadOverride))
	w.Reach(n, k3sflow.RevertOverride)
	pass(t, w, 5*time.Minute)
	assert.NoError(t, n.Server().Ready(), "an override gets its trial, as on any installed node")
}

func TestMissingAddOn_StatusNamesTheClusterThatWaits(t *testing.T) {
	w := world(t, sim.Blank(1))
	w.Fleet.Registry = k3s.Registry{"virt-operator": {Fails: true}}
	w.PowerOn()
	c := w.CreateCluster(eve.Replicated)
	pass(t, w, 5*time.Minute)
	assert.Contains(t, w.Nodes[0].Report().WaitingFor, c.ID)
}

func TestMissingAddOn_TheNodeJoinsAndLeavesByAFirstBoot(t *testing.T) {
	w, n := withoutImage(t, 2, "virt-operator")
	w.CreateCluster(eve.Replicated)
	pass(t, w, 10*time.Minute)
	for _, n := range w.Nodes {
		require.Equal(t, lifecycle.Running, n.State())
		require.Equal(t, lifecycle.Cluster, n.Report().Mode)
		assert.Contains(t, degradation(n), "KubeVirt")
		assert.True(t, n.Exists(firstBootMarker), "or the script would take a snapshot of a member")
	}

	w.DeleteCluster()
	w.Reach(n, k3sflow.K3sInstall)
	w.Fleet.Registry = nil
	settle(t, w)
	assert.Empty(t, degradation(n))
	assert.True(t, n.Exists(sim.SnapshotDir))
}

func TestMissingAddOn_ComesGoodInACluster(t *testing.T) {
	w, n := withoutImage(t, 2, "virt-operator")
	w.CreateCluster(eve.Replicated)
	pass(t, w, 10*time.Minute)
	w.Fleet.Registry = nil
	settle(t, w)
	pass(t, w, 5*time.Minute)
	assert.Empty(t, degradation(n))
	assert.True(t, n.Exists(kubeVirtMarker))
	assert.False(t, n.Exists(sim.SnapshotDir))
}

func TestMissingAddOn_IsNoLossInBaseMode(t *testing.T) {
	w, n := withoutImage(t, 1, "longhorn-manager")
	w.CreateCluster(eve.Base)
	settle(t, w)
	pass(t, w, 5*time.Minute)
	assert.Empty(t, degradation(n))
	assert.Nil(t, apiOf(n).Find(kube.Namespace, "longhorn-system"))
}

func TestMissingAddOn_ADownloadThatFailsIsTriedUntilItWorks(t *testing.T) {
	w := world(t, sim.Blank(1))
	n := w.Nodes[0]
	w.Releases.ManifestsDown = true
	w.PowerOn()
	w.Reach(n, lifecycle.Running)
	pass(t, w, time.Minute)
	assert.Regexp(t, `^KubeVirt .*\nCDI .*$`, degradation(n))
	assert.Contains(t, statusOf(t, n), "Release server down")
	assert.True(t, n.Exists(longhornMarker))

	w.Releases.ManifestsDown = false
	w.Reach(n, lifecycle.Snapshot)
	settle(t, w)
	assert.Empty(t, degradation(n))
	assert.True(t, n.Exists(firstBootMarker) && n.Exists(sim.SnapshotDir), "the node was still as new")
}

func TestFirstBoot_HasItsManifestsBeforeK3sIsUp(t *testing.T) {
	w := world(t, sim.Blank(1))
	n := w.Nodes[0]
	w.PowerOn()
	w.Reach(n, k3sflow.NodeReady)
	w.Releases.Down = true
	w.Reach(n, lifecycle.Running)
	assert.Empty(t, degradation(n))
}

func TestBaseMode_ARemovalByForceShowsInTheHistory(t *testing.T) {
	w := started(t, sim.Standalone(1))
	w.Releases.ManifestsDown = true // so there is no uninstall job
	w.CreateCluster(eve.Base)
	pass(t, w, time.Hour)
	assert.Regexp(t, "by force: .*uninstall.yaml.*"+string(actions.RemovalForced), w.Nodes[0].Text(sim.StoreDir+"/journal.jsonl"))
}

func TestMissingAddOn_NoLateSnapshotHoldsAWorkload(t *testing.T) {
	w, n := withoutImage(t, 1, "virt-operator")
	apiOf(n).Create(kube.Ref("v1/PersistentVolumeClaim", "eve-kube-app/disk"), actions.Ref{}, nil)
	k3sProcess := n.Server()
	w.Fleet.Registry = nil
	pass(t, w, 10*time.Minute)
	settle(t, w)
	assert.Empty(t, degradation(n))
	assert.True(t, n.Exists(firstBootMarker))
	assert.False(t, n.Exists(sim.SnapshotDir))
	assert.Same(t, k3sProcess, n.Server())
}

func TestMissingAddOn_ANewerImageMayBringOneThatWorks(t *testing.T) {
	w, n := withoutImage(t, 1, "virt-operator")
	n.Shutdown()
	n.Image, n.Later = eve.NewAugustImage(), true
	w.PowerOn()
	pass(t, w, 5*time.Minute)
	assert.Equal(t, "v1.7.3", kube.Tag(apiOf(n).Find(kube.Deployment, "kubevirt/virt-operator")))
}

func TestMissingAddOn_ABrokenManifestHoldsUpNeitherFirstBootNorRewire(t *testing.T) {
	for _, name := range []string{"/etc/multus-daemonset.yaml", "/etc/debuguser-role-binding.yaml", "/etc/external-boot-image.tar", "/etc/lh-cfg-v1.9.1.yaml", "/etc/descheduler_rbac.yaml"} {
		t.Run(name, func(t *testing.T) {
			w := world(t, sim.Blank(1))
			n := w.Nodes[0]
			w.PowerOn()
			require.NoError(t, n.Write(name, "{", 0o644))
			w.CreateCluster(eve.Replicated)
			pass(t, w, 90*time.Minute)
			require.Equal(t, lifecycle.Running, n.State())
			assert.Equal(t, lifecycle.Cluster, n.Report().Mode)
			assert.Contains(t, statusOf(t, n), name)

			n.Shutdown()
			settle(t, w)
			pass(t, w, 5*time.Minute)
			assert.Empty(t, degradation(n))
			assert.NotNil(t, apiOf(n).Find(kube.ConfigMap, "kube-system/descheduler-policy-configmap"))
		})
	}
}

func TestMissingAddOn_ACrashingK3sIsNotTakenForOne(t *testing.T) {
	w := world(t, sim.Blank(1))
	n := w.Nodes[0]
	w.PowerOn()
	w.Reach(n, lifecycle.AddOnsReady)
	w.Fleet.Defects[eve.K3sVersion] = k3s.Crashes
	n.KillK3s()
	pass(t, w, time.Hour)
	assert.Equal(t, lifecycle.AddOnsReady, n.State())
}

// withVolumes starts three members, with an application on the last whose volumes
// have one, two and three replicas.
func withVolumes(t *testing.T) (*sim.World, *sim.Node) {
	t.Helper()
	w := world(t, sim.Cluster(3))
	settle(t, w)
	n := w.Nodes[2]
	api := apiOf(n)
	api.AddVolume("one", "node3")
	api.AddVolume("two", "node1", "node3")
	api.AddVolume("three", "node1", "node2", "node3")
	api.Create(kube.Ref(kube.Pod, "eve-kube-app/application"), actions.Ref{}, kube.Doc{
		"metadata": kube.At("two", "labels", kube.VolumeLabel), "spec": kube.Doc{"nodeName": n.Name},
	})
	pass(t, w, time.Minute)
	return w, n
}

func breakTies(w *sim.World, n *sim.Node) {
	c := *n.Wish
	c.TieBreaker = n.UUID
	for _, member := range w.Nodes {
		member.Want(&c)
	}
}

func TestTieBreaker_LonghornStaysUntilItsVolumesHaveLeft(t *testing.T) {
	w, n := withVolumes(t)
	breakTies(w, n)
	settle(t, w)
	api := apiOf(n)
	left := api.Replicas("nodeID", n.Name)
	require.Len(t, left, 1)
	assert.Equal(t, "three", kube.Field[string](left[0], "spec", "volumeName"), "which has no other node to go to")
	assert.Len(t, api.Replicas("volumeName", "one"), 1)
	assert.Len(t, api.Replicas("volumeName", "two"), 2)
}

func TestTieBreaker_FinishesWhatTheScriptLeftStuck(t *testing.T) {
	w, n := withVolumes(t)
	api := apiOf(n)
	require.NoError(t, api.Patch(kube.Ref(kube.Node, n.Name), kube.At(true, "spec", "unschedulable")))
	for _, member := range w.Nodes {
		require.NoError(t, api.Patch(kube.Ref(kube.Node, member.Name), kube.At(strconv.FormatBool(member == n), "metadata", "labels", "tie-breaker-node")))
	}
	for _, set := range api.Of(kube.DaemonSet) {
		if set.Namespace == "longhorn-system" {
			require.NoError(t, api.Patch(set.Ref, kube.At("false", "spec", "template", "spec", "nodeSelector", "tie-breaker-node")))
		}
	}
	pass(t, w, time.Minute)
	breakTies(w, n)
	settle(t, w)
}

func TestTieBreaker_DoesNotWaitForAMissingKubeVirt(t *testing.T) {
	w, n := withoutImage(t, 3, "virt-operator")
	w.CreateCluster(eve.Replicated, func(c *eve.Cluster) { c.TieBreaker = n.UUID })
	pass(t, w, 20*time.Minute)
	assert.True(t, kube.Field[bool](apiOf(n).Find(kube.Node, n.Name), "spec", "unschedulable"))
	w.Fleet.Registry = nil
	settle(t, w)
	pass(t, w, 5*time.Minute)
	assert.Empty(t, degradation(n))
}

func TestLonghorn_ANodeWithoutItsNameIsRepaired(t *testing.T) {
	w, n := withVolumes(t)
	ref := kube.Ref(kube.LonghornNode, "longhorn-system/"+n.Name)
	require.NoError(t, apiOf(n).Patch(ref, kube.Doc{"spec": kube.Doc{"name": nil}, "status": nil})) // as the script makes it
	pass(t, w, 3*time.Minute)
	assert.True(t, apiOf(n).Get(ref).Condition("Ready"))
}

func TestMissingAddOn_SurvivesACutAtEachOfItsSteps(t *testing.T) {
	sweepSteps(t, sim.Scenario{
		Name: "missing-addon", From: sim.Blank(1),
		Prepare: func(w *sim.World) {
			w.Tamper = func(_ *sim.Node, a *sim.Assembly) {
				a.Options.Deadlines = map[fsm.State]time.Duration{lifecycle.AddOnsReady: 30 * time.Second}
			}
		},
		Play: func(w *sim.World) {
			n := w.Nodes[0]
			w.Fleet.Registry = k3s.Registry{"virt-operator": {Fails: true}}
			w.PowerOn()
			w.Reach(n, lifecycle.Running)
			w.Fleet.Registry = nil
			w.Await("the end of first boot", func() bool { return n.On() && n.Exists(firstBootMarker) })
			w.Expect(n.Exists(sim.SnapshotDir), "a snapshot")
		},
	}, "addons-missing", "kubevirt_initialized", "all_components_initialized")
}
