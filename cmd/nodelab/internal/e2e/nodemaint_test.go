//go:build lab

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	nodemaintBinary = "../../../../bin/nodemaint"
	nodemaintDeploy = "../../../nodemaint/deploy"

	profileLabel  = "cloud.sap/maintenance-profile"
	stateLabel    = "cloud.sap/maintenance-state"
	inMaintenance = "in-maintenance"
)

// maintained is an API server with the shipped manifests, on which nodemaint has
// only the rights of the shipped service account.
type maintained struct{ *apiServer }

func startMaintained(t testing.TB) maintained {
	require.FileExists(t, nodemaintBinary, "run `make build`")
	m := maintained{startAPIServer(t)}
	m.kubectl(t, "apply", "--kustomize", nodemaintDeploy)
	m.kubeconfig(t, "nodemaint", m.kubectl(t, "--namespace", "nodemaint", "create", "token", "nodemaint", "--duration", "3h"))
	return m
}

// reset leaves no node and no leader, and this config.
func (m maintained) reset(t testing.TB, config string) {
	require.NoError(t, m.CoreV1().Nodes().DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	require.NoError(t, m.CoordinationV1().Leases("nodemaint").DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	m.write(t, "config.yaml", config)
}

func (m maintained) flags() []string {
	return []string{"--config", m.path("config.yaml"), "--kubeconfig", m.path("nodemaint")}
}

func (m maintained) addNode(t testing.TB, name string, labels map[string]string) {
	_, err := m.CoreV1().Nodes().Create(t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: "Ready", Status: "True"}}},
	}, metav1.CreateOptions{})
	assert.NoError(t, err)
}

func (m maintained) node(t testing.TB, name string) *corev1.Node {
	node, err := m.CoreV1().Nodes().Get(t.Context(), name, metav1.GetOptions{})
	require.NoError(t, err)
	return node
}

func (m maintained) patchNode(t testing.TB, name, metadata string) {
	_, err := m.CoreV1().Nodes().Patch(t.Context(), name, types.MergePatchType, []byte(`{"metadata":`+metadata+`}`), metav1.PatchOptions{})
	require.NoError(t, err)
}

func (m maintained) awaitState(t testing.TB, name, state string) {
	t.Helper()
	soon(t, name+" is "+state, func() bool { return m.node(t, name).Labels[stateLabel] == state })
}

func (m maintained) awaitEvent(t testing.TB, reason, action, object string) {
	t.Helper()
	soon(t, object+" has the event "+reason, func() bool {
		list, err := m.CoreV1().Events("").List(t.Context(), metav1.ListOptions{FieldSelector: "reason=" + reason + ",involvedObject.name=" + object})
		return err == nil && len(list.Items) > 0 && list.Items[0].Action == action
	})
}

// writes counts the controllers' attempts to change anything but the leader's lease.
func (m maintained) writes(t testing.TB) int {
	return len(slices.DeleteFunc(m.audit(t), func(r request) bool {
		return slices.Contains([]string{"get", "list", "watch"}, r.Verb) || strings.Contains(r.ObjectRef.Name, "leader-election")
	}))
}

// replica is a running `nodemaint run`.
type replica struct {
	process
	address string
}

func (m maintained) startReplica(t testing.TB) replica {
	address := freeAddress(t)
	return replica{startProcess(t, nodemaintBinary, append([]string{"run", "--listen", address, "--lease-duration", "4s"}, m.flags()...)...), address}
}

func (r replica) leads() bool {
	return strings.Count(r.log(), `"msg":"leading"`) > strings.Count(r.log(), `"msg":"no longer leading"`)
}

