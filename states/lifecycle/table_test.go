package lifecycle_test

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/fsm/fsmtest"
	"github.com/nodefsm/nodefsm/states/k3sflow"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

func TestTable_EveryCase(t *testing.T) { everyCase(t, lifecycle.Machine().Table) }

// everyCase holds each transition to the invariants that a table can show.
func everyCase(t fsmtest.TB, m *fsm.Table) {
	for _, c := range fsmtest.Exhaust(t, m) {
		from, _ := m.Spec(c.At.State)
		to, _ := m.Spec(c.To)
		wish := k3sflow.Wish(c.Facts["cluster-wish"])
		wanted := wish == k3sflow.WishFounder || wish == k3sflow.WishJoiner
		switch {
		case c.At.Stored != "" || c.To == from.Name:
		case to.Is(lifecycle.Restore):
			assert.True(t, from.Name == lifecycle.ConfirmLeave && wish == k3sflow.WishLeave || c.Facts["found"] == "leaving", "a restore that nobody asked for: %v", c)
		case to.Is(lifecycle.ConfirmLeave), to.Is(lifecycle.MakeWay):
			assert.True(t, c.Facts["rebooted"] == "yes" || from.Name == lifecycle.Adopt, "pods may hold on to /var/lib: %v", c)
		case c.On == fsm.Changed && wish == k3sflow.WishLeave:
			assert.Equal(t, lifecycle.RecordLeave, c.To, "a wish to leave is ignored: %v", c)
		case to.Is(lifecycle.RecordLeave):
			t.Errorf("leaves without the wish: %v", c)
		case to.Is(k3sflow.SingleToCluster) && to.Destructive && !from.Destructive, to.Is(k3sflow.FoundEtcd):
			assert.True(t, wanted, "an irreversible step without a clear wish: %v", c)
		case to.Is(lifecycle.JoinRetryReboot):
			assert.True(t, wanted && c.Facts["reboot"] == "may-help", "a reboot that cannot help: %v", c)
		case to.Is(lifecycle.MaintenanceReboot):
			assert.True(t, c.Facts["maintenance"] == "approved" || c.Facts["work"] == "reboot", "a reboot without approval: %v", c)
		case to.Is(lifecycle.RestoreReboot):
			assert.Equal(t, "yes", c.Facts["restore-asked"], "a restore that nobody asked for: %v", c)
		case to.Is(lifecycle.WipeReplicas):
			assert.Equal(t, lifecycle.Restore, from.Name)
		}
	}
}

func TestTable_Properties(t *testing.T) {
	m := lifecycle.Machine()
	facts := lifecycle.Facts(lifecycle.Situation{K3s: k3sflow.K3sStopped})
	for _, fact := range m.Facts() {
		assert.Contains(t, fact.Values, facts[fact.Name], "fact %s is not observed", fact.Name)
	}
	for _, s := range m.States() {
		assert.Equal(t, !s.Is(lifecycle.EveryStart), s.Resumable, "%s: all but the boot chain is stored", s.Name)
		if s.Leaf && s.Is(k3sflow.SingleToCluster) {
			step, err := m.Fire(fsm.Position{State: s.Name}, fsm.Changed, fsm.Facts{"cluster-wish": "leave"})
			require.NoError(t, err, s.Name)
			assert.Equal(t, lifecycle.RecordLeave, step.To)
		}
		if s.Leaf && s.Is(lifecycle.ClusterToSingle) && s.Name != lifecycle.TrySnapshot {
			assert.Equal(t, s.Name != lifecycle.ConfirmLeave, s.Uninterruptible, s.Name)
			assert.NotContains(t, s.Needs, fsm.Need{Service: lifecycle.K3s, Demand: fsm.Needed}, "%s: leaving needs no k3s", s.Name)
		}
	}
}

func TestTable_APlantedFlawIsRefused(t *testing.T) {
	overlap := lifecycle.Declare()
	overlap.State(k3sflow.AwaitPeer).On(fsm.Changed).If(fsm.Not(k3sflow.WishJoiner)).To(lifecycle.Running)
	_, err := overlap.Build()
	require.ErrorContains(t, err, "overlap")
	require.ErrorContains(t, err, "cluster-wish=leave")

	deadEnd := lifecycle.Declare()
	deadEnd.Redirect(lifecycle.Snapshot, "limbo")
	deadEnd.State("limbo").Doc("Nothing leads out of here.")
	_, err = deadEnd.Build()
	require.ErrorContains(t, err, "limbo")
	require.ErrorContains(t, err, "dead end")
}

func TestDeclare_AStateBeforeAcceptWishKeepsTheWish(t *testing.T) {
	b := lifecycle.Declare()
	b.Redirect(k3sflow.AcceptWish, "warn-users")
	b.State("warn-users").In(k3sflow.Preparing).Doc("Warn.").Do(func(actions.EVE, context.Context) error { return nil }).
		On(fsm.Done).To(k3sflow.AcceptWish)
	m := b.MustBuild()

	var s lifecycle.Situation
	s.Disk = actions.Disk{Known: true, K3s: true, Multus: true, DebugUser: true, Longhorn: true, Initialized: true, SQLite: true, Snapshot: true}
	s.Wish = actions.Wish{Known: true, Cluster: actions.Cluster{ID: "c", Role: actions.Founding}}
	forecast, err := m.Forecast(lifecycle.Forecast(m.Table, s))
	require.NoError(t, err)
	var path []fsm.State
	for _, state := range forecast[3:] { // after resume, adopt and running
		path = append(path, state.Name)
	}
	assert.Equal(t, []fsm.State{"warn-users", "accept-wish", "rotate-token", "stop-standalone", "found-etcd", "rewire", "running"}, path)
}

func TestEveryFactIsInTheGlossary(t *testing.T) {
	page, err := os.ReadFile("../../docs/glossary.md")
	require.NoError(t, err)
	for _, fact := range lifecycle.Machine().Facts() {
		assert.True(t, strings.Contains(string(page), "| `"+fact.Name+"` |"), "the glossary lacks %s", fact.Name)
	}
}

func TestRemember_AWishThatWaitsForAnOverrideIsNotTakenDown(t *testing.T) {
	var s lifecycle.Situation
	s.Disk = actions.Disk{Known: true, Initialized: true, SQLite: true}
	s.Memory = actions.Memory{Cluster: actions.Cluster{ID: "left"}, Formed: true}
	s.Wish = actions.Wish{Known: true, Cluster: actions.Cluster{ID: "new", Role: actions.Founding}}
	s.Override = "digest"
	m := lifecycle.Remember(lifecycle.Machine().Table, s, fsm.Step{From: lifecycle.Running, On: fsm.Changed, To: k3sflow.StageOverride})
	assert.Equal(t, s.Memory.Cluster, m.Cluster)
	assert.True(t, m.Formed)
}
