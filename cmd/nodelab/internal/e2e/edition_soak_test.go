//go:build lab && soak

package e2e

import (
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// TestLaterEVE follows a node whose pillar starts its proxy late, and whose
// services are confined to one CPU.
func TestLaterEVE(t *testing.T) {
	if !hasCPUSetsV1() {
		t.Skip("this host has no cpusets of cgroup version 1")
	}
	overlay := julyOverlay(t)
	for name, status := range map[string]string{"20-second": "0", "10-fails": "1", "required/90-first": "0"} {
		hook := filepath.Join(overlay, "etc/k3s-supervisor/hooks.d", name)
		write(t, hook, "#!/bin/sh\necho "+name+" $("+k3sServers+") >>/run/hooks\nexit "+status+"\n")
		require.NoError(t, os.Chmod(hook, 0o755))
	}
	l := up(t, "--no-wait", "--overlay", overlay, "--proxy-off", "--confined")
	l.step("first boot waits for the proxy, on all CPUs", checkFirstBootWaitsForProxy)
	l.step("a restarted runner gives the CPUs back", checkCPUsReturned)
	l.step("an installed node starts with no proxy and a leftover stop flag", checkBootBeforeProxy)
	l.step("EVE's commands restart k3s, with the hooks in between", checkRestart)
	l.step("the disable flag is followed, and a silent name server is outwaited", checkProxyDisabled)
}

func checkFirstBootWaitsForProxy(t *testing.T, l lab) {
	n := l.node("node1")
	s := n.awaitStatus(func(s status) bool { return s.LastError != "" || l.releaseLog() != "" })
	require.Empty(t, l.releaseLog())
	assert.Contains(t, s.LastError, "the proxy does not answer")
	n.await(cpusetsOfEVE+" | sort -u", n.sh("cat /sys/fs/cgroup/cpuset/cpuset.cpus"))
	assert.Regexp(t, "modprobe .*dm_crypt", n.sh("cat /run/lab/calls.log"))

	n.sh("mkdir -p /persist/k3s; touch /persist/k3s/wait_multus")
	l.run("proxy", "on", "node1")
	n.awaitStatus(func(s status) bool { return s.State == "multus" && strings.Contains(s.WaitingFor, "wait_multus") })
	assert.False(t, n.exists("/var/lib/multus_initialized"))
	assert.Equal(t, n.sh("cat /sys/fs/cgroup/cpuset/cpuset.cpus"), n.cpusOfK3s())
}

func (n node) cpusOfK3s() string {
	n.t.Helper()
	return n.sh(`sed -n 's/^Cpus_allowed_list:\s*//p' /proc/$(pgrep -of '^[^ ]*k3s server')/status`)
}

func checkCPUsReturned(t *testing.T, l lab) {
	n := l.node("node1")
	n.sh("kill -9 " + runnerPID + "; rm /persist/k3s/wait_multus")
	n.awaitRunning("single")
	n.await(cpusetsOfEVE+" | grep -cx '[0-9]*'", "4")
	assert.Regexp(t, `^\d+$`, n.cpusOfK3s())
	assert.NotEmpty(t, l.releaseLog())
	assert.Empty(t, n.downloadsAroundTheProxy())
}

const importProxy = "kubectl get cdi cdi -o jsonpath='{.spec.config.importProxy.HTTPSProxy}'"

func checkBootBeforeProxy(t *testing.T, l lab) {
	n := l.node("node1")
	n.sh("touch /var/lib/k3s-stop; sync -f /persist")
	l.run("proxy", "off", "node1")
	n.powerCycle()
	n.awaitRunning("single")
	assert.Contains(t, n.sh("cat /run/mgmtproxy-containerd-env"), "\nHTTPS_PROXY=http://127.0.0.1:5443\n")

	l.run("proxy", "on", "node1")
	n.runPod("probe")
	n.sh("kubectl run pulled --image registry.example/absent:1")
	n.await("grep -m1 -o registry.example:443 /run/lab/proxy.log", "registry.example:443")
	if hasKubeVirt {
		n.await(importProxy, "http://169.254.100.1:5443")
		n.await("curl -fsS -o /dev/null --proxy $("+importProxy+") https://github.com/k3s-io/k3s/releases/download/"+builtInK3s+"/k3s", "")
	}
}

func checkRestart(t *testing.T, l lab) {
	n := l.node("node1")
	assert.False(t, n.exists("/run/hooks"), "none runs at boot")
	n.sh("for name in k3s-sctl k3s-start; do ln -s noderunner /usr/bin/$name; done")
	for _, command := range []string{"k3s-start", "k3s-sctl stop; k3s-sctl restart"} {
		old := n.awaitRunning("single").Services["k3s"].PID
		n.sh(command)
		s := n.awaitStatus(func(s status) bool { return s.runningAs("single") && s.Services["k3s"].PID != old })
		assert.Equal(t, "required/90-first 0\n10-fails 0\n20-second 0", n.sh("cat /run/hooks; rm /run/hooks"))
		assert.Contains(t, n.sh("k3s-sctl status"), "OK: state=RUNNING k3s=pid:"+strconv.Itoa(s.Services["k3s"].PID))
	}
	n.awaitOneK3s()
}

func checkProxyDisabled(t *testing.T, l lab) {
	const newer = "v1.34.3+k3s1"
	n := l.node("node1")
	n.await("kubectl exec probe -- true", "") // a kubelet that is still starting does not outlive its runtime
	before := n.awaitRunning("single")
	// What is sent to this neighbour is taken by nobody.
	n.sh(`ip neighbour add 10.77.0.200 lladdr 02:00:00:77:00:c8 dev eth0
		printf 'nameserver 10.77.0.200\nnameserver 10.77.0.1\noptions rotate attempts:5\n' >/etc/resolv.conf
		touch /run/kube/mgmtproxy-disable`)
	after := n.awaitStatus(func(s status) bool {
		return s.Services["containerd"].State == "healthy" && s.Services["containerd"].PID != before.Services["containerd"].PID
	})
	assert.False(t, n.exists("/run/mgmtproxy-containerd-env"))
	assert.Equal(t, before.Services["k3s"].PID, after.Services["k3s"].PID)
	if hasKubeVirt {
		n.await(importProxy, "")
	}
	n.awaitPod("probe")
	assert.Equal(t, "0", n.sh("kubectl get pod probe -o jsonpath='{.status.containerStatuses[0].restartCount}'"))

	n.sh("noderunner pause")
	n.put(versionTopic, `{"K3sVersion":"`+newer+`"}`)
	n.await("grep -rqF '"+newer+"' /var/lib/k3s/staged || ls /var/lib/k3s/staged | grep -qF '"+newer+"'", "")
	assert.NotContains(t, n.sh("cat /persist/kubelog/k3s-install.log"), "lookup github.com")
	assert.Contains(t, strings.Join(n.downloadsAroundTheProxy(), ""), url.QueryEscape(newer))

	n.sh("rm /run/kube/mgmtproxy-disable")
	n.await("grep -c ^HTTPS_PROXY= /run/mgmtproxy-containerd-env", "1")
}
