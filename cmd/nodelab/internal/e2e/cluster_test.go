//go:build lab

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

const (
	configTopic = "/persist/status/zedagent/EdgeNodeClusterConfig/global.json"
	statusTopic = "/run/zedkube/EdgeNodeClusterStatus/global.json"

	readyNodes = `kubectl get nodes -o jsonpath='{range .items[*]}{.metadata.name}={.status.conditions[?(@.type=="Ready")].status} {end}'`
)

func (l lab) threeNodes() []node { return []node{l.node("node1"), l.node("node2"), l.node("node3")} }

func TestCluster(t *testing.T) {
	t.Parallel()
	l := up(t, "--nodes", "3")
	l.step("three nodes become one cluster without a reboot", func(t *testing.T, l lab) {
		l.node("node1").sh("kubectl create configmap before --from-literal made=alone")
		l.formCluster()
		for _, n := range l.threeNodes() {
			assert.Equal(t, "alone", n.sh("kubectl get configmap before -o jsonpath='{.data.made}'"))
			n.awaitKubeconfigs()
		}
		l.node("node1").awaitAddons()
		l.node("node3").runPod("far")
		l.node("node1").awaitPod("far")
	})
	l.step("a member is cut and comes back", func(t *testing.T, l lab) {
		founder, member := l.node("node1"), l.node("node2")
		l.run("cut", "node2")
		founder.await("kubectl create configmap meanwhile --dry-run=client -o yaml | kubectl apply -f - >&2", "")
		l.run("boot", "node2")
		member.awaitRunning("cluster")
		member.sh("kubectl get configmap meanwhile")
		assert.Equal(t, []string{"running"}, member.statesSinceResume())
	})
	l.step("delete returns every node to standalone", func(t *testing.T, l lab) {
		l.run("cluster", "delete")
		for _, n := range l.threeNodes() {
			n.awaitRunning("single")
			assert.Equal(t, n.name+"=True", n.sh(readyNodes))
			assert.Empty(t, n.sh("kubectl get configmap meanwhile --ignore-not-found"))
			assert.False(t, n.exists("/var/lib/edge-node-cluster-mode"))
			assert.False(t, n.exists("/var/lib/convert-to-single-node"))
			n.awaitLabels()
		}
	})
	l.step("they form a cluster again", func(_ *testing.T, l lab) { l.formCluster() })
}

// formCluster asks for a cluster, and requires that it forms with no reboot.
func (l lab) formCluster(flags ...string) {
	l.t.Helper()
	boots := map[string]string{}
	for _, n := range l.threeNodes() {
		boots[n.name] = n.bootID()
	}
	l.run(append([]string{"cluster", "create"}, flags...)...)
	for _, n := range l.threeNodes() {
		n.awaitRunning("cluster")
	}
	for _, n := range l.threeNodes() {
		n.await(readyNodes, "node1=True node2=True node3=True")
		n.awaitLabels()
		assert.True(l.t, n.exists("/var/lib/edge-node-cluster-mode"))
		assert.Equal(l.t, boots[n.name], n.bootID(), "%s rebooted", n.name)
		assert.Empty(l.t, n.try(`token=$(sed 's/.*"EncryptedClusterToken":"\([^"]*\)".*/\1/' `+statusTopic+`)
			grep -rlF "$token" /persist/nodefsm /persist/kubelog; noderunner status --json | grep -F "$token"`).stdout, "the token leaked")
	}
}
