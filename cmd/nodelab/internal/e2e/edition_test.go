//go:build lab

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	runConfigTopic = "/run/zedagent/EdgeNodeClusterConfig/global.json"
	// cpusetsOfEVE prints the CPUs of eve, eve/services and the two services.
	cpusetsOfEVE = "cd /sys/fs/cgroup/cpuset/eve; cat cpuset.cpus services/cpuset.cpus services/*/cpuset.cpus"
)

// julyOverlay holds the least that makes the lab's image that of an EVE with the management proxy.
func julyOverlay(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	write(t, filepath.Join(dir, "etc/kube/04-multinode-watch-cache.yaml"), "kube-apiserver-arg+: [watch-cache=false]\n")
	return dir
}

func hasCPUSetsV1() bool {
	_, err := os.Stat("/sys/fs/cgroup/cpuset/cpuset.cpus")
	return err == nil
}

// TestSandbox_UpdatedToALaterEVE runs no runner: it checks what the lab puts around one.
func TestSandbox_UpdatedToALaterEVE(t *testing.T) {
	const download = "curl -fsS -o /dev/null --proxy http://127.0.0.1:5443 https://github.com/k3s-io/k3s/releases/download/" + builtInK3s + "/k3s"
	l := newLab(t)
	l.run("up", "--no-wait", "--proxy-off", "--entrypoint", "true")
	n := l.node("node1")
	l.run("cluster", "create")
	n.await("ls "+configTopic, configTopic)
	assert.False(t, n.exists("/run/zedagent"))
	l.run("cut", "node1")
	l.run("boot", "node1", "--overlay", julyOverlay(t))

	l.step("pillar publishes in /run, and leaves the old topics", func(t *testing.T, l lab) {
		n := l.node("node1")
		n.await(`grep -c '^{"Initialized":true,"Valid":true,' `+runConfigTopic, "1")
		assert.Contains(t, n.sh("cat /run/zedagent/EdgeNodeInfo/global.json"), `"DeviceName":"node1"`)
		l.run("cluster", "delete")
		n.await("[ ! -e /persist/status/lab/cluster-id.json ]", "")
		n.powerCycle()
		n.await(`grep -c '^{"Initialized":true,"Valid":false,' `+runConfigTopic, "1")
		assert.True(t, n.exists(configTopic))
	})
	l.step("the proxy binds when it is told to, and records its tunnels", func(t *testing.T, l lab) {
		n := l.node("node1")
		require.Error(t, n.try(download).err)
		l.run("proxy", "on", "node1")
		n.await(download, "")
		assert.Empty(t, n.downloadsAroundTheProxy())
		n.sh(strings.Replace(download, "--proxy http://127.0.0.1:5443", "", 1))
		assert.Len(t, n.downloadsAroundTheProxy(), 1)
	})
	l.step("EVE's services have one CPU, below the node's own cgroup", func(t *testing.T, l lab) {
		if !hasCPUSetsV1() {
			t.Skip("this host has no cpusets of cgroup version 1")
		}
		assert.Regexp(t, `^\d+(\n\d+){3}$`, l.node("node1").sh(cpusetsOfEVE))
		assert.NoDirExists(t, "/sys/fs/cgroup/cpuset/eve")
	})
	cgroups := l.cgroups()
	l.run("down")
	assert.Empty(t, l.leftovers(cgroups))
}

// downloadsAroundTheProxy returns the requests to the release server that came
// through none of the tunnels of this boot.
func (n node) downloadsAroundTheProxy() (around []string) {
	n.t.Helper()
	tunnels := n.try("cat /run/lab/proxy.log").stdout + "\n"
	for request := range strings.Lines(n.releaseLog()) {
		if !strings.Contains(tunnels, " from "+strings.Fields(request)[1]+"\n") {
			around = append(around, request)
		}
	}
	return around
}
