//go:build lab

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const (
	rebootRequired = "nodefsm.github.io/reboot-required"
	rebootApproved = "nodefsm.github.io/reboot-approved"
)

// shippedProfile is the shipped profile, with a window that is open now.
func shippedProfile(t testing.TB) string {
	text, err := os.ReadFile(filepath.Join(nodemaintDeploy, "reboot.yaml"))
	require.NoError(t, err)
	return strings.NewReplacer("${REBOOT_FROM:02:00}", `"00:00"`, "${REBOOT_UNTIL:05:00}", `"23:59"`).Replace(string(text))
}

// stop ends a replica as the kubelet would.
func (r replica) stop(t testing.TB) {
	require.NoError(t, r.Process.Signal(syscall.SIGTERM))
	require.NoError(t, r.Wait())
}

// addPod adds a pod that is running and ready, as far as the API server knows.
func (m maintained) addPod(t testing.TB, node string, grace int64, meta metav1.ObjectMeta) {
	pods := m.CoreV1().Pods("default")
	pod, err := pods.Create(t.Context(), &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{
		NodeName: node, TerminationGracePeriodSeconds: &grace, Containers: []corev1.Container{{Name: "c", Image: "none"}},
	}}, metav1.CreateOptions{})
	require.NoError(t, err)
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: "True"}}}
	_, err = pods.UpdateStatus(t.Context(), pod, metav1.UpdateOptions{})
	require.NoError(t, err)
}

func (m maintained) pods(t testing.TB, node string) string {
	return m.kubectl(t, "get", "pods", "--namespace", "default", "--field-selector", "spec.nodeName="+node, "-o", "jsonpath={.items[*].metadata.name}")
}

func (m maintained) testShippedProfile(t *testing.T) {
	m.reset(t, shippedProfile(t))
	for _, name := range []string{"a", "b"} {
		m.addNode(t, name, map[string]string{profileLabel: "reboot"})
	}
	web := map[string]string{"app": "web"}
	m.addPod(t, "a", 0, metav1.ObjectMeta{Name: "web", Labels: web, OwnerReferences: []metav1.OwnerReference{
		{APIVersion: "apps/v1", Kind: "StatefulSet", Name: "web", UID: "1"},
	}})
	m.addPod(t, "a", 0, metav1.ObjectMeta{Name: "agent", OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "agent", UID: "2"}}})
	m.addPod(t, "a", 0, metav1.ObjectMeta{Name: "mirror", Annotations: map[string]string{corev1.MirrorPodAnnotationKey: "x"}})
	m.addPod(t, "b", 0, metav1.ObjectMeta{Name: "elsewhere"})
	budgets := m.PolicyV1().PodDisruptionBudgets("default")
	budget, err := budgets.Create(t.Context(), &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: policyv1.PodDisruptionBudgetSpec{
		MinAvailable: new(intstr.FromInt(1)), Selector: &metav1.LabelSelector{MatchLabels: web},
	}}, metav1.CreateOptions{})
	require.NoError(t, err)
	allow := func(disruptions int32) {
		budget.Status = policyv1.PodDisruptionBudgetStatus{ObservedGeneration: 1, DisruptionsAllowed: disruptions, DesiredHealthy: 1, CurrentHealthy: 1 + disruptions}
		budget, err = budgets.UpdateStatus(t.Context(), budget, metav1.UpdateOptions{})
		require.NoError(t, err)
	}
	allow(0)

	r := m.startReplica(t)
	m.patchNode(t, "a", `{"annotations":{"`+rebootRequired+`":"true"}}`)
	soon(t, "the budget refuses", func() bool {
		return strings.Contains(r.get("/api/v1/info"), "default/web (refused by the disruption budget default/web)")
	})
	m.patchNode(t, "b", `{"annotations":{"`+rebootRequired+`":"true"}}`)
	m.awaitState(t, "b", "maintenance-required")
	assert.True(t, m.node(t, "a").Spec.Unschedulable)
	assert.NotContains(t, m.node(t, "a").Annotations, rebootApproved)
	for name, want := range map[string]string{"a": "the drain waits for pod default/web", "b": "blocked: turn is false\n"} {
		out, err := exec.Command(nodemaintBinary, append([]string{"explain", name}, m.flags()...)...).CombinedOutput()
		assert.NoError(t, err)
		assert.Contains(t, string(out), want)
	}

	allow(1)
	soon(t, "a may reboot", func() bool { return m.node(t, "a").Annotations[rebootApproved] == "true" })
	assert.Equal(t, "agent mirror", m.pods(t, "a"))
	assert.Equal(t, "elsewhere", m.pods(t, "b"))
	m.patchNode(t, "a", `{"annotations":{"`+rebootRequired+`":null,"`+rebootApproved+`":null}}`)
	m.awaitState(t, "b", inMaintenance)
	assert.Equal(t, "operational", m.node(t, "a").Labels[stateLabel])
	assert.False(t, m.node(t, "a").Spec.Unschedulable)
	m.awaitEvent(t, "ChangedMaintenanceState", "ChangeMaintenanceState", "a")
	m.awaitEvent(t, "Evicting", "Drain", "web")
	m.awaitEvent(t, "DrainBlocked", "ChangeMaintenanceState", "a")
	r.stop(t)
}

