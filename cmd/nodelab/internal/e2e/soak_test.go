//go:build lab && soak

package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	conformanceNodes       = 3
	randomCuts             = 20
	crowdSize, crowdRounds = 1000, 210
)

// failingUninstaller takes the place of the first run of Longhorn's job.
const failingUninstaller = `{apiVersion: batch/v1, kind: Job, metadata: {namespace: longhorn-system, name: longhorn-uninstall},
  spec: {backoffLimit: 0, template: {spec: {restartPolicy: Never, containers: [{name: main, image: "busybox:1.36", command: ["false"]}]}}}}`

func TestCluster_BaseMode(t *testing.T) {
	l := up(t, "--nodes", "3")
	founder := l.node("node1")
	require.NoError(t, founder.with(failingUninstaller, "kubectl apply -f -").err)
	l.formCluster("--type", "base")
	assert.Contains(t, founder.sh("cat /persist/kubelog/k3s-install.log"), "running Longhorn's uninstall job again")
	assert.NotContains(t, founder.sh("noderunner history"), "by force")
	founder.await("kubectl -n kube-system get addon/persist-registration configmap/lab-registration >&2", "")
	founder.await("kubectl get namespaces kubevirt cdi longhorn-system --ignore-not-found -o name", "")
	founder.await("kubectl -n kube-system get configmap descheduler-policy-configmap --ignore-not-found -o name", "")
	assert.NotContains(t, founder.sh("kubectl get storageclasses"), "driver.longhorn.io")
	founder.awaitMultus()
	for _, n := range l.threeNodes() {
		assert.True(t, n.exists("/var/lib/base-k3s-mode"), n.name)
		assert.False(t, n.exists("/var/lib/longhorn_initialized"), n.name)
		assert.False(t, n.exists("/var/lib/kubevirt_initialized"), n.name)
	}
}

func TestCluster_TieBreaker(t *testing.T) {
	l := up(t, "--nodes", "3")
	l.formCluster("--tie-breaker", "node3")
	n := l.node("node1")
	n.await(`kubectl get nodes -l tie-breaker-config-applied=1 --no-headers \
		-o custom-columns=:metadata.name,:metadata.labels.tie-breaker-node,:spec.unschedulable | tr -s ' '`,
		"node1 false <none>\nnode2 false <none>\nnode3 true true")
	assert.Equal(t, "false", n.sh("kubectl -n longhorn-system get nodes.longhorn.io/node3 -o jsonpath='{.spec.allowScheduling}'"))
	assert.Equal(t, "false", n.sh("kubectl -n longhorn-system get daemonset/longhorn-manager -o jsonpath='{.spec.template.spec.nodeSelector.tie-breaker-node}'"))
	n.await(`kubectl get pods -A --field-selector spec.nodeName=node3,status.phase=Running \
		-o jsonpath='{range .items[*]}{.metadata.ownerReferences[0].kind}{"\n"}{end}' | sort -u`, "DaemonSet")
}

func TestJoin_FounderOfNoUse(t *testing.T) {
	const identity = `cat /proc/sys/kernel/random/boot_id; pgrep -f '^[^ ]*k3s server'
		kubectl get pod workload -o jsonpath='{.metadata.uid} {.status.containerStatuses[0].containerID}'`
	l := up(t, "--nodes", "2")
	l.node("node2").runPod("workload")
	before := l.node("node2").sh(identity)
	awaitComplaint := func(joiner node, word string) {
		joiner.awaitStatus(func(s status) bool {
			return s.State == "await-peer" && strings.Contains(s.WaitingFor, "10.78.0.11") && strings.Contains(s.WaitingFor, word)
		})
		joiner.awaitPod("workload")
	}
	awaitUnharmed := func(joiner node) {
		joiner.awaitRunning("single")
		joiner.awaitPod("workload")
		assert.Equal(joiner.t, before, joiner.sh(identity))
		assert.False(joiner.t, joiner.exists("/var/lib/edge-node-cluster-mode"))
	}

	var config, status string
	l.step("it is unreachable", func(_ *testing.T, l lab) {
		joiner := l.node("node2")
		l.run("cut", "node1")
		l.run("cluster", "create")
		awaitComplaint(joiner, "unreachable")
		config, status = joiner.sh("cat "+configTopic), joiner.sh("cat "+statusTopic)
		l.run("cluster", "delete")
		awaitUnharmed(joiner)
	})
	l.step("it serves another cluster", func(t *testing.T, l lab) {
		founder, joiner := l.node("node1"), l.node("node2")
		// The founder is given a cluster of its own, which the joiner has not heard of.
		l.run("boot", "node1")
		founder.awaitRunning("single")
		asFounder := strings.NewReplacer(`"IP":"10.78.0.12"`, `"IP":"10.78.0.11"`, `"BootstrapNode":false`, `"BootstrapNode":true`)
		otherID := `s/"ClusterID":{"UUID":"[^"]*"/"ClusterID":{"UUID":"11111111-2222-4333-8444-555555555555"/`
		founder.publish("10.78.0.11/24", asFounder.Replace(config), asFounder.Replace(status), otherID)
		founder.awaitRunning("cluster")
		joiner.publish("10.78.0.12/24", config, status, "")
		awaitComplaint(joiner, "11111111-2222-4333-8444-555555555555")
		joiner.sh("rm " + configTopic + " " + statusTopic)
		awaitUnharmed(joiner)
		assert.Equal(t, "node1=True", founder.sh(readyNodes))
	})
}

// publish gives the node a cluster address and topics by hand, through sed.
func (n node) publish(address, config, status, edit string) {
	n.t.Helper()
	n.sh("ip address add " + address + " dev eth1")
	for _, topic := range [][2]string{{configTopic, config}, {statusTopic, status}} {
		const script = `mkdir -p "${1%/*}" && sed "$2" >"$1.new" && mv "$1.new" "$1"`
		assert.NoError(n.t, n.with(topic[1], script, topic[0], edit).err)
	}
}