func (r replica) get(path string) string {
	response, err := http.Get("http://" + r.address + path)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

// awaitSweep waits until each of so many nodes has had a pass that begins after now.
func (r replica) awaitSweep(t testing.TB, nodes int) {
	t.Helper()
	now := time.Now()
	soon(t, "every node has had a pass", func() bool {
		type info struct{ Updated time.Time }
		var infos []info
		_ = json.Unmarshal([]byte(r.get("/api/v1/info")), &infos) // an error until there is a leader
		return len(infos) == nodes && !slices.ContainsFunc(infos, func(i info) bool { return i.Updated.Before(now) })
	})
}

// census follows every change of every node, in the API server's own order.
type census struct {
	mu     sync.Mutex
	states map[string]string
	// peak is the most that were ever in maintenance at once.
	inside, peak, entries int
}

func (m maintained) takeCensus(t testing.TB) *census {
	c := &census{states: map[string]string{}}
	none, err := m.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	require.Empty(t, none.Items)
	changes, err := m.CoreV1().Nodes().Watch(t.Context(), metav1.ListOptions{ResourceVersion: none.ResourceVersion})
	require.NoError(t, err)
	done := make(chan struct{})
	t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		for change := range changes.ResultChan() {
			if node, ok := change.Object.(*corev1.Node); ok && change.Type != watch.Deleted {
				c.note(node)
			}
		}
		assert.Error(t, t.Context().Err(), "the watch ended early, so the census is incomplete")
	}()
	return c
}

func (c *census) note(node *corev1.Node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch was, is := c.states[node.Name] == inMaintenance, node.Labels[stateLabel] == inMaintenance; {
	case is && !was:
		c.inside++
		c.entries++
	case was && !is:
		c.inside--
	}
	c.states[node.Name], c.peak = node.Labels[stateLabel], max(c.peak, c.inside)
}

func (c *census) in(state string) (names []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, have := range c.states {
		if have == state {
			names = append(names, name)
		}
	}
	return names
}

func (c *census) totals() (peak, entries int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.peak, c.entries
}

// crowdConfig lets so many nodes with the label due be in maintenance at once.
func crowdConfig(limit int) string {
	return fmt.Sprintf(`
intervals: {requeue: 1s}
instances:
  check:
  - {type: hasLabel, name: due, config: {key: due}}
  - {type: maxMaintenance, name: turn, config: {max: %d}}
  trigger:
  - {type: eviction, name: drain, config: {action: drain}}
  - {type: eviction, name: uncordon, config: {action: uncordon}}
profiles:
- name: default
  operational: {transitions: [{check: due, next: maintenance-required}]}
  maintenance-required: {transitions: [{check: turn, next: in-maintenance}]}
  in-maintenance: {enter: drain, transitions: [{check: "!due", trigger: uncordon, next: operational}]}
`, limit)
}

func (m maintained) addCrowd(t testing.TB, size int) {
	const creators = 8
	var group sync.WaitGroup
	for first := range creators {
		group.Go(func() {
			for i := first; i < size; i += creators {
				m.addNode(t, fmt.Sprint("n", i), map[string]string{"due": "yes"})
			}
		})
	}
	group.Wait()
}

func TestNodemaint(t *testing.T) {
	m := startMaintained(t)
	t.Run("the shipped profile does a round under a budget", m.testShippedProfile)
	t.Run("it takes over from the other controller", m.testTakeOver)
	t.Run("the config is reloaded", m.testReload)
	t.Run("leases, affinity and forced eviction", m.testOtherRights)
	t.Run("a crowd of nodes asks at once", m.testCrowd)

	for _, r := range m.audit(t) {
		require.NotEqual(t, http.StatusForbidden, r.ResponseStatus.Code, "the shipped RBAC refuses %+v", r)
	}
	t.Run("it runs as the other controller's chart starts that", m.testChart)
}

// BenchmarkNodemaint starts a controller on nodes that all wait, and measures the
// time until each has had a pass, and the memory then in use.
func BenchmarkNodemaint(b *testing.B) {
	m := startMaintained(b)
	for _, size := range []int{100, 1000} {
		b.Run(fmt.Sprint("nodes=", size), func(b *testing.B) {
			m.reset(b, crowdConfig(1))
			m.addCrowd(b, size)
			first := m.startReplica(b)
			for range 3 {
				first.awaitSweep(b, size)
			}
			first.stop(b)
			var resident float64
			for b.Loop() {
				r := m.startReplica(b)
				r.awaitSweep(b, size)
				b.StopTimer()
				_, line, _ := strings.Cut(r.get("/metrics"), "\nprocess_resident_memory_bytes ")
				_, err := fmt.Sscan(line, &resident)
				require.NoError(b, err)
				r.stop(b)
				b.StartTimer()
			}
			b.ReportMetric(resident/1e6, "MB-resident")
		})
	}
}
