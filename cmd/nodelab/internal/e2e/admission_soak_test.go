//go:build lab && soak

package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAdmission(t *testing.T) {
	t.Parallel()
	const override = "/persist/vault/k3s-user-override.yaml"
	waitsFor := func(text string) func(status) bool {
		return func(s status) bool { return strings.Contains(s.WaitingFor, text) }
	}
	l := up(t, "--nodes", "3")
	l.step("the founder's token is in no argument", func(t *testing.T, l lab) {
		founder := l.node("node1")
		founder.sh("printf 'cluster-domain: edge.local\ndisable: servicelb\n' >" + override)
		l.node("node3").sh("echo 'cluster-domain: mine.local' >" + override)
		for _, n := range []node{founder, l.node("node3")} {
			n.await("grep -c cluster-domain /persist/vault/nodefsm/override.yaml", "1")
		}
		l.node("node2").sh("noderunner pause")
		founder.sh(`setsid sh -c 'until [ -e /var/lib/edge-node-cluster-mode ]; do ps -eo args; sleep 0.02; done | sort -u >/run/seen' </dev/null >/dev/null 2>&1 &`)
		l.run("cluster", "create")
		founder.awaitRunning("cluster")
		founder.await("grep -q kube-apiserver /run/seen", "")
		assert.NotContains(t, founder.sh("cat /run/seen"), founder.sh("cut -d: -f4 /var/lib/rancher/k3s/server/token"))
	})
	l.step("a wrong token is named with nothing lost", func(t *testing.T, l lab) {
		n := l.node("node2")
		n.sh("cp " + statusTopic + ` /run/right; sed -i 's/"EncryptedClusterToken":"/&wrong/' ` + statusTopic + "; noderunner resume")
		assert.Equal(t, "await-peer", n.awaitStatus(waitsFor("the token is not the one")).State)
		n.sh("cp /run/right /run/zedkube/right; mv /run/zedkube/right " + statusTopic)
	})
	l.step("a joiner takes the cluster's settings", func(t *testing.T, l lab) {
		n := l.node("node2")
		n.awaitRunning("cluster")
		assert.Contains(t, n.sh("cat /var/lib/rancher/k3s/agent/etc/kubelet.conf"), "edge.local")
	})
	l.step("an override that contradicts the cluster is named, until it goes", func(t *testing.T, l lab) {
		n := l.node("node3")
		assert.Equal(t, "await-peer", n.awaitStatus(waitsFor("mine.local here and edge.local there")).State)
		n.sh("rm " + override)
		n.awaitRunning("cluster")
		n.awaitLabels()
	})
}

func TestEarlierSelf(t *testing.T) {
	t.Parallel()
	l := up(t, "--nodes", "3")
	l.formCluster()

	// rejoin changes a member's files while its k3s is down, and has node2 run some commands meanwhile.
	rejoin := func(t *testing.T, n node, change string, meanwhile ...string) {
		const member = "/var/lib/rancher/k3s/server/db/etcd/name"
		before, boot := n.sh("cat "+member), n.bootID()
		n.sh("noderunner k3s stop")
		n.awaitStatus(func(s status) bool { return s.Services["k3s"].State == "held" })
		for _, command := range meanwhile {
			n.node("node2").sh(command)
		}
		n.sh("cd /var/lib/rancher/k3s/server/db; " + change + "; noderunner k3s start")
		n.await("kubectl get --raw /readyz", "ok")
		assert.NotEqual(t, before, n.sh("cat "+member))
		n.awaitRunning("cluster")
		n.await(readyNodes, "node1=True node2=True node3=True")
		n.await(`kubectl get node `+n.name+` -o jsonpath='{.metadata.annotations.etcd\.k3s\.cattle\.io/node-name}'`, n.sh("cat "+member))
		require.Equal(t, boot, n.bootID())
	}
	l.step("the founder loses its data, and removes its earlier self", func(t *testing.T, l lab) {
		rejoin(t, l.node("node1"), "mv etcd /persist/vault/old-etcd")
	})
	l.step("the data of the member that was removed comes back", func(t *testing.T, l lab) {
		rejoin(t, l.node("node1"), "rm -r etcd; mv /persist/vault/old-etcd etcd")
	})
	const dropFinalizer = `kubectl patch node node3 --type merge -p '{"metadata": {"finalizers": null}}'`
	l.step("the earlier member's Node has no finalizer", func(t *testing.T, l lab) {
		rejoin(t, l.node("node3"), "rm -r etcd", dropFinalizer)
	})
	l.step("the earlier member has no Node", func(t *testing.T, l lab) {
		rejoin(t, l.node("node3"), "rm -r etcd", dropFinalizer, "kubectl delete node node3")
	})
}
