package sim_test

import (
	"context"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/afero"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

const k3sBinary = "/var/lib/k3s/bin/k3s"

// blind is a file system on which some files cannot be opened, as if they were missing.
type blind struct {
	actions.FS
	misses func(name string) bool
}

func (b blind) OpenFile(name string, flag int, perm fs.FileMode) (afero.File, error) {
	if b.misses(name) {
		return nil, fs.ErrNotExist
	}
	return b.FS.OpenFile(name, flag, perm)
}

func (b blind) Open(name string) (afero.File, error) { return b.OpenFile(name, 0, 0) }

// blindTo is a bug by which a runner misses some files while something holds.
func blindTo(while func(*sim.Node) bool, texts ...string) func(*sim.Node, *sim.Assembly) {
	return func(n *sim.Node, a *sim.Assembly) {
		a.Host.FS = blind{a.Host.FS, func(name string) bool {
			return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(name, text) }) && while(n)
		}}
	}
}

// entering is a bug that strikes as a state is entered.
func entering(state fsm.State, do func(*sim.Node)) func(*sim.Node, *sim.Assembly) {
	return func(n *sim.Node, a *sim.Assembly) {
		observe := a.Options.Observer
		a.Options.Observer = func(e runner.Entry) {
			if observe(e); e.Machine == "lifecycle" && e.To == state {
				do(n)
			}
		}
	}
}

// inAside changes each file of the set-aside place that has a name.
func inAside(n *sim.Node, pattern string, change func(name string) error) {
	n.Walk(sim.AsideDir, func(name string) {
		if matches, _ := path.Match(pattern, path.Base(name)); matches {
			machine.Must(change(name))
		}
	})
}

func TestInvariants_LossesLeaksAndSplitsAreCaught(t *testing.T) {
	always := func(*sim.Node) bool { return true }
	install := func(version string) func(*sim.Node) {
		return func(n *sim.Node) {
			machine.Must(n.Remove(k3sBinary))
			machine.Must(n.Write(k3sBinary, k3s.Binary(version), 0o755))
		}
	}
	dropFromAside := func(pattern string) func(*sim.Node) {
		return func(n *sim.Node) { inAside(n, pattern, n.Remove) }
	}
	redate := func(to string) func(*sim.Node) {
		return func(n *sim.Node) {
			inAside(n, "entry.json", func(name string) error {
				return n.Publish(name, regexp.MustCompile(`"lostSince": "\d+`).ReplaceAllString(n.Text(name), to))
			})
		}
	}
	for _, planted := range []struct {
		want, scenario string
		bug            func(*sim.Node, *sim.Assembly)
	}{
		{"I1: node1 has not installed k3s", "k3s-update", blindTo(always, eve.KubeConfigFile)},
		{"I2: node3 removes", "gap", blindTo(func(n *sim.Node) bool { return n.Entered("record-leave") > 0 }, "EdgeNodeCluster")},
		{"I5: node1 founds cluster", "founder-alone", entering("running", func(n *sim.Node) {
			if n.Entered("restore") > 0 && n.Entered("adopt") == 0 { // it forgets its peers
				machine.Must(files.Remove(n.Files, sim.StoreDir, "/persist/vault/nodefsm"))
				n.CrashRunner()
			}
		})},
		{"I8: node1 has a secret in the arguments of true", "found", func(n *sim.Node, a *sim.Assembly) {
			host := a.Host
			entering("rotate-token", func(n *sim.Node) {
				_ = host.Launcher.Daemon("leak").Start(actions.Command{Path: "true", Args: []string{"--token", n.Wish.Token}})
			})(n, a)
		}},
		{"I8: node1 has a secret in /persist/copy", "found", entering("rewire", func(n *sim.Node) {
			machine.Must(n.Publish("/persist/copy", n.Text(caKey)))
		})},
		{"I10: node1 has parted with ConfigMap", "leave", entering("running", dropFromAside("0.wal"))},
		{"I10: node1 has parted with /persist/vault/volumes/replicas", "leave", entering("running", dropFromAside("volume-*"))},
		{"I10: node2 has parted with ConfigMap", "join", entering("rewire", dropFromAside("state.db*"))},
		{"though its k3s could open the datastore", "k3s-relapse", entering("verify-old-k3s", func(n *sim.Node) {
			machine.Must(files.Remove(n.Files, k3s.SQLiteFile, k3s.SQLiteFile+"-wal"))
			machine.Must(n.Publish(k3s.SQLiteFile, n.Text(sim.SnapshotDir+strings.TrimPrefix(k3s.SQLiteFile, "/var/lib"))))
			machine.Must(n.Write(actions.RewindFile, "", 0o644))
			n.ForgetData()
		})},
		{"its status does not say so", "k3s-relapse", entering("reject-update", redate(`"other": "2026`))},
		{"its status does not say so", "k3s-relapse", entering("reject-update", redate(`"lostSince": "2027`))},
		{"skew: node1 goes down", "k3s-update", entering("verify-k3s", install(sim.LowerK3s))},
		{"skew: node1 skips", "k3s-update", entering("verify-k3s", install(sim.SkippedK3s))},
		{"which the controller has not asked for", "k3s-update", entering("verify-k3s", install(sim.PatchedK3s))},
		{"starts k3s v1.36.1+k3s1 on a datastore of v1.34", "leave", entering("wipe-replicas", install(sim.SkippedK3s))},
	} {
		s := scenario(t, planted.scenario)
		if planted.scenario == "k3s-update" { // without the script's own expectations
			s.Play = func(w *sim.World) { machine.Must(w.Nodes[0].SetK3sVersion(sim.NextK3s)) }
		}
		assert.ErrorContains(t, simulator().Play(sim.Run{Scenario: s, Tamper: planted.bug}).Err(), planted.want)
	}
}

