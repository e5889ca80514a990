//go:build lab

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin"
)

const (
	linuxConfig = "/etc/nodefsm/config.yaml"
	// workloadProcess is the same for as long as the pod's container has not been restarted.
	workloadProcess = "pgrep -of '^sh -c while :; do echo workload'"
	installedK3s    = "/usr/local/bin/k3s --version | awk 'NR == 1 {print $3}'"
)

func TestLinux(t *testing.T) {
	t.Parallel()
	l := up(t, "--profile", "linux")
	l.step("it runs a pod", func(_ *testing.T, l lab) { l.node("node1").runPod("workload") })
	l.step("an edit is planned, and then taken up", func(t *testing.T, l lab) {
		n := l.node("node1")
		n.put("/etc/nodefsm/greeting.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: greeting, namespace: default}, data: {text: hello}}\n")
		n.put("/tmp/new.yaml", "profile: linux\nversions: {k3s: "+standin.NextK3s+"}\nmanifests: [{path: /etc/nodefsm/greeting.yaml}]\n")
		plan := n.sh("noderunner plan --config /tmp/new.yaml")
		assert.Contains(t, plan, "verify-k3s")
		assert.Contains(t, plan, "apply-addons")
		n.sh("cp /tmp/new.yaml " + linuxConfig)
		n.await(installedK3s, standin.NextK3s)
		n.await("kubectl get configmap greeting -o jsonpath={.data.text}", "hello")
		n.awaitPod("workload")
	})
}

func TestLinux_UnderSystemd(t *testing.T) {
	t.Parallel()
	l := up(t, "--profile", "linux", "--systemd")
	l.step("a dry run changes nothing", func(t *testing.T, l lab) {
		n := l.node("node1")
		n.await("systemctl is-system-running", "running")
		assert.Contains(t, n.sh("noderunner install --dry-run"), "Start noderunner.service.")
		assert.Empty(t, n.sh("find /etc/nodefsm /etc/systemd/system /usr/local/bin /var/lib -mindepth 1 ! -path '/var/lib/systemd*'"))
	})
	l.step("install ends with a kubectl that works", func(t *testing.T, l lab) {
		n := l.node("node1")
		assert.Contains(t, n.sh("noderunner install"), "k3s is ready")
		assert.Equal(t, "node/node1", n.sh("env -u KUBECONFIG /usr/local/bin/kubectl get nodes -o name"))
		n.runPod("workload")
		const secrets = "grep -rlsa -e 'PRIVATE KEY' -e '^SQLite format' -e client-key-data --exclude-dir containerd --exclude-dir data /var/lib/rancher /var/lib/noderunner /etc/rancher /run/nodefsm || true"
		n.await("("+secrets+") | grep -m 1 -o /backup-", "/backup-")
		assert.Empty(t, n.sh("setpriv --reuid 65534 --regid 65534 --clear-groups "+secrets), "keys and backups are root's alone")
	})
	l.step("k3s and the pod outlive a killed runner", func(t *testing.T, l lab) {
		n := l.node("node1")
		pod, k3s := n.sh(workloadProcess), n.awaitRunning("single").Services["k3s"].PID
		n.sh("systemctl kill --kill-who=main --signal=KILL noderunner")
		n.await("systemctl show --value -p NRestarts noderunner; systemctl is-active noderunner", "1\nactive")
		assert.Equal(t, k3s, n.awaitRunning("single").Services["k3s"].PID)
		assert.Equal(t, pod, n.sh(workloadProcess))
	})
	l.step("it returns after a power cut", func(_ *testing.T, l lab) {
		n := l.node("node1")
		n.powerCycle()
		n.awaitRunning("single")
		n.awaitPod("workload")
	})
	l.step("uninstall keeps the data", func(t *testing.T, l lab) {
		n := l.node("node1")
		n.sh("noderunner uninstall")
		assert.Empty(t, n.sh("set +e; pgrep -x noderunner; pgrep -x kubelet; pgrep containerd; "+workloadProcess+"; ls /etc/systemd/system/*.service; true"))
		assert.True(t, n.exists("/var/lib/rancher/k3s/server/db/state.db"))
	})
	l.step("a k3s of get.k3s.io is adopted and handed back, with no pod restarted", checkAdoption)
	l.step("a purge leaves nothing", func(t *testing.T, l lab) {
		n := l.node("node1")
		n.sh("noderunner uninstall --purge")
		assert.Empty(t, n.sh("set +e; ls -d /var/lib/rancher/* /var/lib/kubelet /var/lib/noderunner /etc/nodefsm/* /usr/local/bin/*; pgrep -x kubelet; "+workloadProcess+"; true"))
	})
}

// scriptsUnit has the settings that get.k3s.io gives its unit.
const scriptsUnit = `[Service]
Type=notify
EnvironmentFile=-/etc/default/%N
EnvironmentFile=-/etc/systemd/system/k3s.service.env
KillMode=process
Delegate=yes
Restart=always
ExecStart=/usr/local/bin/k3s \
    server \
	'--kubelet-arg' \
	'max-pods=77' \

[Install]
WantedBy=multi-user.target
`

// checkAdoption begins with the k3s and the data that the runner has left, without any file of the runner's own.
func checkAdoption(t *testing.T, l lab) {
	n := l.node("node1")
	n.sh("rm -r /var/lib/noderunner /var/lib/rancher/nodefsm /etc/nodefsm/* /run/nodefsm")
	n.put("/etc/systemd/system/k3s.service", scriptsUnit)
	n.put("/etc/systemd/system/k3s.service.env", "NO_PROXY='shed.example'\n")
	n.sh("systemctl daemon-reload; systemctl enable --now k3s")
	n.awaitPod("workload")
	pod := n.sh(workloadProcess)

	n.sh("noderunner install")
	assert.Equal(t, "inactive", n.sh("systemctl is-active k3s || true"))
	n.await("pgrep -cx kubelet", "1") // it starts after the API
	assert.Contains(t, n.sh("pgrep -ax kubelet"), "--max-pods=77")
	environment := n.sh("tr '\\0' ' ' </proc/$(pgrep -x kubelet)/environ")
	assert.Contains(t, environment, "NO_PROXY=shed.example")
	assert.NotContains(t, environment, "NOTIFY_SOCKET")
	n.awaitPod("workload")
	require.Equal(t, pod, n.sh(workloadProcess))

	n.powerCycle()
	n.awaitRunning("single")
	n.awaitPod("workload")
	assert.Equal(t, "inactive", n.sh("systemctl is-active k3s || true"))
	pod = n.sh(workloadProcess)

	n.sh("noderunner uninstall")
	assert.Equal(t, "active", n.sh("systemctl is-active k3s"))
	n.awaitPod("workload")
	assert.Equal(t, pod, n.sh(workloadProcess))
}
