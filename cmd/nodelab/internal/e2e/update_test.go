//go:build lab

package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin"
)

const (
	versionTopic = "/persist/status/zedkube/KubeConfig/global.json"
	updateTopic  = "/persist/status/zedagent/KubeClusterUpdateStatus/global.json"
	overrideFile = "/persist/vault/k3s-user-override.yaml"

	k3sStarts = `sed -n 's/.*Starting k3s \(v[^ ]*\).*/\1/p' /persist/kubelog/k3s.log`
)

// TestUpdates changes, on one node, the settings that the controller has for k3s.
func TestUpdates(t *testing.T) {
	t.Parallel()
	l := up(t)
	n := l.node("node1")
	n.runPod("workload")
	// Until this exists, the node reports no update.
	n.await("ls /var/lib/applied-kube-version >&2", "")
	l.step("an update takes one restart", checkUpdate)
	l.step("a release that will not start is rolled back", checkRollback)
	l.step("a malformed override is named and stops nothing", checkMalformedOverride)
	l.step("an override that k3s refuses is taken back", checkRefusedOverride)
}

// put renames a file into place, as pillar does.
func (n node) put(path, text string) {
	n.t.Helper()
	require.NoError(n.t, n.with(text, `mkdir -p "${1%/*}"; cat >"$1.new"; mv "$1.new" "$1"`, path).err)
}

// k3sStarts lists the version of each start of k3s, oldest first.
func (n node) k3sStarts() []string {
	n.t.Helper()
	return strings.Fields(n.sh(k3sStarts))
}

func (n node) awaitK3s(version string) status {
	n.t.Helper()
	n.await(k3sStarts+" | tail -n 1", version)
	s := n.awaitRunning("single")
	assert.Contains(n.t, n.sh("k3s --version"), version)
	assert.Contains(n.t, n.sh("cat /var/lib/rancher/k3s/data/current/bin/k3s"), version, "data/current follows the version")
	n.awaitOneK3s()
	n.awaitPod("workload")
	return s
}

func checkUpdate(t *testing.T, l lab) {
	n := l.node("node1")
	before := n.k3sStarts()
	n.put(versionTopic, `{"K3sVersion":"`+standin.NextK3s+`"}`)
	n.awaitK3s(standin.NextK3s)
	n.await(`grep -c '"Component":6,"Status":5' `+updateTopic, "1") // longhorn, completed: no longer updating
	assert.Equal(t, append(before, standin.NextK3s), n.k3sStarts())
	n.await("readlink /var/lib/rancher/k3s/data/current/bin/multus", "/var/lib/cni/bin/multus")
}

func checkRollback(t *testing.T, l lab) {
	n := l.node("node1")
	n.sh("kubectl create configmap before-the-update")
	n.put(versionTopic, `{"K3sVersion":"`+standin.BrokenK3s+`"}`)
	n.await(`grep -c '"Component":2,"Status":4' `+updateTopic, "1") // k3s, failed
	n.awaitK3s(standin.NextK3s)
	assert.Contains(t, n.k3sStarts(), standin.BrokenK3s)
	n.awaitStatus(func(s status) bool { return strings.Contains(s.Chores["k3s-release"].LastError, standin.BrokenK3s) })
	assert.Contains(t, n.sh("noderunner status"), standin.BrokenK3s)
	n.sh("kubectl get configmap before-the-update")

	n.powerCycle()
	n.awaitK3s(standin.NextK3s)
	assert.Equal(t, []string{"running"}, n.statesSinceResume(), "it is not tried again")
}

func (n node) awaitProblem(path, words string) {
	n.t.Helper()
	n.awaitStatus(func(s status) bool {
		return len(s.Problems) == 1 && s.Problems[0].Path == path && strings.Contains(s.Problems[0].Message, words)
	})
	assert.Contains(n.t, n.sh("noderunner status"), path)
}

func checkMalformedOverride(t *testing.T, l lab) {
	n := l.node("node1")
	before := n.awaitRunning("single").Services["k3s"].PID
	n.put(overrideFile, "debug: true\nnode-label: [unclosed\n")
	n.awaitProblem(overrideFile, "line")
	assert.Equal(t, before, n.awaitRunning("single").Services["k3s"].PID)

	n.put(overrideFile, "kubelet-arg+: [max-pods=77]\n")
	n.await("kubectl get node node1 -o jsonpath='{.status.capacity.pods}'", "77")
	assert.Empty(t, n.awaitRunning("single").Problems)
}

func checkRefusedOverride(t *testing.T, l lab) {
	n := l.node("node1")
	n.put(overrideFile, "kubelet-arg+: [no-such-flag=1]\n")
	n.awaitProblem(overrideFile, "rolled back")
	n.awaitK3s(standin.NextK3s)
	assert.Contains(t, n.sh("pgrep -ax kubelet"), "--max-pods=77", "the last override that worked")
}
