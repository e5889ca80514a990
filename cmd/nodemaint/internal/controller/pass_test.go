package controller

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/cluster"
	"github.com/nodefsm/nodefsm/states/maintenance"
)

const (
	operational   = maintenance.Operational
	required      = maintenance.Required
	inMaintenance = maintenance.InMaintenance
)

func undated(text string) string {
	return regexp.MustCompile(`20\d\d-[-\d]+T[\d:.]+Z`).ReplaceAllString(text, "TIME")
}

func TestPass_AWholeRound(t *testing.T) {
	b := newBench(t, round, noHook)
	b.add("n1", "os", labels{"due": ""})
	b.addPod("web")
	b.pass("n1")
	assert.Equal(t, `{"Profiles":{"os":{"Transition":"TIME","Current":"maintenance-required","Previous":"operational"}},"Notifications":{}}`,
		undated(b.nodes["n1"].Annotations[cluster.RecordAnnotation]))
	assert.Equal(t, "Normal ChangedMaintenanceState Profile os has moved the node to the maintenance-required state", b.takeEvents())

	b.settle("n1")
	assert.Equal(t, inMaintenance, b.state("n1"))
	assert.Equal(t, required, b.stay("n1", "os").Previous)
	assert.NotContains(t, b.nodes["n1"].Annotations, "approved")
	assert.Equal(t, "trigger drain: the drain waits for ns/web (eviction refused for now)", b.board.Get("n1").Profiles[0].Applied.WaitingFor)
	assert.NotContains(t, b.takeEvents(), failedReason)

	b.removePod("web")
	b.settle("n1")
	assert.Contains(t, b.nodes["n1"].Annotations, "approved")

	b.edit("n1", notDue)
	b.settle("n1")
	assert.Equal(t, operational, b.state("n1"))
	assert.False(t, b.nodes["n1"].Spec.Unschedulable)
	assert.NotContains(t, b.nodes["n1"].Annotations, cordonAnnotation)
}

func TestPass_ProfilesComeAndGo(t *testing.T) {
	b := newBench(t, round, noHook)
	b.add("n1", "", nil)
	for label, want := range map[string][]string{"": {"default"}, "nonesuch": nil, "nonesuch--os--os": {"os"}} {
		b.edit("n1", func(n *corev1.Node) { n.Labels[cluster.ProfileLabel] = label })
		b.settle("n1")
		var stored []string
		for name := range b.view.Get("n1").Record.Profiles {
			stored = append(stored, name)
		}
		assert.Equal(t, want, stored, label)
		assert.Equal(t, operational, b.state("n1"))
	}
}

func TestPass_AtRestMakesNoRequest(t *testing.T) {
	b := newBench(t, round, noHook)
	b.add("n1", "os", nil)
	b.inherit("n1", operational, operational)
	b.pass("n1")
	assert.Empty(t, b.api.Actions(), "a time with an offset must not be rewritten")
}

func TestPass_LeavesAnUnreadableRecordAlone(t *testing.T) {
	for _, record := range []string{"{", `{"Profiles":{"os":null}}`, `{"Profiles":{"os":{"Current":"lost"}}}`, `{"Later":1}`} {
		b := newBench(t, round, noHook)
		b.add("n1", "os", labels{"due": ""})
		b.edit("n1", func(n *corev1.Node) { n.Annotations[cluster.RecordAnnotation] = record })
		b.pass("n1", "n1")
		assert.Empty(t, b.api.Actions(), record)
		assert.Regexp(t, `^Normal ChangeMaintenanceStateFailed .*annotation cloud.sap/maintenance-data[^\n]*$`, b.takeEvents())
	}
}

func TestPass_TwoProfilesTakeTurns(t *testing.T) {
	b := newBench(t, `
- &p {name: a, operational: {transitions: [{check: due, next: in-maintenance}]}}
- {<<: *p, name: b}`, noHook)
	b.add("n1", "b--a", labels{"due": ""})
	b.settle("n1")
	assert.Equal(t, inMaintenance, b.stay("n1", "b").Current)
	assert.Equal(t, operational, b.stay("n1", "a").Current)
	transition := b.board.Get("n1").Profiles[1].Applied.Transitions[0]
	assert.True(t, transition.Chain.Passed)
	assert.False(t, transition.Passed)
}

