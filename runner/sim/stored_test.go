package sim_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
)

// Each file here holds the disks of nodes as one release left them. None is ever made again.
const storedDir = "testdata/stored"

var storeAs = flag.String("store-as", "", "add this tree's nodes to "+storedDir+", under the name of its `release`") //nolint:gochecknoglobals // a test flag

// flow is something that the last node of a world goes through.
type flow struct {
	name  string
	from  sim.Origin
	begin func(*sim.World, *sim.Node)
	// states are those in which the power is cut, each in a world of its own.
	states string
}

func storedFlows() []flow {
	zfs := func(o sim.Origin) sim.Origin { o.ZFS, o.Later = true, true; return o }
	rest := func(w *sim.World, _ *sim.Node) { w.Pass(2 * time.Minute) }
	create := func(kind eve.ClusterType) func(*sim.World, *sim.Node) {
		return func(w *sim.World, _ *sim.Node) { w.CreateCluster(kind) }
	}
	leave := func(w *sim.World, n *sim.Node) { rest(w, n); w.DeleteCluster() }
	release := func(defect k3s.Defect) func(*sim.World, *sim.Node) {
		return func(w *sim.World, n *sim.Node) {
			w.Fleet.Defects[sim.NextK3s] = defect
			w.Expect(n.SetK3sVersion(sim.NextK3s) == nil, "the version to be set")
		}
	}
	override := func(w *sim.World, n *sim.Node) {
		w.Expect(n.SetOverride(sim.GoodOverride) == nil, "the override to be set")
	}
	return []flow{
		{"standalone", sim.Standalone(1), rest, "running"},
		{"standalone on ZFS", zfs(sim.Standalone(1)), rest, "running"},
		{"member", sim.Cluster(3), rest, "running"},
		{"member on ZFS", zfs(sim.Cluster(2)), rest, "running"},
		{"founding", sim.Standalone(1), create(eve.Replicated), "accept-wish rotate-token found-etcd"},
		{"base mode", sim.Standalone(1), create(eve.Base), "remove-cdi"},
		{"joining", sim.Standalone(2), create(eve.Replicated), "await-peer stop-standalone drop-identity join rewire"},
		{"leaving", sim.Cluster(2), leave, "record-leave leave-reboot restore wipe-replicas"},
		{"leaving on ZFS", zfs(sim.Cluster(1)), leave, "leave-reboot restore"},
		{"updating", sim.Standalone(1), release(k3s.Sound), "back-up-k3s switch-k3s verify-k3s finish-update"},
		{"updating a member", sim.Cluster(2), release(k3s.Sound), "switch-k3s verify-k3s"},
		{"rolling back", sim.Standalone(1), release(k3s.Crashes), "verify-k3s roll-back-k3s reject-update running"},
		{"overriding", sim.Standalone(1), override, "verify-override"},
	}
}

// halfway returns a world that has lost power with its last node half through a state.
func (f flow) halfway(t *testing.T, state fsm.State) *sim.World {
	t.Helper()
	begun := func() (*sim.World, *sim.Node) {
		w := world(t, f.from)
		n := w.Nodes[len(w.Nodes)-1]
		w.StartUpToDate()
		f.begin(w, n)
		return w, n
	}
	w, n := begun()
	var within []int
	for i, point := range w.Effects(func() { w.Pass(5 * time.Minute) }) {
		if point.Node == n.Name && point.State == state {
			within = append(within, i+1)
		}
	}
	if state != "running" {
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

func storedState(t *testing.T, n *sim.Node) fsm.State {
	t.Helper()
	record, err := runner.ReadRecord[actions.Memory](n.Offline(), sim.StoreDir)
	require.NoError(t, err, n.Name)
	return record.State
}

func TestStored_AddThisRelease(t *testing.T) {
	if *storeAs == "" {
		t.Skip("runs with -store-as")
	}
	var archive sim.Archive
	for _, f := range storedFlows() {
		for state := range strings.FieldsSeq(f.states) {
			w := f.halfway(t, fsm.State(state))
			require.EqualValues(t, state, storedState(t, w.Nodes[len(w.Nodes)-1]), f.name)
			require.NoError(t, archive.Add(fmt.Sprintf("%s, in %s", f.name, state), w))
		}
	}
	file, err := os.OpenFile(filepath.Join(storedDir, *storeAs+".json.gz"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	require.NoError(t, err)
	require.NoError(t, archive.Write(file))
	require.NoError(t, file.Close())
}

// eachStored runs a test on every world that a release has left, switched off.
func eachStored(t *testing.T, test func(t *testing.T, w *sim.World)) {
	names, err := filepath.Glob(storedDir + "/*.json.gz")
	require.NoError(t, err)
	require.NotEmpty(t, names)
	for _, name := range names {
		file, err := os.Open(name)
		require.NoError(t, err)
		archive, err := sim.ReadArchive(file)
		require.NoError(t, err, name)
		require.NoError(t, file.Close())
		for _, saved := range archive.Names() {
			t.Run(strings.TrimSuffix(filepath.Base(name), ".json.gz")+"/"+saved, func(t *testing.T) {
				w, err := simulator().Load(archive, saved)
				require.NoError(t, err)
				test(t, shown(t, w))
			})
		}
	}
}

// The world's own checks see to the user's data, and to the mode that each node ends in.
func TestStored_EarlierReleasesNodesResumeAndKeepTheirData(t *testing.T) {
	eachStored(t, func(t *testing.T, w *sim.World) {
		var stored []fsm.State
		for _, n := range w.Nodes {
			stored = append(stored, storedState(t, n))
		}
		w.Releases.Missing = []string{eve.K3sVersion}
		settle(t, w)
		for i, n := range w.Nodes {
			assert.NotZero(t, n.Entered(stored[i]), "%s resumes in %s", n.Name, stored[i])
			assert.Zero(t, n.Entered("adopt"), "%s trusts its record", n.Name)
			assert.False(t, slices.ContainsFunc(n.Names(sim.StoreDir), func(name string) bool { return strings.Contains(name, "unusable") }))
			if strings.Contains(n.Text(eve.KubeConfigFile), sim.NextK3s) {
				want := map[bool]string{true: sim.NextK3s, false: eve.K3sVersion}[w.Fleet.Defects[sim.NextK3s] == k3s.Sound]
				assert.Equal(t, want, n.Server().Build)
			}
		}

		// What it has stored, the snapshot above all, serves it through a cluster's whole life.
		if w.Nodes[0].Wish == nil {
			w.CreateCluster(eve.Replicated)
			settle(t, w)
		}
		w.DeleteCluster()
		settle(t, w)
		for _, n := range w.Nodes {
			assert.Zero(t, n.Entered("longhorn"), "%s returns to its snapshot", n.Name)
		}
	})
}