func TestInvariants_AGapThatIsWishEnoughBeforeTheRebootIsNotAfterIt(t *testing.T) {
	w := started(t, sim.Cluster(2))
	n := w.Nodes[1]
	w.Tamper = func(n *sim.Node, a *sim.Assembly) {
		disk := a.Host.FS
		entering("resume", func(*sim.Node) { _ = files.Remove(disk, k3s.EtcdDir) })(n, a)
	}
	n.VanishFor(time.Hour, eve.ClusterTopics)
	w.Pass(time.Minute)
	assert.ErrorContains(t, w.Err(), "I2: node2 removes its etcd member")
}

func TestInvariants_ADamagedSnapshotInUseIsCaught(t *testing.T) {
	w := world(t, sim.Standalone(1))
	n := w.Nodes[0]
	n.RotSnapshot(func([]string) string { return sim.SnapshotDir + strings.TrimPrefix(k3s.TokenFile, "/var/lib") })
	server := sim.SnapshotDir + strings.TrimPrefix(k3s.ServerDir, "/var/lib")
	disk := n.Offline()
	require.NoError(t, files.Remove(disk, k3s.ServerDir))
	require.NoError(t, files.Copy(context.Background(), disk, server, k3s.ServerDir))
	w.Start()
	assert.ErrorContains(t, w.Err(), "I3: node1 starts k3s on a damaged snapshot")
}

func TestInvariants_MembersTwoMinorVersionsApartAreCaught(t *testing.T) {
	w := started(t, sim.Cluster(2))
	n := w.Nodes[1]
	for _, version := range []string{sim.NextK3s, sim.SkippedK3s} {
		require.NoError(t, w.Err())
		require.NoError(t, n.SetK3sVersion(version))
		require.NoError(t, n.Write(k3sBinary, k3s.Binary(version), 0o755))
		n.KillK3s()
		w.Pass(time.Minute)
		w.Settle()
	}
	assert.ErrorContains(t, w.Err(), "skew: node2 runs k3s v1.36.1+k3s1 in a cluster where node1 has v1.34.2+k3s1")
}

func TestStranded_OnlyNodesThatNoProgramCouldHelpAreExcused(t *testing.T) {
	w := started(t, sim.Cluster(3))
	w.Nodes[2].Retire(actionstest.LoseAll())
	settle(t, w)
	w.Fleet.Defects[eve.K3sVersion] = k3s.Crashes
	w.Nodes[1].KillK3s()
	w.Settle()
	assert.ErrorContains(t, w.Err(), "I1: node", "two of three have a quorum")

	w = started(t, sim.Cluster(3))
	w.Nodes[1].Retire(actionstest.LoseAll())
	w.Nodes[2].Retire(actionstest.LoseAll())
	pass(t, w, 10*time.Minute)
	assert.Contains(t, w.Nodes[0].Shortfall(), "has no API")
	w.DeleteCluster()
	settle(t, w)
	assert.Empty(t, w.Nodes[0].Shortfall(), "leaving needs no peer")
}

func TestPlanted_ARollBackAfterAPassThatWasStored(t *testing.T) {
	const record = sim.StoreDir + "/state.json"
	w := started(t, sim.Standalone(1))
	n := w.Nodes[0]
	require.NoError(t, n.SetK3sVersion(sim.NextK3s))
	w.Reach(n, "verify-k3s")
	onTrial := n.Text(record)
	w.Await("the pass to be stored", func() bool { return strings.Contains(n.Text(record), "finish-update") })
	n.PowerOff(actionstest.LoseAll())
	require.NoError(t, n.Offline().Publish(record, onTrial))
	w.Fleet.Defects[sim.NextK3s] = k3s.Crashes
	n.PowerOn()
	w.Pass(10 * time.Minute)
	assert.ErrorContains(t, w.Err(), "skew: node1 goes down")
}