func TestPass_RunsTheTriggersOfTheTransitionThatPassed(t *testing.T) {
	b := newBench(t, `
- name: os
  operational:
    transitions:
    - {check: urgent, trigger: mark, next: in-maintenance}
    - {check: due, trigger: keep&&keep&&clear-due, next: in-maintenance}
  in-maintenance: {transitions: [{check: "!due", trigger: release, next: operational}]}`, noHook)
	b.add("n1", "os", labels{"due": ""})
	b.pass("n1")
	assert.Equal(t, labels{cluster.ProfileLabel: "os", cluster.StateLabel: "in-maintenance"}, b.nodes["n1"].Labels)
	assert.Equal(t, []string{"example.com/keep"}, b.nodes["n1"].Finalizers)
	b.pass("n1")
	assert.Empty(t, b.nodes["n1"].Finalizers)
}

func TestPass_ACheckErrorBlocksOnlyItsProfile(t *testing.T) {
	b := newBench(t, round+`- {name: bad, operational: {transitions: [{check: due || broken, next: in-maintenance}]}}`, noHook)
	b.add("n1", "bad--os", labels{"due": ""})
	b.pass("n1", "n1", "n1")
	assert.Equal(t, operational, b.stay("n1", "bad").Current)
	assert.Equal(t, inMaintenance, b.stay("n1", "os").Current)
	assert.Equal(t, 1, strings.Count(b.takeEvents(), "Failed Profile bad leaves the node in the operational state: check broken: label absent"))
	assert.EqualValues(t, 3, testutil.ToFloat64(b.metrics.transitionFailures.WithLabelValues("bad")))
}

func TestPass_DrainInATransition(t *testing.T) {
	b := newBench(t, `- {name: os, operational: {transitions: [{check: spaced, trigger: drain && mark, next: in-maintenance}]}}`, noHook)
	b.add("n1", "os", nil)
	b.addPod("web")
	b.settle("n1")
	assert.Equal(t, operational, b.state("n1"))
	assert.NotContains(t, b.nodes["n1"].Labels, "mark")
	assert.Contains(t, b.takeEvents(), failedReason)
	b.removePod("web")
	b.pass("n1")
	assert.Equal(t, inMaintenance, b.state("n1"), "the node's own lease must not block it")
}

func TestLimit_HoldsWhileTheWatchLags(t *testing.T) {
	b := newBench(t, round, noHook)
	b.add("n1", "os", labels{"due": ""})
	b.add("n2", "os", labels{"due": ""})
	stale := b.nodes["n1"]
	b.settle("n1")
	b.view.Put(stale)
	b.settle("n2")
	assert.Equal(t, required, b.state("n2"))

	b.edit("n1", notDue)
	b.pass("n1")
	require.NotZero(t, b.queue.Len())
	next, _ := b.queue.Get()
	assert.Equal(t, "n2", next, "the next node is woken")
}

func TestLimit_HoldsWhenAnAnswerIsLost(t *testing.T) {
	b := newBench(t, round, noHook)
	b.add("n1", "os", labels{"due": ""})
	b.add("n2", "os", labels{"due": ""})
	b.pass("n1", "n2")
	b.loseAnswer = true
	b.pass("n1", "n2", "n1", "n2")
	assert.Equal(t, inMaintenance, b.state("n1"))
	assert.Equal(t, required, b.state("n2"))
}

func TestPass_WritesNothingOnceTheLeaseHasLapsed(t *testing.T) {
	b := newBench(t, round, noHook)
	b.add("n1", "os", labels{"due": ""})
	b.leading = func() bool { return false }
	b.pass("n1")
	assert.Empty(t, b.api.Actions())
}

const announced = `
- name: os
  maintenance-required: {notify: garbled && chat, transitions: [{check: due, next: in-maintenance}]}`

func TestNotify_AConflictSendsNothingTwice(t *testing.T) {
	var texts []string
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var message struct{ Text string }
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&message))
		texts = append(texts, message.Text)
		fmt.Fprint(w, "ok")
	}))
	defer hook.Close()
	b := newBench(t, announced, hook.URL)
	b.add("n1", "os", labels{"due": ""})
	b.inherit("n1", required, operational)
	b.editUnseen("n1", notDue)
	b.pass("n1")
	assert.Equal(t, required, b.state("n1"), "moved on a label that was gone")
	assert.Empty(t, b.takeEvents())

	b.view.Put(b.nodes["n1"])
	b.settle("n1")
	b.outbox.Close()
	hook.Close()
	assert.Equal(t, []string{"n1 maintenance-required os false false"}, texts)
}

