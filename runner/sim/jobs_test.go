package sim_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/states/k3sflow"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

// upgradingLonghorn returns once the last node's updater is at work on Longhorn.
func upgradingLonghorn(t *testing.T, from sim.Origin, how eve.Update) (*sim.World, *sim.Node) {
	t.Helper()
	w := world(t, from)
	n := w.Nodes[len(w.Nodes)-1]
	w.Outdate()
	w.Controller.Components["longhorn"] = how
	w.PowerOn()
	w.Await("the upgrade to begin", func() bool { return n.On() && n.Reported() == "longhorn in_progress" })
	pass(t, w, 5*time.Second)
	return w, n
}

// planOf returns the states that "noderunner plan" would list.
func planOf(t *testing.T, n *sim.Node, profile node.AnyProfile) (path []fsm.State) {
	t.Helper()
	host := actions.Host{FS: n.Files, Clock: n.Site.NewClock(n.Now()), Arch: n.Arch}
	plan, err := profile.Kind().Offline(host, node.Options{Copy: true}).Plan()
	require.NoError(t, err)
	for _, step := range plan.Path {
		path = append(path, step.State)
	}
	return path
}

func TestComponentUpdate_AnOverrideWaitsForIt(t *testing.T) {
	w, n := upgradingLonghorn(t, sim.Standalone(1), eve.Succeeds)
	server, updater := n.Server(), n.Processes("update-component")[0]
	require.NoError(t, n.SetOverride(sim.GoodOverride))
	pass(t, w, 30*time.Second)
	require.True(t, updater.Alive(), "the upgrade was killed")
	assert.Same(t, server, n.Server())
	assert.Regexp(t, `(?s)update-longhorn.*the upgrade of longhorn`, statusOf(t, n))
	assert.Equal(t, []fsm.State{lifecycle.UpdateLonghorn, lifecycle.FinishComponentUpdate, lifecycle.Running, k3sflow.StageOverride}, planOf(t, n, node.EVE())[:4])

	w.Reach(n, k3sflow.KeepOverride)
	assert.Equal(t, "2\n", n.Text(sim.AppliedMarker))
	history, err := (&runner.Journal{FS: n.Files, Dir: node.EVEStoreDir}).Read()
	require.NoError(t, err)
	took := map[fsm.State]time.Duration{}
	for _, e := range history {
		took[e.From] += e.Took
	}
	assert.InDelta(t, 60, took[lifecycle.UpdateLonghorn].Seconds(), 5)
}

func TestComponentUpdate_GoesOnWhereItWasCut(t *testing.T) {
	w, n := upgradingLonghorn(t, sim.Standalone(1), eve.Succeeds)
	n.Cut(actionstest.LoseAll())
	w.Reach(n, lifecycle.FinishComponentUpdate)
	settle(t, w)
	assert.Equal(t, 1, n.Entered(lifecycle.UpdateCDI))
	assert.Empty(t, w.Controller.Components)
}

func TestComponentUpdate_AWishToLeaveDoesNotWait(t *testing.T) {
	w, n := upgradingLonghorn(t, sim.Cluster(2), eve.Hangs)
	w.DeleteCluster()
	pass(t, w, time.Minute)
	assert.Equal(t, 1, n.Entered(lifecycle.RecordLeave))
}

func TestComponentUpdate_ThatHangsLeavesTheNodeRunningAndDegraded(t *testing.T) {
	w, n := upgradingLonghorn(t, sim.Standalone(1), eve.Hangs)
	require.NoError(t, n.SetOverride(sim.GoodOverride))
	pass(t, w, 40*time.Minute)
	require.Equal(t, lifecycle.Running, n.State())
	assert.Equal(t, 1, n.Entered(k3sflow.KeepOverride))
	assert.Equal(t, "longhorn failed", n.Reported())
	assert.Contains(t, degradation(n), "the upgrade of longhorn")
	assert.Equal(t, lifecycle.BeginComponentUpdate, planOf(t, n, node.EVE())[0])

	w.Controller.Components["longhorn"] = eve.Succeeds
	require.NoError(t, n.Runner().Retry())
	pass(t, w, 2*time.Minute)
	assert.Equal(t, "longhorn completed", n.Reported())
	assert.Empty(t, degradation(n))
}

func TestComponentUpdate_IsNoPartOfAFirstBoot(t *testing.T) {
	w := world(t, sim.Blank(1))
	w.StartUpToDate()
	pass(t, w, 5*time.Minute)
	n := w.Nodes[0]
	assert.Equal(t, 1, n.Entered(lifecycle.Running))
	assert.Empty(t, planOf(t, n, node.EVE()))
	assert.Equal(t, []fsm.State{"add-tunnel", lifecycle.Running}, planOf(t, n, node.EVE().With(tunnel())))
}

func TestTieBreaker_IsPlannedAndAnOverrideWaitsForIt(t *testing.T) {
	w, n := withVolumes(t)
	require.NoError(t, n.Runner().Pause())
	breakTies(w, n)
	pass(t, w, time.Minute)
	assert.Equal(t, []fsm.State{lifecycle.CordonNode, lifecycle.DrainNode, lifecycle.MoveReplicas, lifecycle.ConfineAddOns, lifecycle.Running}, planOf(t, n, node.EVE()))

	require.NoError(t, n.Runner().Resume())
	w.Reach(n, lifecycle.DrainNode)
	require.NoError(t, n.SetOverride(sim.GoodOverride))
	w.Reach(n, k3sflow.StageOverride)
	assert.Equal(t, 1, n.Entered(lifecycle.ConfineAddOns))
	settle(t, w)
	pass(t, w, 20*time.Minute)
	assert.Equal(t, 1, n.Entered(lifecycle.CordonNode))
	assert.Empty(t, planOf(t, n, node.EVE()))
}
