package linux_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/fsm/fsmtest"
	"github.com/nodefsm/nodefsm/states/k3sflow"
	"github.com/nodefsm/nodefsm/states/linux"
)

func TestTable_EveryCase(t *testing.T) { everyCase(t, linux.Machine().Table) }

// everyCase holds each transition to the invariants that a table can show.
func everyCase(t fsmtest.TB, m *fsm.Table) {
	for _, c := range fsmtest.Exhaust(t, m) {
		from, _ := m.Spec(c.At.State)
		to, _ := m.Spec(c.To)
		wish := k3sflow.Wish(c.Facts["cluster-wish"])
		switch {
		case c.At.Stored != "" || c.To == from.Name:
		case c.On == fsm.Changed && wish == k3sflow.WishLeave && !from.Is(linux.LeaveCluster) && from.Name != k3sflow.K3sInstall:
			assert.Equal(t, linux.DeleteNode, c.To, "a wish to leave is ignored: %v", c)
		case to.Is(linux.LeaveCluster):
			assert.True(t, wish == k3sflow.WishLeave && from.Name == linux.DeleteNode, "leaves without the wish: %v", c)
		case to.Is(k3sflow.DropIdentity), to.Is(k3sflow.FoundEtcd):
			assert.True(t, wish == k3sflow.WishFounder || wish == k3sflow.WishJoiner, "an irreversible step without a clear wish: %v", c)
		case to.Is(k3sflow.RestoreBackup):
			assert.Equal(t, "yes", c.Facts["backup-wanted"], "a restore that nobody asked for: %v", c)
		case to.Destructive:
			assert.True(t, c.Facts["cure"] == string(c.To) || from.Name == k3sflow.KeepEtcd, "data is at stake, and no damage calls for that: %v", c)
		case to.Is(linux.ApplyAddOns):
			assert.True(t, c.Facts["addons-due"] == "yes" || c.Facts["work"] == "add-ons", "no add-on is due: %v", c)
		}
	}
}

func TestTable_Properties(t *testing.T) {
	m := linux.Machine()
	facts := linux.Facts(linux.Situation{Situation: k3sflow.Situation{K3s: k3sflow.K3sStopped}})
	for _, fact := range m.Facts() {
		assert.Contains(t, fact.Values, facts[fact.Name], "fact %s is not observed", fact.Name)
	}
	for _, s := range m.States() {
		assert.True(t, s.Resumable, "%s is not stored", s.Name)
		if s.Is(linux.LeaveCluster) {
			assert.NotContains(t, s.Needs, fsm.Need{Service: k3sflow.K3s, Demand: fsm.Needed}, "%s: leaving needs no k3s", s.Name)
		}
	}
}

func TestFacts_Wish(t *testing.T) {
	type seen = actions.LinuxObservation
	founding, joining := actions.Cluster{ID: "c", Role: actions.Founding}, actions.Cluster{ID: "c", Role: actions.Joining}
	pending := actions.Memory{Stage: actions.StagePending, Cluster: joining}
	member := actions.Memory{Stage: actions.StageMember, Cluster: joining, Committed: true}
	for name, c := range map[string]struct {
		memory actions.Memory
		seen   seen
		want   k3sflow.Wish
	}{
		"nothing is asked":                  {want: k3sflow.WishNone},
		"a founder":                         {seen: seen{Wanted: founding}, want: k3sflow.WishFounder},
		"an agent":                          {seen: seen{Wanted: actions.Cluster{ID: "c", Role: actions.Agent}}, want: k3sflow.WishJoiner},
		"there is nothing to leave":         {pending, seen{Leave: true}, k3sflow.WishNone},
		"the file is unreadable in a wait":  {pending, seen{Unclear: true}, k3sflow.WishUnknown},
		"the role changes in a wait":        {pending, seen{Wanted: founding}, k3sflow.WishNone},
		"a member's lines are deleted":      {member, seen{}, k3sflow.WishJoiner},
		"a member's file is unreadable":     {member, seen{Unclear: true}, k3sflow.WishJoiner},
		"a member is told to found another": {member, seen{Wanted: founding}, k3sflow.WishJoiner},
		"a member is asked to leave":        {member, seen{Leave: true}, k3sflow.WishLeave},
	} {
		facts := linux.Facts(linux.Situation{Situation: k3sflow.Situation{Memory: c.memory}, LinuxObservation: c.seen})
		assert.EqualValues(t, c.want, facts["cluster-wish"], name)
	}
}

func TestRemember_ALeaveKeepsOnlyTheOverride(t *testing.T) {
	var s linux.Situation
	s.Memory = actions.Memory{Stage: actions.StageMember, Committed: true, Formed: true, Cluster: actions.Cluster{ID: "c"}, KeptOverride: "digest"}
	m := linux.Remember(linux.Machine().Table, s, fsm.Step{From: linux.ForsakeCluster, On: fsm.Done, To: k3sflow.NodeReady})
	assert.Equal(t, actions.Memory{KeptOverride: "digest"}, m)
}