func (m maintained) testTakeOver(t *testing.T) {
	m.reset(t, crowdConfig(1))
	const record = `{"Profiles":{"default":{"Transition":"2026-03-02T06:40:11.52+01:00","Current":"in-maintenance","Previous":"in-maintenance"}},"Notifications":{"chat":"0001-01-01T00:00:00Z"}}`
	m.addNode(t, "begun", map[string]string{"due": "yes", stateLabel: inMaintenance})
	m.addNode(t, "next", map[string]string{"due": "yes"})
	m.kubectl(t, "annotate", "node", "begun", "cloud.sap/maintenance-data="+record)
	m.kubectl(t, "cordon", "begun", "next") // the second is an administrator's

	m.startReplica(t).awaitSweep(t, 2)
	m.awaitState(t, "next", "maintenance-required")
	assert.Equal(t, record, m.node(t, "begun").Annotations["cloud.sap/maintenance-data"])
	m.patchNode(t, "begun", `{"labels":{"due":null}}`)
	m.awaitState(t, "next", inMaintenance)
	m.patchNode(t, "next", `{"labels":{"due":null}}`)
	m.awaitState(t, "next", "operational")
	assert.False(t, m.node(t, "begun").Spec.Unschedulable)
	assert.True(t, m.node(t, "next").Spec.Unschedulable)
}

func (m maintained) testReload(t *testing.T) {
	m.reset(t, crowdConfig(1))
	census := m.takeCensus(t)
	r := m.startReplica(t)
	m.addCrowd(t, 1)
	m.awaitState(t, "n0", inMaintenance)

	m.write(t, "config.yaml", crowdConfig(0))
	soon(t, "the mistake is reported", func() bool { return strings.Contains(r.log(), `config.yaml:6: max: \"0\" is not`) })
	assert.Contains(t, r.get("/metrics"), "\nnodemaint_config_valid 0\n")
	m.addNode(t, "late", map[string]string{"due": "yes"})
	time.Sleep(2 * time.Second) // two intervals
	assert.Empty(t, m.node(t, "late").Labels[stateLabel])

	m.write(t, "config.yaml", crowdConfig(2))
	soon(t, "the census shows the higher limit", func() bool { peak, _ := census.totals(); return peak == 2 })
	assert.Contains(t, r.get("/metrics"), "\nnodemaint_config_valid 1\n")
}

