package controller

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/cluster"
)

func TestRetiredProfile_GivesUpItsPlace(t *testing.T) {
	for _, old := range []string{"old", "default"} {
		b := newBench(t, round+"- {<<: *round, name: "+old+"}", noHook)
		b.add("n1", old, labels{"due": ""})
		b.add("n2", "os", labels{"due": ""})
		b.settle("n1")
		b.settle("n2")
		b.takeEvents()

		b.configure(strings.ReplaceAll(instances, "${HOOK}", noHook) + round)
		b.settle("n1")
		b.settle("n2")
		assert.Equal(t, operational, b.state("n1"), old)
		assert.Equal(t, inMaintenance, b.state("n2"), old)
		assert.Equal(t, inMaintenance, b.stay("n1", old).Current, "the profile may come back")
		assert.True(t, b.nodes["n1"].Spec.Unschedulable, "the node may be rebooting")
		assert.Equal(t, 1, strings.Count(b.takeEvents(), "Warning ProfileMissing Profile "+old+" is not in the config"))
		assert.Equal(t, 1, b.logs.FilterMessage("profile not in the config").Len())
	}
}

func TestRetiredProfile_HoldsUpNoOtherOfTheNode(t *testing.T) {
	b := newBench(t, round, noHook)
	b.add("n1", "old--os", labels{"due": "", cluster.StateLabel: string(inMaintenance)})
	b.edit("n1", func(n *corev1.Node) {
		n.Spec.Unschedulable, n.Annotations[cordonAnnotation] = true, "old"
		n.Annotations[cluster.RecordAnnotation] = `{"Profiles":{"old":{"Current":"in-maintenance","Previous":"in-maintenance"}}}`
	})
	b.settle("n1")
	require.Equal(t, inMaintenance, b.stay("n1", "os").Current)
	b.edit("n1", notDue)
	b.settle("n1")
	assert.Equal(t, operational, b.state("n1"))
	assert.False(t, b.nodes["n1"].Spec.Unschedulable)
}

func TestUnusableInstance_HoldsOnlyItsProfiles(t *testing.T) {
	const uses = `- {name: held, operational: {transitions: [{check: due, trigger: mark, next: in-maintenance}]}, in-maintenance: {notify: chat}}`
	for name, change := range map[string][2]string{
		"a placeholder for a hook":    {`"${HOOK}"`, "Your hook"},
		"a field that does not exist": {"{{.Profile}}", "{{.Profile.Current}}"},
		"a template that is cut off":  {"{{.Profile}}", "{{if .Profile}}"},
		"a label that cannot be set":  {"value: set", "value: Your value"},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, round, noHook)
			b.configure(strings.ReplaceAll(strings.Replace(instances, change[0], change[1], 1), "${HOOK}", noHook) + round + uses)
			b.add("n1", "held--os", labels{"due": ""})
			b.settle("n1")
			assert.Equal(t, operational, b.stay("n1", "held").Current)
			assert.Equal(t, inMaintenance, b.stay("n1", "os").Current)
			assert.Regexp(t, `Profile held leaves the node in the operational state: the profile is held: \S*test.yaml:\d+`, b.takeEvents())
			assert.Contains(t, b.get("/metrics"), "\nnodemaint_profile_held{profile=\"held\"} 1\nnodemaint_profile_held{profile=\"os\"} 0\n")
		})
	}
}
