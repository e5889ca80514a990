//go:build lab && soak

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin"
)

func TestLinuxCluster(t *testing.T) {
	l := up(t, "--profile", "linux", "--nodes", "4")
	nodes := append(l.threeNodes(), l.node("node4"))
	whole := func(l lab) {
		for _, n := range nodes {
			l.node(n.name).awaitReady()
		}
		l.node("node1").await(`kubectl get nodes --no-headers | awk '{print $1, $2, $3 ~ /etcd/}'`, "node1 Ready 1\nnode2 Ready 1\nnode3 Ready 1\nnode4 Ready 0")
	}
	l.step("three servers and an agent form a cluster", func(_ *testing.T, l lab) {
		whole(l)
		n := l.node("node1")
		n.sh(`kubectl run workload --image longhornio/longhorn-manager:v1.9.1 --overrides '{"spec": {"nodeName": "node4"}}' \
			--command -- sh -c 'while :; do echo workload | nc -l -p 8080; done'`)
		n.awaitPod("workload")
	})
	l.step("they are updated in turn, the agent last", func(t *testing.T, l lab) {
		for _, n := range nodes {
			l.node(n.name).sh("echo 'versions: {k3s: " + standin.NextK3s + "}' >>" + linuxConfig)
		}
		var spans [][2]string
		for _, n := range nodes {
			n := l.node(n.name)
			n.await(installedK3s+`; grep -c '"from": "verify-k3s"' /var/log/noderunner.log`, standin.NextK3s+"\n1")
			at := func(pattern string) string {
				return n.sh("grep -m 1 '" + pattern + "' /var/log/noderunner.log | cut -c -19")
			}
			spans = append(spans, [2]string{at(`"to": "back-up-k3s"`), at(`"from": "verify-k3s"`)})
		}
		t.Log(spans)
		for i, earlier := range spans[:3] {
			for _, other := range spans[i+1 : 3] {
				assert.True(t, earlier[1] <= other[0] || other[1] <= earlier[0], "two servers at once: %v", spans)
			}
			assert.LessOrEqual(t, earlier[1], spans[3][0], "the agent did not wait")
		}
		whole(l)
	})
	l.step("a damaged server and a damaged agent heal", func(t *testing.T, l lab) {
		l.node("node1").sh("kubectl create configmap kept")
		for name, files := range map[string]string{"node2": "server/db/etcd/member/snap/db", "node4": "agent/containerd/io.containerd.metadata.v1.bolt/meta.db"} {
			n := l.node(name)
			n.cutAnd(fmt.Sprintf("dd if=/dev/urandom of=/var/lib/rancher/k3s/%s bs=4096 count=64 conv=notrunc", files))
			n.run("boot", name)
		}
		whole(l)
		l.node("node2").await("kubectl get configmap kept -o name", "configmap/kept")
		l.node("node2").awaitPod("workload")
		for _, name := range []string{"node2", "node4"} {
			assert.NotEmpty(t, strings.TrimSpace(l.node(name).sh("noderunner history | grep confirm-damage")), name)
		}
	})
}
