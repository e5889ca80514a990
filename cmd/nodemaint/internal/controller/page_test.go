package controller

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/events"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/cluster"
)

// newFleet returns a cluster in the middle of a round. A budget blocks the drain of its
// first node, a third of the nodes wait, one has been cordoned by hand, and one has lost its profile.
func newFleet(t testing.TB, size int) *bench {
	b := newBench(t, "", noHook)
	b.Host, b.term.events = "127.0.0.1", &events.FakeRecorder{}
	text, err := os.ReadFile("testdata/fleet.yaml")
	require.NoError(t, err)
	b.configure(string(text))
	for i := range 12 {
		require.NoError(t, b.api.Tracker().Add(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: fmt.Sprint("checkout-", i)}}))
	}
	b.api.PrependReactor("create", "pods", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, overBudget("checkout") })
	for i := range size {
		name, profiles, own := fmt.Sprintf("worker-%04d", i), "kernel", labels{"topology.kubernetes.io/zone": fmt.Sprint("zone-", i%4/3)}
		if i%3 == 0 {
			own["example.com/outdated"] = "true"
		}
		if i%10 == 1 {
			profiles += "--firmware"
		}
		b.add(name, profiles, own)
		b.edit(name, func(n *corev1.Node) {
			n.Status.Conditions = []corev1.NodeCondition{{Type: "Ready", Status: "True"}}
			switch size - i {
			case 1:
				n.Spec.Unschedulable = true
			case 2: // so that even among five, one waits
				n.Labels["topology.kubernetes.io/zone"] = "zone-0"
			case 3:
				n.Labels[cluster.ProfileLabel] = "legacy"
				n.Annotations[cluster.RecordAnnotation] = `{"Profiles":{"legacy":{"Current":"in-maintenance"}}}`
			}
		})
		b.settle(name)
	}
	return b
}

// follow returns the address of a follower of the bench's leader.
func (b *bench) follow() string {
	leader := httptest.NewServer(b.handler())
	b.t.Cleanup(leader.Close)
	host, port, _ := net.SplitHostPort(leader.Listener.Addr().String())
	b.elect(host + "_" + port + "_random")
	follower := &Controller{Client: b.api, Log: zap.NewNop(), Namespace: "ns"}
	follower.metrics = newMetrics(follower)
	server := httptest.NewServer(follower.handler())
	b.t.Cleanup(server.Close)
	return server.URL
}

func (b *bench) elect(identity string) {
	lease, err := cluster.GetLease(b.t.Context(), b.api, maintconfig.Lease{Namespace: "ns", Name: leaderLease})
	require.NoError(b.t, err)
	require.NoError(b.t, lease.Take(b.t.Context(), identity, "", time.Now(), time.Hour))
}

func TestPage_IsTheSameThroughAFollower(t *testing.T) {
	b := newFleet(t, 5)
	follower := b.follow()
	get := func(path string, code int) string {
		response, err := http.Get(follower + path)
		require.NoError(t, err)
		defer response.Body.Close()
		assert.Equal(t, code, response.StatusCode)
		assert.Contains(t, response.Header.Get("Content-Security-Policy"), "default-src 'none'")
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		return string(body)
	}
	for _, path := range []string{"/", "/static", "/static/"} {
		page := get(path+"?state=in-maintenance", http.StatusOK)
		assert.Contains(t, page, "12 pods: refused by the disruption budget shop/checkout")
		assert.NotContains(t, page, "worker-0001")
	}
	b.current.Store(nil)
	assert.Contains(t, get("/", http.StatusServiceUnavailable), "it answers 503")
	b.elect("")
	assert.Contains(t, get("/", http.StatusServiceUnavailable), "no controller is leading")
}

func TestPage_NarrowsTheList(t *testing.T) {
	b := newFleet(t, 250)
	for query, want := range map[string]string{
		"":                                    "1–100 of 250",
		"page=3":                              "201–250 of 250",
		"page=9223372036854775807":            "201–250 of 250",
		"page=-1&page=x":                      "1–100 of 250",
		"profile=firmware":                    "1–25 of 25",
		"profile=kernel&state=in-maintenance": "1–2 of 2",
		"q=+WORKER-001":                       "1–10 of 10",
		"q=zone%3Dzone-1":                     "1–62 of 62",
		"why=zone_free+is+false":              "1–82 of 82",
		"why=Profile+firmware+is+held":        "1–25 of 25",
		"why=Profile+legacy+has+left+the+config+in+the+middle+of+a+round": "1–1 of 1",
		"state=lost&page=2": "No node matches",
	} {
		assert.True(t, strings.Contains(b.get("/?"+query), want), "%s: want %s", query, want)
	}
}

func TestPage_KeepsAnInvalidConfigToItself(t *testing.T) {
	b := newFleet(t, 5)
	require.NoError(t, os.WriteFile(b.ConfigFile, []byte("intervals: {requeue: hunter2}"), 0o600))
	b.add("late", "kernel", nil)
	page := b.get("/")
	for _, want := range []string{"The config file is invalid", "yet to look at 1 more node.", "worker-0003"} {
		assert.Contains(t, page, want)
	}
	assert.NotContains(t, page, "hunter2")
}

func BenchmarkPage(b *testing.B) {
	fleet := newFleet(b, 5000)
	var size int
	for b.Loop() {
		size = len(fleet.get("/"))
	}
	b.ReportMetric(float64(size)/1e3, "kB")
}
