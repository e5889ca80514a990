package sim_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
)

// flow is something that the last node of a world goes through.
type flow struct {
	name  string
	from  sim.Origin
	begin func(*sim.World, *sim.Node)
	// states are those in which the power is cut, each in a world of its own.
	states string
}

func storedFlows() []flow {
	return slices.Concat(clusterFlows(), upkeepFlows(), cureFlows(), hostFlows())
}

func rest(w *sim.World, _ *sim.Node) { w.Pass(2 * time.Minute) }

func onZFS(o sim.Origin) sim.Origin {
	o.ZFS, o.Later = true, true
	return o
}

func clusterFlows() []flow {
	create := func(kind eve.ClusterType) func(*sim.World, *sim.Node) {
		return func(w *sim.World, _ *sim.Node) { w.CreateCluster(kind) }
	}
	leave := func(w *sim.World, n *sim.Node) { rest(w, n); w.DeleteCluster() }
	return []flow{
		{"standalone", sim.Standalone(1), rest, "running"},
		{"standalone on ZFS", onZFS(sim.Standalone(1)), rest, "running"},
		{"member", sim.Cluster(3), rest, "running"},
		{"member on ZFS", onZFS(sim.Cluster(2)), rest, "running"},
		{"founding", sim.Standalone(1), create(eve.Replicated), "accept-wish rotate-token found-etcd"},
		{"base mode", sim.Standalone(1), create(eve.Base), "remove-cdi"},
		{"joining", sim.Standalone(2), create(eve.Replicated), "await-peer stop-standalone drop-identity join rewire"},
		{"leaving", sim.Cluster(2), leave, "record-leave leave-reboot restore wipe-replicas"},
		{"leaving on ZFS", onZFS(sim.Cluster(1)), leave, "leave-reboot restore"},
	}
}

func upkeepFlows() []flow {
	release := func(defect k3s.Defect) func(*sim.World, *sim.Node) {
		return func(w *sim.World, _ *sim.Node) {
			w.Fleet.Defects[sim.NextK3s] = defect
			w.AskForRelease(sim.NextK3s)
		}
	}
	override := func(text string) func(*sim.World, *sim.Node) {
		return func(w *sim.World, _ *sim.Node) { w.AskForOverride(text) }
	}
	outdate := func(w *sim.World, n *sim.Node) {
		n.Shutdown()
		w.Outdate("kubevirt", "longhorn")
		n.PowerOn()
	}
	rename := func(w *sim.World, n *sim.Node) {
		w.Expect(n.TakeName("renamed") == nil, "the name to be published")
		n.Cut(actionstest.LoseAll())
	}
	return []flow{
		{"updating", sim.Standalone(1), release(k3s.Sound), "back-up-k3s switch-k3s verify-k3s finish-update"},
		{"updating members", sim.Cluster(3), release(k3s.Sound), "switch-k3s verify-k3s"},
		{"rolling back", sim.Standalone(1), release(k3s.Crashes), "verify-k3s roll-back-k3s verify-old-k3s reject-update running"},
		{"overriding", sim.Standalone(1), override(sim.GoodOverride), "verify-override"},
		{"reverting", sim.Standalone(1), override(sim.BadOverride), "revert-override"},
		{"updating add-ons", sim.Standalone(1), outdate, "update-kubevirt"},
		{"renaming", onZFS(sim.Standalone(1)), rename, "inherit-node retire-node"},
		{"changing the token", sim.Cluster(1), func(w *sim.World, _ *sim.Node) { w.ChangeToken() }, "rotate-cluster-token"},
	}
}

func cureFlows() []flow {
	spoilSQLite := func(w *sim.World, n *sim.Node) {
		n.AskBackup()
		n.Shutdown()
		w.Expect(n.Offline().Publish(k3s.SQLiteFile, "noise") == nil, "the datastore to be spoiled")
		n.InheritMarkers()
		n.ExpectLoss()
		n.PowerOn()
	}
	spoilEtcd := func(w *sim.World, n *sim.Node) { rest(w, n); n.SpoilEtcd(k3s.EtcdBackend, "noise") }
	move := func(w *sim.World, n *sim.Node) { rest(w, n); n.Readdress(elsewhere(2)) }
	bringBack := func(w *sim.World, n *sim.Node) {
		w.CreateCluster(eve.Base)
		w.Settle()
		w.DeleteCluster()
		w.Settle()
		n.ExpectRestore()
		w.Expect(n.Write(actions.RunDir+"/restore", n.Entry("base-mode"), 0o600) == nil, "the entry to be asked for")
	}
	return []flow{
		{"restoring a backup", sim.Standalone(1), spoilSQLite, "restore-datastore running"},
		{"bringing back", sim.Standalone(1), bringBack, "make-way bring-back"},
		{"repairing a member", sim.Cluster(3), spoilEtcd, "set-etcd-aside"},
		{"repairing the only member", sim.Cluster(1), spoilEtcd, "rewind-etcd running"},
		{"moving", sim.Cluster(3), move, "readdress-member"},
	}
}

func hostFlows() []flow {
	join := func(w *sim.World, n *sim.Node) {
		w.ConfigureCluster()
		n.Configure(func(s *actions.Settings) { s.Cluster.DropObjects = true })
	}
	update := func(w *sim.World, _ *sim.Node) {
		for _, n := range w.Nodes {
			n.Configure(func(s *actions.Settings) { s.Versions.K3s = sim.NextK3s })
		}
	}
	leave := func(_ *sim.World, n *sim.Node) {
		n.Configure(func(s *actions.Settings) {
			s.Cluster = actions.ClusterSettings{Role: actions.AsStandalone, Leave: true}
		})
	}
	return []flow{
		{"host", sim.Hosts(1, sim.Installed), rest, "running"},
		{"servers and an agent", sim.Hosts(4, sim.Clustered), rest, "running"},
		{"host joining", sim.Hosts(2, sim.Installed), join, "drop-identity join"},
		{"host updating", sim.Hosts(1, sim.Installed), update, "switch-k3s verify-k3s"},
		{"agent updating", sim.Hosts(4, sim.Clustered), update, "verify-k3s"},
		{"server leaving", sim.Hosts(3, sim.Clustered), leave, "forsake-cluster"},
	}
}

// halfway returns a world that has lost power with its last node half through a state.
func (f flow) halfway(t *testing.T, state fsm.State) *sim.World {
	t.Helper()
	begun := func() (*sim.World, *sim.Node) {
		w := world(t, f.from)
		n := w.Nodes[len(w.Nodes)-1]
		if ofHosts(w) {
			w.Start()
		} else {
			w.StartUpToDate()
		}
		f.begin(w, n)
		return w, n
	}
	w, n := begun()
	var within []int
	for i, point := range w.Effects(func() { w.Pass(15 * time.Minute) }) {
		if point.Node == n.Name && point.State == state {
			within = append(within, i+1)
		}
	}
	if state != "running" {
		require.NotEmpty(t, within, "%s has no side effect in %s", f.name, state)
		w, n = begun()
		w.Inject(sim.Fault{Kind: sim.Cut, At: within[len(within)*2/3]})
		w.Await("the cut", func() bool { return !n.On() && n.Entered(state) > 0 })
	}
	for _, n := range w.Nodes {
		n.PowerOff(actionstest.LoseAll())
	}
	require.NoError(t, w.Err())
	return w
}
