package check

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/cluster"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/maintenance"
)

type labels = map[string]string

// parse reads "type {options}".
func parse(t *testing.T, check string) maintconfig.CheckOptions {
	kind, options, _ := strings.Cut(check, " ")
	config, err := maintconfig.Loader{}.Parse("test.yaml", fmt.Appendf(nil, `
intervals: {requeue: 1m}
instances: {check: [{name: c, type: %s, config: %s}]}
profiles: [{name: p, operational: {transitions: [{check: c, next: in-maintenance}]}}]`, kind, options))
	require.NoError(t, err)
	return config.Profiles["p"].States[maintenance.Operational].Transitions[0].Checks[0].Options
}

// newEvaluator returns one for a cluster whose nodes entered their states an hour ago.
func newEvaluator(t *testing.T) *Evaluator {
	view, api := cluster.NewView(), fake.NewSimpleClientset()
	add := func(name, profile string, state fsm.State, own labels) {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{
			Name: name, Labels: labels{cluster.ProfileLabel: profile, cluster.StateLabel: string(state)},
			Annotations: labels{"note": "x", cluster.RecordAnnotation: fmt.Sprintf(`{"Profiles":{%q:{"Current":%q,"Transition":%q}}}`,
				profile, state, time.Now().Add(-time.Hour).Format(time.RFC3339))},
		}}
		maps.Copy(node.Labels, own)
		node.Status.Conditions = []corev1.NodeCondition{{Type: "Ready", Status: "True"}}
		view.Put(node)
	}
	add("marked", "os", maintenance.Required, labels{"zone": "north", "version": "1.9.0", "short": "1.9"})
	add("plain", "os", maintenance.Required, labels{"zone": "south", "version": "1.10.0-rc.1"})
	add("resting", "os", maintenance.Operational, labels{"version": "v7.0.0"})
	add("busy", "firmware", maintenance.InMaintenance, labels{"zone": "north", "version": "1.10.0"})
	add("alone", "firmware", maintenance.Required, nil)
	for _, node := range []string{"marked", "alone"} {
		require.NoError(t, api.Tracker().Add(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: node}, Spec: corev1.PodSpec{
			NodeName: node,
			Affinity: &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{
				Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{
					{Key: cluster.StateLabel, Operator: corev1.NodeSelectorOpIn, Values: []string{"operational"}},
				}},
			}}}},
		}}))
	}
	return NewEvaluator(api, view, cluster.NewPods(t.Context(), api))
}

func (e *Evaluator) subject(name string) Subject {
	node := e.view.Get(name)
	return Subject{node, node.Profiles()[0], time.Now()}
}

// outcome is "true", "false" or the error.
func (e *Evaluator) outcome(t *testing.T, check string, s Subject) string {
	result, err := e.Evaluate(t.Context(), parse(t, check), s)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(result.Passed)
}

func TestEvaluate(t *testing.T) {
	e := newEvaluator(t)
	for _, c := range [][3]string{
		{"plain", "hasLabel {key: zone}", "true"},
		{"plain", "hasLabel {key: zone, value: north}", "false"},
		{"plain", "hasLabel {key: note}", "false"},
		{"plain", "hasAnnotation {key: note, value: x}", "true"},
		{"plain", "anyLabel {key: zone, value: north}", "true"},
		{"plain", "anyLabel {key: zone, value: south}", "true"},
		{"plain", "anyLabel {key: zone, value: west}", "false"},
		{"plain", "condition {type: Ready, status: 'True'}", "true"},
		{"plain", "condition {type: Ready, status: False}", "false"},
		{"plain", "condition {type: Other, status: False}", "false"},
		{"plain", "nodeCount {count: 5}", "true"},
		{"plain", "nodeCount {count: 6}", "false"},
		{"plain", "wait {duration: 59m}", "true"},
		{"plain", "wait {duration: 2h}", "false"},
		{"plain", "waitExclude {duration: 1s, exclude: [mon, tue, wed, thu, fri, sat, sun]}", "false"},
		{"plain", `timeWindow {start: "12:00", end: "12:00", weekdays: [mon]}`, "false"},
		{"plain", "maxMaintenance {max: 1}", "false"},
		{"busy", "maxMaintenance {max: 1}", "false"},
		{"plain", "maxMaintenance {max: 2}", "true"},
		{"plain", "maxMaintenance {max: 1, profile: os}", "true"},
		{"plain", "maxMaintenance {max: 1, profile: firmware}", "false"},
		{"plain", "maxMaintenance {max: 1, groupBy: [zone]}", "true"},
		{"marked", "maxMaintenance {max: 1, groupLabel: zone}", "false"},
		{"marked", "maxMaintenance {max: 1, groupBy: [zone, version]}", "true"},
		{"resting", "maxMaintenance {max: 1, groupBy: [zone]}", "false"},
		{"plain", "maxMaintenance {max: 1, skipAfter: 59m}", "true"},
		{"plain", "maxMaintenance {max: 1, skipAfter: 2h}", "false"},
		{"marked", "clusterSemver {key: version, profileScoped: true}", "true"},
		{"plain", "clusterSemver {key: version, profileScoped: true}", "false"},
		{"plain", "clusterSemver {key: version}", "true"},
		{"busy", "clusterSemver {key: version}", "false"},
		{"resting", "clusterSemver {key: version}", `"v7.0.0", not a version`},
		{"marked", "clusterSemver {key: short}", `"1.9", not a version`},
		{"plain", "affinity {}", "true"},
		{"alone", "affinity {}", "true"},
		{"marked", "affinity {}", "false"},
		{"marked", "affinity {minOperational: 2}", "false"},
		{"marked", "affinity {minOperational: 1}", "true"},
		{"resting", "affinity {}", "applies only in maintenance-required"},
	} {
		assert.Contains(t, e.outcome(t, c[1], e.subject(c[0])), c[2], c)
	}
}

