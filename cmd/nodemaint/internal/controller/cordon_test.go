package controller

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/cluster"
)

func cordoned(node *corev1.Node) { node.Spec.Unschedulable = true }

func TestCordon_AnAdministratorsOutlastsARound(t *testing.T) {
	for name, profile := range map[string]string{
		"cordon in the transition": round,
		"cordon on entry, uncordon on entry": `
- name: os
  operational: {enter: uncordon, transitions: [{check: due, next: in-maintenance}]}
  in-maintenance: {enter: drain, transitions: [{check: "!due", next: operational}]}`,
	} {
		b := newBench(t, profile, noHook)
		b.add("n1", "os", labels{"due": ""})
		b.edit("n1", cordoned)
		b.settle("n1")
		require.Equal(t, inMaintenance, b.state("n1"), name)
		b.edit("n1", notDue)
		b.settle("n1")
		assert.Equal(t, operational, b.state("n1"), name)
		assert.True(t, b.nodes["n1"].Spec.Unschedulable, name)
	}
}

func TestCordon_AnAdministratorsOutlastsAWait(t *testing.T) {
	b := newBench(t, round, noHook)
	b.add("n1", "os", nil)
	b.inherit("n1", required, required)
	b.edit("n1", cordoned)
	b.settle("n1")
	assert.Equal(t, operational, b.state("n1"))
	assert.True(t, b.nodes["n1"].Spec.Unschedulable)
}

func TestCordon_TheOtherControllersIsLifted(t *testing.T) {
	b := newBench(t, round, noHook)
	b.add("n1", "os", nil)
	b.inherit("n1", inMaintenance, inMaintenance)
	b.edit("n1", cordoned)
	b.settle("n1")
	assert.Equal(t, operational, b.state("n1"))
	assert.False(t, b.nodes["n1"].Spec.Unschedulable)
}

func TestCordon_GoesWithADetachedProfile(t *testing.T) {
	b := newBench(t, round, noHook)
	b.add("n1", "os", labels{"due": ""})
	b.settle("n1")
	require.True(t, b.nodes["n1"].Spec.Unschedulable)
	b.edit("n1", func(n *corev1.Node) { delete(n.Labels, cluster.ProfileLabel) })
	b.settle("n1")
	assert.Equal(t, operational, b.state("n1"))
	assert.False(t, b.nodes["n1"].Spec.Unschedulable)
}

func TestCordon_StaysUntilItsLastHolderLetsGo(t *testing.T) {
	b := newBench(t, round+`
- name: early
  operational: {transitions: [{check: urgent, trigger: cordon, next: maintenance-required}]}
  maintenance-required: {transitions: [{check: "!urgent", trigger: uncordon, next: operational}]}`, noHook)
	b.add("n1", "os--early", labels{"due": "", "urgent": ""})
	b.settle("n1")
	b.edit("n1", notDue)
	b.settle("n1")
	assert.True(t, b.nodes["n1"].Spec.Unschedulable)
	assert.Equal(t, "early", b.nodes["n1"].Annotations[cordonAnnotation])
	b.edit("n1", func(n *corev1.Node) { delete(n.Labels, "urgent") })
	b.settle("n1")
	assert.False(t, b.nodes["n1"].Spec.Unschedulable)
}

// leftToAnAgent never cordons: something on the node does, once it is in maintenance.
const leftToAnAgent = `
- name: os
  operational: {enter: uncordon, transitions: [{check: due, next: in-maintenance}]}
  in-maintenance: {transitions: [{check: "!due", next: operational}]}`

func uncordoned(node *corev1.Node) { node.Spec.Unschedulable = false }

func TestCordon_SetDuringMaintenanceIsLifted(t *testing.T) {
	for name, profile := range map[string]string{
		"uncordon on entry":        leftToAnAgent,
		"the profile cordons, too": round,
		"uncordon two states later": `
- name: os
  operational: {transitions: [{check: due, next: in-maintenance}]}
  in-maintenance: {transitions: [{check: "!due", next: maintenance-required}]}
  maintenance-required: {transitions: [{check: "!due", trigger: uncordon, next: operational}]}`,
	} {
		for _, before := range []func(*corev1.Node){cordoned, uncordoned} {
			b := newBench(t, profile, noHook)
			b.add("n1", "os", labels{"due": ""})
			for _, change := range []func(*corev1.Node){before, uncordoned, cordoned, notDue} {
				b.edit("n1", change)
				b.settle("n1")
			}
			assert.Equal(t, operational, b.state("n1"), name)
			assert.False(t, b.nodes["n1"].Spec.Unschedulable, name)
			assert.NotContains(t, b.nodes["n1"].Annotations, cordonAnnotation, name)
		}
	}
}

func TestCordon_FromBeforeStaysAndIsReported(t *testing.T) {
	for _, profile := range []string{leftToAnAgent, round} {
		b := newBench(t, profile, noHook)
		b.add("n1", "os", labels{"due": ""})
		for _, change := range []func(*corev1.Node){cordoned, notDue} {
			b.edit("n1", change)
			b.settle("n1")
		}
		assert.True(t, b.nodes["n1"].Spec.Unschedulable)
		assert.Equal(t, 1, strings.Count(b.takeEvents(), "Warning CordonKept Profile os leaves the node cordoned"))
		assert.Equal(t, 1, b.logs.FilterMessage("cordon kept").Len())
	}
}

func TestCordon_SetJustAfterMaintenanceStays(t *testing.T) {
	b := newBench(t, round, noHook)
	b.add("n1", "os", labels{"due": ""})
	b.settle("n1")
	b.edit("n1", notDue)
	b.pass("n1")
	b.edit("n1", cordoned)
	b.settle("n1")
	assert.NotContains(t, b.nodes["n1"].Annotations, cordonAnnotation)
}

func TestCordon_AnAgentsOutlastsADetachedProfile(t *testing.T) {
	b := newBench(t, leftToAnAgent, noHook)
	b.add("n1", "os", labels{"due": ""})
	for _, change := range []func(*corev1.Node){uncordoned, cordoned, func(n *corev1.Node) { delete(n.Labels, cluster.ProfileLabel) }} {
		b.edit("n1", change)
		b.settle("n1")
	}
	assert.True(t, b.nodes["n1"].Spec.Unschedulable)
}

func TestCordon_ThatOneProfileLeavesIsLiftedByAnother(t *testing.T) {
	b := newBench(t, `
- name: os
  operational: {transitions: [{check: due, trigger: cordon && clear-due, next: in-maintenance}]}
  in-maintenance: {transitions: [{check: "!due", next: operational}]}
- {name: verify, operational: {transitions: [{check: urgent, trigger: uncordon, next: maintenance-required}]}}`, noHook)
	b.add("n1", "os--verify", labels{"due": ""})
	b.settle("n1")
	require.True(t, b.nodes["n1"].Spec.Unschedulable)
	b.edit("n1", func(n *corev1.Node) { n.Labels["urgent"] = "" })
	b.settle("n1")
	assert.False(t, b.nodes["n1"].Spec.Unschedulable)
}