func TestNotify_BrokenNotifiersBlockNothing(t *testing.T) {
	hook := httptest.NewServer(http.NotFoundHandler())
	defer hook.Close()
	b := newBench(t, announced, hook.URL)
	b.add("n1", "os", labels{"due": "", cluster.LogDetailsLabel: "true"})
	b.inherit("n1", required, operational)
	b.pass("n1")
	assert.Equal(t, inMaintenance, b.state("n1"))
	b.outbox.Close()
	for _, notifier := range []string{"chat", "garbled"} {
		assert.NotZero(t, testutil.ToFloat64(b.metrics.notificationFailures.WithLabelValues(notifier)), notifier)
	}
	assert.Equal(t, 2, b.logs.FilterMessage("schedule evaluated").Len())
	assert.Equal(t, 1, b.logs.FilterMessage("check evaluated").Len())
}

func TestMetrics_CountShuffledPods(t *testing.T) {
	b := newBench(t, round, noHook)
	owner := func(kind, name string) metav1.OwnerReference {
		return metav1.OwnerReference{APIVersion: "apps/v1", Kind: kind, Name: name}
	}
	meta := func(name string, owners ...metav1.OwnerReference) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: "ns", Name: name, OwnerReferences: owners}
	}
	for _, object := range []runtime.Object{
		&appsv1.Deployment{ObjectMeta: meta("web"), Spec: appsv1.DeploymentSpec{Replicas: new(int32(8))}},
		&appsv1.ReplicaSet{ObjectMeta: meta("web-1", owner("Deployment", "web"))},
		&appsv1.ReplicaSet{ObjectMeta: meta("bare")},
		&appsv1.StatefulSet{ObjectMeta: meta("db"), Spec: appsv1.StatefulSetSpec{Replicas: new(int32(2))}},
		&appsv1.DaemonSet{ObjectMeta: meta("agent")},
	} {
		require.NoError(t, b.api.Tracker().Add(object))
	}
	for i, o := range [][2]string{{"ReplicaSet", "web-1"}, {"ReplicaSet", "web-1"}, {"ReplicaSet", "bare"}, {"StatefulSet", "db"}, {"DaemonSet", "agent"}} {
		b.addPod(fmt.Sprint(i), owner(o[0], o[1]))
	}
	b.add("n1", "os", labels{"due": ""})
	b.settle("n1")
	for label, want := range map[string]float64{"deployment_web": 0.25, "replica_set_bare": 1, "stateful_set_db": 0.5, "daemon_set_agent": 1} {
		assert.Equal(t, want, testutil.ToFloat64(b.metrics.shuffles.perReplica.WithLabelValues(label, "os")), label)
	}
	assert.EqualValues(t, 2, testutil.ToFloat64(b.metrics.shuffles.pods.WithLabelValues("deployment_web", "os")))
}

func TestInfo_HasTheOtherControllersShape(t *testing.T) {
	b := newBench(t, round, noHook)
	b.add("n1", "os", labels{"zone": "north"})
	b.pass("n1")
	assert.JSONEq(t, `[{"node":"n1","labels":{"zone":"north"},"updated":"TIME","profiles":[{"name":"os","state":"operational","current":"operational","since":"TIME",
		"applied":{"next":"operational","error":"","transitions":[{"passed":false,"target":"maintenance-required","error":"",
		"chain":{"passed":false,"expression":"due","info":{"due":{"id":"hasLabel","passed":false,"info":{"reason":"due is absent"}}}}}]}}]}]`,
		undated(b.get(infoPath)))
}

func TestExplain(t *testing.T) {
	b := newBench(t, round, noHook)
	b.add("n1", "os", labels{"due": ""})
	b.addPod("web")
	b.settle("n1")
	b.add("n2", "os--typo", labels{"due": ""})
	b.settle("n2")
	b.api.ClearActions()
	var out strings.Builder
	require.NoError(t, Explain(t.Context(), &out, b.api, b.config, "n1"))
	require.NoError(t, Explain(t.Context(), &out, b.api, b.config, "n2"))
	assert.Equal(t, `n1 is cordoned by os

profile os: in-maintenance since TIME
  the drain waits for pod ns/web (not evicted yet; a disruption budget may refuse it)
  due  true  hasLabel  due is ""
  to operational if !due
    blocked: the state's enter triggers have not finished; due is true
n2 is schedulable

profile os: maintenance-required since TIME
  due   true   hasLabel        due is ""
  turn  false  maxMaintenance  1 in maintenance, at most 1 (such as n1)
  to operational if !due
    blocked: due is true
  to in-maintenance if turn
    blocked: turn is false

profile typo: not in the config, so skipped
`, undated(out.String()))
	for _, action := range b.api.Actions() {
		assert.Equal(t, "list", action.GetVerb())
	}
	assert.EqualError(t, Explain(t.Context(), &out, b.api, b.config, "n3"), `node "n3" does not exist`)
}
