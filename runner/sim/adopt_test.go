package sim_test

import (
	"context"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

// legacy is a kind of node that another program has left. It is the last of its world.
type legacy struct {
	name   string
	from   sim.Origin
	author sim.Author
	// history brings the node to where the other program stopped.
	history func(*sim.World, *sim.Node)
	// set and gone are the files, below /var/lib, that the other program would have and lack.
	set  map[string]string
	gone []string
	// edit makes any other change to the disks.
	edit func(*sim.Node, machine.Files)
	// stale keeps the record from before the history, as a rollback of EVE does.
	stale bool
	// installs matches the namespaces that lack their add-on.
	installs string
	// newIdentity says that the node is to join, or to return from, another's cluster.
	newIdentity bool
}

// prepare leaves the node switched off.
func (l legacy) prepare(w *sim.World) {
	const record = sim.StoreDir + "/state.json"
	n := w.Nodes[len(w.Nodes)-1]
	if l.from.Stage != sim.Unused {
		w.Start()
	}
	old := n.Offline().Text(record)
	if l.history != nil {
		w.PowerOn()
		l.history(w, n)
	}
	disk := n.Disown(l.author)
	for name, content := range l.set {
		machine.Must(disk.Publish("/var/lib/"+name, content))
	}
	for _, name := range l.gone {
		machine.Must(files.Remove(disk, "/var/lib/"+name))
	}
	if l.edit != nil {
		l.edit(n, disk)
	}
	if n.InheritMarkers(); l.stale {
		machine.Must(disk.Publish(record, old))
	}
}

func (l legacy) scenario() sim.Scenario {
	return sim.Scenario{Name: l.name, From: l.from, Prepare: l.prepare, Play: (*sim.World).PowerOn}
}

func until(state fsm.State) func(*sim.World, *sim.Node) {
	return func(w *sim.World, n *sim.Node) { w.Reach(n, state) }
}

// converting goes towards a cluster as far as a state, or with "running" all the way.
func converting(kind eve.ClusterType, state fsm.State) func(*sim.World, *sim.Node) {
	return func(w *sim.World, n *sim.Node) {
		if w.CreateCluster(kind); state == "running" {
			w.Settle()
		}
		w.Reach(n, state)
	}
}

func leaving(state fsm.State) func(*sim.World, *sim.Node) {
	return func(w *sim.World, n *sim.Node) {
		if w.DeleteCluster(); state == "running" {
			w.Settle()
		}
		w.Reach(n, state)
	}
}

func installingLegacies() []legacy {
	const all = "kubevirt|cdi|longhorn-system"
	return []legacy{
		{name: "fresh", from: sim.Blank(1), installs: all},
		{name: "k3s without its marker", from: sim.Blank(1), history: until("multus"), gone: []string{"k3s_installed_unpacked"}, installs: all},
		{name: "half installed", from: sim.Blank(1), history: until("cdi"), installs: all},
		{name: "CDI marked in vain", from: sim.Blank(1), history: until("cdi"), set: map[string]string{"kubevirt_initialized": ""}, installs: "cdi|longhorn-system"},
		{name: "installed, before the snapshot", from: sim.Blank(1), history: until("snapshot")},
		{name: "installed, in mid-snapshot", from: sim.Blank(1), history: until("snapshot"), edit: func(_ *sim.Node, disk machine.Files) {
			machine.Must(files.Copy(context.Background(), disk, "/var/lib/k3s", sim.OlderSnapshotDir+"/k3s"))
		}},
	}
}

func standaloneLegacies() []legacy {
	one, later := sim.Standalone(1), sim.Origin{Nodes: 1, Stage: sim.Installed, ZFS: true, Later: true}
	return []legacy{
		{name: "standalone, older snapshot", from: one},
		{name: "standalone, snapshot in the vault", from: later, author: sim.LaterScript, set: map[string]string{"applied-kube-version": "3\n"}},
		{name: "standalone, slim snapshot", from: later, author: sim.GoDaemon},
		{name: "standalone, snapshot half moved", from: one, edit: func(_ *sim.Node, disk machine.Files) {
			const db = "/rancher/k3s/server/db"
			machine.Must(files.Copy(context.Background(), disk, sim.OlderSnapshotDir+db, sim.SnapshotDir+db))
		}},
		{name: "standalone, no snapshot", from: one, edit: func(n *sim.Node, disk machine.Files) {
			n.ExpectNoSnapshot()
			machine.Must(files.Remove(disk, sim.OlderSnapshotDir))
		}},
		{name: "standalone, k3s without its marker", from: one, gone: []string{"k3s_installed_unpacked"}},
		{name: "rolled back, nothing changed", from: one, author: sim.LaterScript, stale: true},
	}
}

func clusterLegacies() []legacy {
	one, two := sim.Standalone(1), sim.Standalone(2)
	marked := map[string]string{"edge-node-cluster-mode": ""}
	wanted := func(w *sim.World, _ *sim.Node) { w.CreateCluster(eve.Replicated) }
	base := converting(eve.Base, "running")
	return []legacy{
		{name: "founder", from: sim.Cluster(1)},
		{name: "member", from: sim.Cluster(2)},
		{name: "member, later paths", from: sim.Origin{Nodes: 2, Stage: sim.Clustered, ZFS: true, Later: true}, author: sim.GoDaemon},
		{name: "base mode", from: one, history: base},
		{name: "base mode, later marker", from: one, author: sim.GoDaemon, history: base, set: map[string]string{"native-kubernetes-mode": ""}, gone: []string{"base-k3s-mode"}},
		{name: "base mode, both markers", from: one, author: sim.LaterScript, history: base, set: map[string]string{"native-kubernetes-mode": ""}},
		{name: "base mode, half removed", from: one, history: converting(eve.Base, "remove-cdi")},
		{name: "founder, marked too early", from: one, history: wanted, set: marked},
		{name: "founder, token rotated", from: one, history: converting(eve.Replicated, "found-etcd"), set: marked},
		{name: "founder, half migrated", from: one, set: marked, history: func(w *sim.World, n *sim.Node) {
			wanted(w, n)
			w.Await("half of the data in etcd", func() bool { return len(w.Fleet.Clusters) > 0 && len(w.Fleet.Clusters[0].All()) > 0 })
		}},
		{name: "joiner, marked too early", from: two, history: wanted, set: marked, newIdentity: true},
		{name: "joiner, identity dropped", from: two, history: converting(eve.Replicated, "join"), gone: []string{"transition-to-cluster"}, newIdentity: true},
		{name: "joiner, in etcd", from: two, author: sim.GoDaemon, history: converting(eve.Replicated, "rewire"), set: map[string]string{"transition-to-cluster": "1772366400 2"}},
		{name: "rolled back, joined since", from: two, author: sim.LaterScript, history: converting(eve.Replicated, "running"), stale: true},
	}
}

func leavingLegacies() []legacy {
	rebooting := leaving("leave-reboot")
	halfRestored := func(copied ...string) func(*sim.Node, machine.Files) {
		return func(_ *sim.Node, disk machine.Files) {
			machine.Must(files.Empty(disk, "/var/lib"))
			for _, name := range copied {
				machine.Must(files.Copy(context.Background(), disk, sim.OlderSnapshotDir+name, "/var/lib"+name))
			}
		}
	}
	return []legacy{
		{name: "about to leave", from: sim.Cluster(1), history: rebooting},
		{name: "about to leave, cluster marker cleared", from: sim.Cluster(2), author: sim.GoDaemon, history: rebooting, gone: []string{"edge-node-cluster-mode"}, newIdentity: true},
		{name: "restore cut after the wipe", from: sim.Cluster(1), history: rebooting, edit: halfRestored(), newIdentity: true},
		{name: "restore cut in the copy", from: sim.Cluster(1), history: rebooting, edit: halfRestored("/k3s", "/k3s_installed_unpacked", "/multus_initialized", "/rancher/k3s/server/db"), newIdentity: true},
		{name: "rolled back, left since", from: sim.Cluster(1), author: sim.LaterScript, history: leaving("running"), stale: true},
	}
}

func legacies() []legacy {
	return slices.Concat(installingLegacies(), standaloneLegacies(), clusterLegacies(), leavingLegacies())
}

// The world's own checks see to the user's data, and to the mode that the node ends in.
func TestAdopt_EveryKindOfNode(t *testing.T) {
	installing := regexp.MustCompile(`^apply (?:Deployment|DaemonSet) (kubevirt|cdi|longhorn-system)/`)
	for _, l := range legacies() {
		t.Run(l.name, func(t *testing.T) {
			w := world(t, l.from)
			n := w.Nodes[len(w.Nodes)-1]
			l.prepare(w)
			identity, hadK3s := n.Offline().Text(caKey), n.Offline().Exists("/var/lib/k3s/bin/k3s")
			if hadK3s || l.installs == "" {
				w.Releases.Missing = []string{eve.K3sVersion}
			}
			adoptions := n.Entered("adopt")
			for _, effect := range w.Effects(func() { settle(t, w); pass(t, w, 2*time.Minute) }) {
				if m := installing.FindStringSubmatch(effect.What); m != nil {
					assert.Regexp(t, "^("+l.installs+")$", m[1], "it is installed again")
				}
			}
			assert.True(t, n.Exists("/var/lib/k3s_installed_unpacked"), "the script would hang without it")
			if identity != "" && !l.newIdentity {
				assert.Equal(t, identity, n.Text(caKey))
			}
			if l.history != nil || !l.stale {
				assert.Equal(t, adoptions+1, n.Entered("adopt"))
			}

			// What it has adopted serves it through a cluster's whole life.
			w.Releases.Missing = nil
			if n.Wish == nil {
				w.CreateCluster(eve.Replicated)
				settle(t, w)
			}
			w.DeleteCluster()
			settle(t, w)
		})
	}
}

func adopting(name string) sim.Scenario {
	all := legacies()
	return all[slices.IndexFunc(all, func(l legacy) bool { return l.name == name })].scenario()
}

func TestAdopt_CutWhileFinishingARestore(t *testing.T) {
	sweepSteps(t, adopting("restore cut in the copy"),
		"create /var/lib/rancher/k3s/server/token", "/files/var/lib/rancher")
}

func TestAdopt_AGapBeforeTheClustersIDIsKnownCostsNoNodeOnItsWayToBaseMode(t *testing.T) {
	requireClean(t, simulator().Report(sim.Run{Scenario: adopting("base mode, half removed"), Faults: []sim.Fault{{Kind: sim.Gap, At: 2}}}))
}

func TestAdopt_TheSnapshotReachesTheVaultOnceThereIsRoom(t *testing.T) {
	requireClean(t, simulator().Report(sim.Run{Scenario: adopting("restore cut in the copy"), Faults: []sim.Fault{{Kind: sim.Full, At: 6}}}))
}

func TestAdopt_NodePasswordCannotBeSavedAtFirst(t *testing.T) {
	sweepSteps(t, adopting("standalone, older snapshot"), "k3s-passwd-secret-stale", "k3s-node-password")
}

func TestAdopt_SlimSnapshotBringsNoMarkerWithoutItsWork(t *testing.T) {
	sweepSteps(t, adopting("about to leave, cluster marker cleared"), "debuguser-initialized", "user.yaml")
}

func TestAdopt_StopFlagIsHonouredAtBothPaths(t *testing.T) {
	for _, flag := range []string{"/var/lib/k3s-stop", "/run/kube/k3s-stop"} {
		w := world(t, sim.Standalone(1))
		n := w.Nodes[0]
		disk := n.Disown(sim.LaterScript)
		n.PowerOn()
		if flag[:4] == "/run" {
			disk = n.Files
			require.NoError(t, disk.Write("/usr/bin/cluster-utils.sh", "K3S_STOP_FLAG="+flag, 0o755)) // as from April
		}
		require.NoError(t, disk.Write(flag, "", 0o644))
		pass(t, w, time.Minute)
		assert.Empty(t, n.Processes("k3s"), flag)
		require.NoError(t, n.Remove(flag))
		settle(t, w)
	}
}

func TestAdopt_LaterGenerationIsNeverLowered(t *testing.T) {
	w := world(t, sim.Standalone(1))
	n := w.Nodes[0]
	require.NoError(t, n.Disown(sim.LaterScript).Publish(sim.AppliedMarker, "3\n"))
	settle(t, w)
	pass(t, w, 2*time.Minute)
	assert.Equal(t, "3\n", n.Text(sim.AppliedMarker))
}
