//go:build linux

package main

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

const (
	versionFile, overrideFile = "/etc/nodefsm/k3s-version", "/etc/nodefsm/k3s.yaml"
	builtIn                   = "v1.34.2+k3s1"
)

var stride = flag.Int("stride", 5, "try one in so many faults")

func scenarios() []sim.Scenario {
	kind := profile().Kind()
	blank := func(w *sim.World) { w.AddLinux(kind) }
	installed := func(w *sim.World) { blank(w); w.Start() }
	return []sim.Scenario{{
		Name: "install", Prepare: blank, Play: (*sim.World).PowerOn, Checks: []sim.Check{runs(builtIn)},
	}, {
		Name: "update", Prepare: installed, Checks: []sim.Check{runs(sim.NextK3s)},
		Play: func(w *sim.World) { edit(w, versionFile, "\uFEFF"+sim.NextK3s+"\r\n") },
	}, {
		Name: "roll-back", Prepare: installed, Checks: []sim.Check{runs(builtIn)},
		Play: func(w *sim.World) {
			w.Fleet.Defects[sim.NextK3s] = k3s.Relapses // it takes writes, on a datastore that the old one cannot open
			edit(w, versionFile, sim.NextK3s)
			w.Reach(w.Nodes[0], k3sflow.RejectUpdate)
		},
	}, {
		Name: "override", Prepare: installed, Checks: []sim.Check{hasKubeletArg("max-pods=200")},
		Play: func(w *sim.World) {
			edit(w, overrideFile, "kubelet-arg: [max-pods=200]\n")
			w.Reach(w.Nodes[0], k3sflow.KeepOverride)
			w.Settle()
			edit(w, overrideFile, "kubelet-arg: [no-such-flag=1]\n")
			w.Reach(w.Nodes[0], k3sflow.VerifyOldOverride)
		},
	}}
}

// edit changes a file as soon as the node is there to be written to.
func edit(w *sim.World, name, text string) {
	n := w.Nodes[0]
	w.Await("the edit of "+name, func() bool { return n.On() && (n.Text(name) == text || n.Publish(name, text) == nil) })
}

func runs(version string) sim.Check {
	return func(n *sim.Node) error {
		if s := n.Server(); s == nil || s.Build != version || s.Path != "/usr/local/bin/k3s" || n.State() != k3sflow.Running {
			return fmt.Errorf("it is not at rest on k3s %s", version)
		}
		return nil
	}
}

func hasKubeletArg(arg string) sim.Check {
	return func(n *sim.Node) error {
		if s := n.Server(); s == nil || !slices.Contains(s.Config["kubelet-arg"], arg) {
			return fmt.Errorf("its kubelet lacks %s", arg)
		}
		return nil
	}
}

func TestEachScenarioSurvivesTheSweep(t *testing.T) {
	for _, scenario := range scenarios() {
		t.Run(scenario.Name, func(t *testing.T) {
			report := sim.New().Sweep(scenario, sim.Effort{Stride: *stride})
			t.Logf("%d side effects, %d runs, %d failed", report.Points, report.Runs, report.Violations)
			assert.Empty(t, report.Failures[:min(3, len(report.Failures))])
		})
	}
}

func withNode(t *testing.T, script func(*sim.World, *sim.Node)) {
	t.Helper()
	w := sim.New().World(sim.Blank(0))
	defer w.Close()
	n := w.AddLinux(profile())
	n.PowerOn()
	script(w, n)
	require.NoError(t, w.Err())
}

func TestAVersionThatCannotBeUsedChangesNothing(t *testing.T) {
	for text, message := range map[string]string{
		"../../etc":    `"../../etc" is not like v1.34.2+k3s1`,
		sim.SkippedK3s: "set the k3s version to a release of v1.35 first",
	} {
		withNode(t, func(w *sim.World, n *sim.Node) {
			w.Settle()
			edit(w, versionFile, text)
			w.Pass(time.Hour)
			problems := n.Report().Problems
			require.Len(t, problems, 1)
			assert.Equal(t, versionFile, problems[0].Path)
			assert.Contains(t, problems[0].Message, message)
			assert.NoError(t, runs(builtIn)(n))
		})
	}
}

func TestDeletingTheVersionFileChangesNothing(t *testing.T) {
	withNode(t, func(w *sim.World, n *sim.Node) {
		w.Settle()
		edit(w, versionFile, sim.PatchedK3s)
		w.Reach(n, k3sflow.FinishUpdate)
		require.NoError(t, n.Remove(versionFile))
		w.Pass(time.Hour)
		assert.NoError(t, runs(sim.PatchedK3s)(n))
	})
}

func TestWhatARollBackReplacesIsListed(t *testing.T) {
	withNode(t, func(w *sim.World, n *sim.Node) {
		w.Settle()
		w.Fleet.Defects[sim.NextK3s] = k3s.Relapses
		edit(w, versionFile, sim.NextK3s)
		w.Reach(n, k3sflow.RejectUpdate)

		tools := profile().Kind().Offline(actions.Host{FS: n.Files, Clock: new(actionstest.Scheduler).NewClock(time.Now())}, node.Options{})
		require.NotNil(t, tools.Aside)
		aside, err := tools.Aside()
		require.NoError(t, err)
		entries, err := aside.SetAside()
		require.NoError(t, err)
		last := entries[len(entries)-1]
		assert.Equal(t, actions.AsideRollBack, last.Kind)
		_, err = aside.CheckRestore(t.Context(), k3sflow.Running, last.Name)
		assert.ErrorContains(t, err, "v1.35")
		_, err = aside.CheckRestore(t.Context(), k3sflow.Running, entries[0].Name)
		assert.NoError(t, err, "a backup can be restored")
	})
}

func TestAnEmptiedDatastoreIsRestored(t *testing.T) {
	withNode(t, func(w *sim.World, n *sim.Node) {
		w.Settle()
		w.Pass(time.Minute)
		n.Shutdown()
		require.NoError(t, n.Offline().Publish(k3s.SQLiteFile, ""))
		w.Start()
		assert.Equal(t, 1, n.Entered(k3sflow.RestoreDatastore))
		assert.Len(t, n.Report().Lost, 1)
	})
}

func TestTheStoreOfK3ssOwnContainerdIsHealed(t *testing.T) {
	withNode(t, func(w *sim.World, n *sim.Node) {
		const db = k3s.OwnContainerdRoot + k3s.MetaDB
		w.Settle()
		require.NoError(t, n.Publish(db, "noise"))
		n.KillK3s()
		w.Reach(n, k3sflow.ResetRuntime)
		w.Settle()
		assert.NotEqual(t, "noise", n.Text(db))
		assert.NoError(t, runs(builtIn)(n))
	})
}

func TestTheHostsOwnKubectlIsLeftAlone(t *testing.T) {
	withNode(t, func(w *sim.World, n *sim.Node) {
		edit(w, "/usr/local/bin/kubectl", "mine")
		w.Settle()
		assert.Equal(t, "mine", n.Text("/usr/local/bin/kubectl"))
		assert.Equal(t, n.Text("/usr/local/bin/k3s"), n.Text("/usr/local/bin/crictl"))
	})
}