func TestEvaluate_FollowsTheCluster(t *testing.T) {
	e := newEvaluator(t)
	const check = "anyLabel {key: zone, value: west}"
	require.Equal(t, "false", e.outcome(t, check, e.subject("plain")))
	moved := e.view.Get("busy").DeepCopy()
	moved.ResourceVersion, moved.Labels["zone"] = "2", "west"
	e.view.Put(moved)
	assert.Equal(t, "true", e.outcome(t, check, e.subject("plain")))
}

func TestStagger(t *testing.T) {
	e := newEvaluator(t)
	const check = "stagger {duration: 1h, leaseName: s, leaseNamespace: ns, parallel: 2}"
	for _, name := range []string{"marked", "marked", "plain"} {
		require.Equal(t, "true", e.outcome(t, check, e.subject(name)), name)
		require.NoError(t, e.Claim(t.Context(), parse(t, check).(maintconfig.Stagger), e.subject(name)))
	}
	lease, err := e.client.CoordinationV1().Leases("ns").Get(t.Context(), "s-1", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, "plain", *lease.Spec.HolderIdentity)
	assert.EqualValues(t, 3600, *lease.Spec.LeaseDurationSeconds)

	third, otherProfile := e.subject("alone"), e.subject("marked")
	otherProfile.Profile = "firmware"
	assert.Equal(t, "false", e.outcome(t, check, otherProfile))
	assert.Equal(t, "false", e.outcome(t, check, third))
	assert.Error(t, e.Claim(t.Context(), parse(t, check).(maintconfig.Stagger), third))
	third.Now = third.Now.Add(61 * time.Minute)
	assert.Equal(t, "true", e.outcome(t, check, third))
	assert.NoError(t, e.Claim(t.Context(), parse(t, check).(maintconfig.Stagger), third))
}

func TestPrometheus(t *testing.T) {
	vector := func(samples ...string) string {
		return `{"status":"success","data":{"resultType":"vector","result":[` + strings.Join(samples, ",") + `]}}`
	}
	sample := func(value string) string { return `{"metric":{},"value":[1,"` + value + `"]}` }
	for _, c := range []struct {
		status     int
		body, want string
	}{
		{200, vector(sample("0.5")), "true"},
		{200, vector(sample("1")), "false"},
		{200, vector(sample("NaN")), "false"},
		{200, vector(), "0 samples, want 1"},
		{200, vector(sample("0"), sample("0")), "2 samples, want 1"},
		{200, `{"status":"success","data":{"resultType":"scalar","result":[1,"0"]}}`, "not an instant vector"},
		{200, "<html>", "bad_response"},
		{400, `{"status":"error","errorType":"bad_data","error":"parse error"}`, "bad_data: parse error"},
		{500, "", "server error: 500"},
	} {
		var requests atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			requests.Add(1)
			assert.Equal(t, `/api/v1/query sum(up{a="b&c"})`, r.URL.Path+" "+r.FormValue("query"))
			w.WriteHeader(c.status)
			fmt.Fprint(w, c.body)
		}))
		check := fmt.Sprintf(`prometheusInstant {url: "%s", query: 'sum(up{a="b&c"})', expr: value < 1}`, server.URL)
		e := newEvaluator(t)
		assert.Contains(t, e.outcome(t, check, e.subject("plain")), c.want)
		assert.Contains(t, e.outcome(t, check, e.subject("marked")), c.want)
		assert.EqualValues(t, 1, requests.Load(), "one answer serves every node")

		server.Close()
		e = newEvaluator(t)
		assert.Regexp(t, "^ask Prometheus: (dial|EOF|read)", e.outcome(t, check, e.subject("plain")))
	}
}

func TestPrometheus_ANumberIsACondition(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"status":"success","data":{"resultType":"vector","result":[{"metric":{},"value":[1,"3"]}]}}`)
	}))
	defer server.Close()
	e := newEvaluator(t)
	for expr, want := range map[string]string{"value": "true", "value - 3": "false", "value % 2 == 1": "true", "value % 3": "false"} {
		check := fmt.Sprintf(`prometheusInstant {url: "%s", query: up, expr: "%s"}`, server.URL, expr)
		assert.Equal(t, want, e.outcome(t, check, e.subject("plain")), expr)
	}
}
