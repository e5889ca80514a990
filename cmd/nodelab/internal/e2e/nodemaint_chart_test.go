//go:build lab

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// chartRights has no more than every version of the chart of sapcc/maintenance-controller
// grants, and Events only through the core group, as its older versions do.
const chartRights = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: chart}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
- {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch, patch]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: [get]}
`

// startManager starts a replica by the name, with the flags and in the directory that the chart gives it.
func (m maintained) startManager(t testing.TB) (r, probes replica) {
	r.address, probes.address = freeAddress(t), freeAddress(t)
	r.process = startProcess(t, "env", "--chdir", m.dir, "KUBECONFIG="+m.path("default"), m.path("manager"),
		"--enable-leader-election", "--metrics-addr", r.address, "--health-addr", probes.address)
	return r, probes
}

func (m maintained) testChart(t *testing.T) {
	m.reset(t, "")
	m.kubectl(t, "apply", "--filename", m.write(t, "rights.yaml", chartRights))
	m.kubectl(t, "create", "serviceaccount", "chart", "--namespace", "default")
	m.kubectl(t, "create", "clusterrolebinding", "chart", "--clusterrole", "chart", "--serviceaccount", "default:chart")
	m.kubeconfig(t, "default", m.kubectl(t, "create", "token", "chart", "--namespace", "default"))
	program, err := filepath.Abs(nodemaintBinary)
	require.NoError(t, err)
	require.NoError(t, os.Symlink(program, m.path("manager")))
	require.NoError(t, os.Mkdir(m.path("config"), 0o700))
	m.write(t, "config/maintenance.yaml", crowdConfig(1))

	// With no controller to look at the budget, the server refuses with a Retry-After.
	const pods = 20
	m.kubectl(t, "create", "poddisruptionbudget", "shop", "--namespace", "default", "--selector", "app=shop", "--min-available", "1")
	m.addNode(t, "full", nil)
	for i := range pods {
		m.addPod(t, "full", 0, metav1.ObjectMeta{Name: fmt.Sprint("shop-", i), Labels: map[string]string{"app": "shop"}, OwnerReferences: []metav1.OwnerReference{
			{APIVersion: "apps/v1", Kind: "StatefulSet", Name: "shop", UID: "1"},
		}})
	}
	earlier := len(m.audit(t))
	leader, probes := m.startManager(t)
	leader.awaitSweep(t, 1)
	follower, _ := m.startManager(t)
	assert.Equal(t, "ok\nok\n", probes.get("/healthz")+probes.get("/readyz"))
	soon(t, "the series has started", func() bool {
		return strings.Contains(leader.get("/metrics"), `pod_shuffle_count{owner="stateful_set_shop",profile="default"} 0`)
	})

	m.patchNode(t, "full", `{"labels":{"due":"yes"}}`)
	m.awaitEvent(t, "DrainBlocked", "ChangeMaintenanceState", "full")
	soon(t, "the follower names the budget", func() bool { return strings.Contains(follower.get("/api/v1/info"), `"budget":"default/shop"`) })
	assert.Contains(t, follower.get("/"), "20 pods: refused by the disruption budget default/shop")
	assert.Contains(t, leader.log(), `"budget":"default/shop"`)
	assert.Contains(t, leader.get("/metrics"), fmt.Sprint(`nodemaint_drain_blocked_pods{budget="default/shop",node="full"} `, pods))
	for range 3 {
		leader.awaitSweep(t, 1)
	}
	evictions := slices.DeleteFunc(m.audit(t)[earlier:], func(r request) bool { return r.ObjectRef.Subresource != "eviction" })
	assert.InDelta(t, pods+5, len(evictions), 5)

	m.kubectl(t, "delete", "poddisruptionbudget", "shop", "--namespace", "default")
	soon(t, "the node is empty", func() bool { return m.pods(t, "full") == "" })
	leader.stop(t)
	soon(t, "the follower leads", follower.leads)
}
