package metrics_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/cli/internal/metrics"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

// quickClock stands still, and cuts every wait short.
type quickClock struct{ actions.SystemClock }

func (quickClock) Now() time.Time { return time.Unix(1000, 0) }

func (c quickClock) Wait(ctx context.Context, _ time.Duration, wake <-chan struct{}) {
	c.SystemClock.Wait(ctx, time.Millisecond, wake)
}

func get(path string, s node.Status) *httptest.ResponseRecorder {
	x := metrics.New(quickClock{}, lifecycle.Machine().Table)
	for _, machine := range []string{"lifecycle", "lifecycle", "k3s"} {
		x.Observe(runner.Entry{Machine: machine, Step: fsm.Step{From: "join", On: fsm.Done, To: "rewire"}, Took: 1500 * time.Millisecond})
	}
	x.Observe(runner.Entry{Machine: "lifecycle", Deed: actions.Cured})
	reply := httptest.NewRecorder()
	x.Handler(func() node.Status { return s }).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
	return reply
}

func TestMetrics_AreWhatPrometheusReadsAndTheDocsName(t *testing.T) {
	const odd = "a \"chore\"\\\nof an embedder"
	text := get("/metrics", node.Status{
		Status:   runner.Status{State: "rewire", Since: time.Unix(940, 0), Failures: 2, Chores: map[string]runner.ChoreStatus{"logs": {OK: true}, odd: {}}},
		Services: map[string]node.ServiceStatus{"k3s": {State: "back-off", Restarts: 3}, "vnc": {State: "stopped"}},
		Cures:    actions.Cures{{Name: "restore-datastore", For: actions.Damage{Part: actions.PartDatastore}, Time: time.Unix(900, 0)}},
	}).Body.String()
	assert.Subset(t, strings.Split(text, "\n"), []string{
		`nodefsm_last_cure_timestamp_seconds{cure="restore-datastore",part="datastore"} 900`, `nodefsm_deeds_total{deed="Cured"} 1`,
		`nodefsm_ready 0`, `nodefsm_state_age_seconds{state="rewire"} 60`, `nodefsm_state_failures{state="rewire"} 2`,
		`nodefsm_transitions_total{from="join",on="done",to="rewire"} 2`, `nodefsm_state_seconds_total{state="join"} 3`,
		`nodefsm_service_healthy{service="k3s"} 0`, `nodefsm_service_restarts_total{service="k3s"} 3`, `nodefsm_chore_failing{chore="logs"} 0`,
	})
	assert.NotContains(t, text, `nodefsm_service_healthy{service="vnc"}`)
	families, err := new(expfmt.TextParser).TextToMetricFamilies(strings.NewReader(text))
	require.NoError(t, err)
	assert.Equal(t, odd, families["nodefsm_chore_failing"].GetMetric()[0].GetLabel()[0].GetValue())

	rules, err := os.ReadFile("../../../../docs/alerts.yaml")
	require.NoError(t, err)
	for _, name := range regexp.MustCompile(`nodefsm_\w+`).FindAllString(string(rules), -1) {
		assert.NotNil(t, families[name], "an alert reads %s", name)
	}
	page, err := os.ReadFile("../../../../docs/operations.md")
	require.NoError(t, err)
	for name := range families {
		assert.True(t, strings.Contains(string(page), "`"+name), "%s is not documented", name)
	}
}

func TestProbes(t *testing.T) {
	for _, c := range []struct {
		state fsm.State
		met   bool
		want  int
	}{{"running", true, 200}, {"running", false, 503}, {"vault-wait", true, 503}} {
		s := node.Status{Status: runner.Status{State: c.state}, Ready: c.met}
		assert.Equal(t, c.want, get("/readyz", s).Code, c)
		assert.Equal(t, http.StatusOK, get("/healthz", s).Code)
	}
	assert.Equal(t, http.StatusServiceUnavailable, get("/healthz", node.Status{Status: runner.Status{Stalled: true}}).Code)
}

func TestServe_WaitsForAnAddressThatIsTaken(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	reports, done := make(chan error, 1), make(chan struct{})
	go func() {
		defer close(done)
		hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") })
		metrics.Serve(ctx, quickClock{}, taken.Addr().String(), hello, func(err error) { reports <- err })
	}()
	require.ErrorContains(t, <-reports, "address already in use")
	require.NoError(t, taken.Close())
	require.Eventually(t, func() bool {
		reply, err := http.Get("http://" + taken.Addr().String())
		return err == nil && reply.Body.Close() == nil
	}, time.Minute, 5*time.Millisecond)
	cancel()
	<-done
	assert.Empty(t, reports)
}
