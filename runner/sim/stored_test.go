package sim_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/linux"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
)

// Each file here holds the disks of nodes as one release left them. None is ever made again.
const storedDir = "testdata/stored"

var storeAs = flag.String("store-as", "", "add this tree's nodes to "+storedDir+", under the name of its `release`") //nolint:gochecknoglobals // a test flag

// ofHosts reports whether a world's nodes have the linux profile.
func ofHosts(w *sim.World) bool { return len(w.Controller.Devices) == 0 }

func storeDir(w *sim.World) string {
	if ofHosts(w) {
		return linux.StoreDir
	}
	return sim.StoreDir
}

func storedState(t *testing.T, w *sim.World, n *sim.Node) fsm.State {
	t.Helper()
	record, err := runner.ReadRecord[actions.Memory](n.Offline(), storeDir(w))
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
			name := fmt.Sprintf("%s, in %s", f.name, state)
			t.Run(name, func(t *testing.T) {
				w := f.halfway(t, fsm.State(state))
				require.EqualValues(t, state, storedState(t, w, w.Nodes[len(w.Nodes)-1]))
				require.NoError(t, archive.Add(name, w))
			})
		}
	}
	require.False(t, t.Failed(), "a file is never made again, so it must be whole")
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
			stored = append(stored, storedState(t, w, n))
		}
		first := w.Nodes[0] // no flow takes its data away
		var origins []string
		for _, store := range w.Fleet.StoresBelow(first.Offline(), "/") {
			origins = append(origins, k3s.Origin(store))
		}
		w.Releases.Missing = []string{eve.K3sVersion}
		settle(t, w)
		assert.Contains(t, origins, k3s.Origin(first.Server().Datastore.Store), "%s serves from a datastore that it had stored", first.Name)
		for i, n := range w.Nodes {
			assert.NotZero(t, n.Entered(stored[i]), "%s resumes in %s", n.Name, stored[i])
			assert.Equal(t, n.Entered("bring-back"), n.Entered("adopt"), "%s trusts its record, and adopts only what it has brought back", n.Name)
			assert.False(t, slices.ContainsFunc(n.Names(storeDir(w)), func(name string) bool { return strings.Contains(name, "unusable") }))
			if strings.Contains(n.Text(eve.KubeConfigFile), sim.NextK3s) {
				want := map[bool]string{true: sim.NextK3s, false: eve.K3sVersion}[w.Fleet.Defects[sim.NextK3s] == k3s.Sound]
				assert.Equal(t, want, n.Server().Build)
			}
		}

		if ofHosts(w) {
			return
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