func (m maintained) testOtherRights(t *testing.T) {
	m.reset(t, `
intervals: {requeue: 1s}
instances:
  check:
  - {type: stagger, name: spaced, config: {duration: 2s, leaseName: spaced, leaseNamespace: nodemaint}}
  - {type: affinity, name: first}
  - {type: clusterSemver, name: behind, config: {key: version}}
  trigger: [{type: eviction, name: drain, config: {action: drain, forceEviction: true}}]
profiles:
- name: default
  operational: {transitions: [{check: "!behind", next: maintenance-required}]}
  maintenance-required: {transitions: [{check: spaced && first, next: in-maintenance}]}
  in-maintenance: {enter: drain}`)
	m.kubectl(t, "apply", "--filename", filepath.Join(nodemaintDeploy, "force-eviction.yaml"))
	m.addNode(t, "unversioned", nil)
	m.addNode(t, "x", map[string]string{"version": "1.0.0"})
	m.addNode(t, "y", map[string]string{"version": "1.0.0"})
	m.addPod(t, "x", 1, metav1.ObjectMeta{Name: "stuck"}) // no kubelet will end it
	r := m.startReplica(t)

	var entered []time.Time
	for _, name := range []string{"x", "y"} {
		m.awaitState(t, name, inMaintenance)
		_, stamp, _ := strings.Cut(m.node(t, name).Annotations["cloud.sap/maintenance-data"], `"Transition":"`)
		at, err := time.Parse(time.RFC3339, strings.Split(stamp, `"`)[0])
		require.NoError(t, err)
		entered = append(entered, at)
	}
	assert.GreaterOrEqual(t, entered[0].Sub(entered[1]).Abs(), 2*time.Second-time.Microsecond)
	m.awaitEvent(t, "ForceDeleting", "Drain", "stuck")
	assert.Empty(t, m.pods(t, "x"))
	m.awaitEvent(t, "ChangeMaintenanceStateFailed", "ChangeMaintenanceState", "unversioned")
	assert.Regexp(t, `\nmaintenance_controller_transition_failure_count\{profile="default"\} [1-9]`, r.get("/metrics"))
}

// testCrowd takes nodes through maintenance while one leader is killed, and the
// next is paused until it has been replaced.
func (m maintained) testCrowd(t *testing.T) {
	const size, limit = crowdSize, 5
	m.reset(t, crowdConfig(limit))
	census := m.takeCensus(t)
	m.addCrowd(t, size)
	first := m.startReplica(t)
	soon(t, "the first leads", first.leads)
	second := m.startReplica(t)
	soon(t, "all wait", func() bool { return len(census.in("maintenance-required")) == size-limit })
	second.awaitSweep(t, size) // through the leader

	soon(t, "the events are out", func() bool {
		before := m.writes(t)
		first.awaitSweep(t, size)
		return m.writes(t) == before
	})
	before := m.writes(t)
	first.awaitSweep(t, size)
	first.awaitSweep(t, size)
	assert.Equal(t, before, m.writes(t), "a steady pass wrote")

	finished := map[string]bool{}
	finish := func() {
		for _, name := range census.in(inMaintenance) {
			if !finished[name] {
				finished[name] = true
				m.patchNode(t, name, `{"labels":{"due":null}}`)
			}
		}
	}
	proceed := func(upTo int) {
		for len(finished) < upTo {
			before := len(finished)
			soon(t, "another node has its turn", func() bool { finish(); return len(finished) > before })
		}
	}
	proceed(crowdRounds / 3)
	first.kill()
	proceed(crowdRounds * 2 / 3)
	third := m.startReplica(t)
	require.NoError(t, second.Process.Signal(syscall.SIGSTOP))
	soon(t, "the third leads", third.leads)
	proceed(len(finished) + 2*limit)
	require.NoError(t, second.Process.Signal(syscall.SIGCONT))
	proceed(crowdRounds)
	soon(t, "the second has stepped down", func() bool { return !second.leads() })

	soon(t, "the finished nodes are back", func() bool { return len(census.in("operational")) == len(finished) })
	peak, entries := census.totals()
	t.Logf("%d nodes entered maintenance, at most %d at once", entries, peak)
	assert.Equal(t, limit, peak)
	assert.LessOrEqual(t, entries, len(finished)+limit, "a node entered twice")
}
