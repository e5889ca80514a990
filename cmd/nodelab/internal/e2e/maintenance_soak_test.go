//go:build lab && soak

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/images"
)

const (
	userCtr = "k3s ctr -a /run/containerd-user/containerd.sock -n k8s.io "

	// Some node runs two of the four, so its drain has to wait for the budget. A
	// pod is slow to be ready, so a broken budget shows for long enough to be seen.
	minAvailable     = 3
	budgetedWorkload = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 4
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: web
        image: busybox:1.36
        command: [sh, -c, 'while :; do echo web | nc -l -p 8080; done']
        readinessProbe: {tcpSocket: {port: 8080}, initialDelaySeconds: 15, periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 6}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec: {minAvailable: 3, selector: {matchLabels: {app: web}}}
`
)

// TestMaintenance_RebootsAClusterOneNodeAtATime runs the shipped Deployment,
// RBAC and profile, of which only the time window is changed.
func TestMaintenance_RebootsAClusterOneNodeAtATime(t *testing.T) {
	l := up(t, "--nodes", "3", "--overlay", maintenanceOverlay(t))
	l.run("cluster", "create")
	first, boots := l.node("node1"), map[string]string{}
	for _, n := range l.threeNodes() {
		n.awaitRunning("cluster")
		n.sh(userCtr + "images import /etc/nodemaint/image.tar && sync -f /var/lib")
		boots[n.name] = n.bootID()
	}
	first.await("kubectl apply --kustomize /etc/nodemaint >&2 && kubectl apply --filename /etc/nodemaint/web.yaml >&2", "")
	first.await("kubectl get deployment web -o jsonpath='{.status.readyReplicas}'", "4")
	first.await("kubectl -n nodemaint get deployment nodemaint -o jsonpath='{.status.readyReplicas}'", "2")
	for _, n := range l.threeNodes() {
		n.sh("touch /run/reboot-required")
	}
	first.await("kubectl label nodes --all --overwrite "+profileLabel+"=reboot >&2", "")

	order, fewest := l.superviseRound(boots)
	t.Logf("maintained in the order %v, with never fewer than %d pods ready", order, fewest)
	assert.ElementsMatch(t, []string{"node1", "node2", "node3"}, order)
	assert.Equal(t, minAvailable, fewest)
	for _, n := range l.threeNodes() {
		n.awaitRunning("cluster")
		assert.Equal(t, "1", n.sh("grep -c maintenance /persist/reboot-reason"), "reboots of %s", n.name)
	}
	first.await(`kubectl get nodes -o yaml | grep -c 'unschedulable: true\|nodefsm.github.io/' || true`, "0")
	assert.Contains(t, first.sh("kubectl -n nodemaint exec deploy/nodemaint -- /nodemaint explain node1"), "blocked: needed is false")
}

func maintenanceOverlay(t *testing.T) string {
	overlay := t.TempDir()
	deploy := filepath.Join(overlay, "etc/nodemaint")
	write(t, filepath.Join(overlay, "etc/nodefsm/config.yaml"),
		"maintenance: {reboot: true}\naddOns: {kubevirt: false, longhorn: false, descheduler: false}\n")
	require.NoError(t, os.CopyFS(deploy, os.DirFS(nodemaintDeploy)))
	write(t, filepath.Join(deploy, "reboot.yaml"), shippedProfile(t))
	write(t, filepath.Join(deploy, "web.yaml"), budgetedWorkload)
	program, err := os.ReadFile(nodemaintBinary)
	require.NoError(t, err)
	var image bytes.Buffer
	require.NoError(t, images.WriteProgram(&image, "registry.example.com/nodemaint:v1", "nodemaint", program))
	write(t, filepath.Join(deploy, "image.tar"), image.String())
	return overlay
}

// superviseRound looks at the cluster about once a second until every node has
// rebooted and is back. It kills the leader during the second node's maintenance.
func (l lab) superviseRound(boots map[string]string) (order []string, fewestReady int) {
	t, killed := l.t, false
	fewestReady = minAvailable + 1
	for deadline := time.Now().Add(5 * patience); ; time.Sleep(time.Second) {
		var s clusterSample
		l.eventually(func() (err error) { s, err = l.sample(boots); return err })
		require.False(t, time.Now().After(deadline), "the round is stuck: %+v", s)
		require.LessOrEqual(t, len(s.maintained), 1, "%+v", s)
		require.GreaterOrEqual(t, s.readyPods, minAvailable, "%+v", s)
		fewestReady = min(fewestReady, s.readyPods)
		for _, name := range s.maintained {
			if len(order) == 0 || order[len(order)-1] != name {
				order = append(order, name)
			}
		}
		require.Subset(t, order, s.rebooted, "a node rebooted out of turn: %+v", s)
		if len(order) > 0 {
			require.Subset(t, s.rebooted, order[:len(order)-1], "a turn began before the last node was back: %+v", s)
		}
		if !killed && len(order) == 2 && len(s.maintained) == 1 {
			killed = l.killLeader(s.seenFrom)
		}
		if len(s.rebooted) == len(boots) && len(s.maintained) == 0 {
			require.True(t, killed, "the leader was never killed")
			return order, fewestReady
		}
	}
}

type clusterSample struct {
	seenFrom             string
	maintained, rebooted []string
	readyPods            int
}

// sample asks the first node that answers.
func (l lab) sample(boots map[string]string) (s clusterSample, err error) {
	const script = `kubectl --request-timeout=5s get nodes --no-headers \
			-o 'custom-columns=:kind,:metadata.name,:metadata.labels.cloud\.sap/maintenance-state,:status.nodeInfo.bootID' &&
		kubectl --request-timeout=5s get pods -l app=web --no-headers \
			-o 'custom-columns=:kind,:spec.nodeName,:metadata.deletionTimestamp,:status.conditions[?(@.type=="Ready")].status'`
	for _, n := range l.threeNodes() {
		r := n.try(script)
		if err = errors.Join(err, r.err); r.err != nil {
			continue
		}
		for line := range strings.Lines(r.stdout) {
			switch f := strings.Fields(line); f[0] {
			case "Node":
				if f[2] == inMaintenance {
					s.maintained = append(s.maintained, f[1])
				}
				if f[3] != boots[f[1]] {
					s.rebooted = append(s.rebooted, f[1])
				}
			case "Pod":
				if slices.Equal(f[2:], []string{"<none>", "True"}) {
					s.readyPods++
				}
			}
		}
		s.seenFrom = n.name
		return s, nil
	}
	return s, err
}

// killLeader sends SIGKILL to the leading replica. It reports false if there is
// none just now, as when it has been evicted.
func (l lab) killLeader(via string) bool {
	r := l.node(via).try(`holder=$(kubectl -n nodemaint get lease maintenance-controller-leader-election.cloud.sap -o jsonpath='{.spec.holderIdentity}') &&
		kubectl -n nodemaint get pods --field-selector "status.podIP=${holder%%_*}" \
			-o jsonpath='{.items[0].spec.nodeName} {.items[0].status.containerStatuses[0].containerID}'`)
	name, container, found := strings.Cut(r.stdout, " containerd://")
	if !found || l.node(name).try(fmt.Sprint(userCtr, "tasks kill --signal KILL ", container)).err != nil {
		return false
	}
	l.t.Logf("killed the leader, on %s", name)
	return true
}
