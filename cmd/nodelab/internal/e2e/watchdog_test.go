//go:build lab && soak

package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const runnerLog = "/persist/kubelog/k3s-install.log"

// awaitSuccessor waits until another runner than this one has found its place.
func (n node) awaitSuccessor(pid string) status {
	n.t.Helper()
	n.await("[ "+runnerPID+" != "+pid+" ]", "")
	return n.awaitRunning("single")
}

func TestRunner_NobodyIsOnSite(t *testing.T) {
	const typo = `/etc/nodefsm/config.yaml:1: unknown key`
	l := up(t)
	k3s := l.node("node1").awaitRunning("single").Services["k3s"].PID

	for name, c := range map[string]struct{ harm, cause string }{
		"it is stopped":          {"kill -STOP " + runnerPID, "it was stopped"},
		"its watchdog is killed": {"kill -9 " + watchdogPID, "its watchdog has died"},
		// Opening a FIFO blocks, as a hung disk does. The name is gone before the next runner comes.
		"its loop hangs": {`cd /persist/nodefsm; mv journal.jsonl kept; mkfifo journal.jsonl; touch /persist/k3s/wait_wait
			sleep 3; mv kept journal.jsonl; rm /persist/k3s/wait_wait`, "it stalled"},
	} {
		l.step(name, func(t *testing.T, l lab) {
			n := l.node("node1")
			old := n.sh("mkdir -p /persist/k3s; echo " + runnerPID)
			n.sh(c.harm)
			assert.Equal(t, k3s, n.awaitSuccessor(old).Services["k3s"].PID, "the live k3s is kept")
			assert.Contains(t, n.sh("noderunner history"), c.cause)
			assert.Contains(t, n.sh("noderunner status"), c.cause)
		})
	}
	l.step("it keeps dying", func(t *testing.T, l lab) {
		n := l.node("node1")
		n.await(`if noderunner status >/dev/null; then kill -ABRT `+runnerPID+`; sleep 0.5; fi
			noderunner status | grep -q 'keeps dying.*the next starts after 8s'`, "")
		assert.Equal(t, 1, n.try("noderunner run").status, "the watchdog keeps its place between two runners")
		assert.Equal(t, k3s, n.awaitRunning("single").Services["k3s"].PID)
		assert.Regexp(t, `failed +runner +the runner keeps dying`, n.try("noderunner doctor").stdout)
		assert.Regexp(t, `keeps dying.*SIGABRT`, n.sh("cat "+runnerLog))
		assert.Regexp(t, `\{"source":"noderunner".*"level":"error","msg":"the runner keeps dying`, l.console("node1"))
		n.await("grep -c 'keeps dying, 5 times' /persist/kubelog/noderunner-history.txt", "1")
	})
	l.step("it boots with a typo in its configuration", func(t *testing.T, l lab) {
		n := l.node("node1")
		n.sh("sync")
		l.run("cut", "node1")
		l.run("boot", "node1", "--entrypoint", "mkdir -p /etc/nodefsm; echo 'event: false' >/etc/nodefsm/config.yaml; exec noderunner run")
		s := n.awaitRunning("single")
		for _, text := range []string{s.WaitingFor, n.sh("cat " + runnerLog), n.sh("cat /persist/kubelog/noderunner-status.txt"), l.console("node1")} {
			assert.Contains(t, text, typo)
		}
		assert.Equal(t, 1, n.try("noderunner config").status)

		old := n.sh("echo " + runnerPID + "; echo 'events: false' >/etc/nodefsm/config.yaml")
		cured := n.awaitSuccessor(old)
		assert.Empty(t, cured.Problems)
		assert.Equal(t, s.Services["k3s"].PID, cured.Services["k3s"].PID)
	})
	l.step("it idles", func(_ *testing.T, l lab) {
		const sum = `awk '{ kiB += $1 } END { print ((NR == 2 && kiB <= 30 * 1024) ? "small" : kiB) }'`
		l.node("node1").await("ps -o rss= -p "+watchdogPID+","+runnerPID+" | "+sum, "small")
	})
	l.step("k3s is held, and a bundle made", func(t *testing.T, l lab) {
		n := l.node("node1")
		n.sh(`kubectl -n longhorn-system set env daemonset/longhorn-manager LOGIN=PlantedValue; mkdir /tmp/b; noderunner bundle -o - | tar -xz -C /tmp/b`)
		n.sh("cd /tmp/b/kubernetes; grep -q KubeletReady nodes.json; grep -q longhorn-manager longhorn-system/pods.json; grep -q Scheduled longhorn-system/events.json")
		assert.Empty(t, n.sh("grep -rl PlantedValue /tmp/b || true"))
		assert.NotContains(t, n.sh("cat /tmp/b/INDEX.txt | grep /kubernetes/"), "left out")
		n.sh("noderunner k3s stop; noderunner history | grep -q 'held in running'; noderunner k3s start")
		n.awaitRunning("single")
	})
	l.step("EVE's script runs the node", func(t *testing.T, l lab) {
		n := l.node("node1")
		n.sh("sync")
		l.run("cut", "node1")
		l.run("boot", "node1", "--entrypoint", `printf '#!/bin/sh\nmount --bind /persist/vault/kube /var/lib\nwhile :; do sleep 15; done\n' >/usr/bin/cluster-init.sh
			chmod +x /usr/bin/cluster-init.sh; exec /usr/bin/cluster-init.sh`)
		n.await("noderunner plan | head -n 1", "State: running")
		n.await("noderunner doctor | grep -c 'cluster-init.sh (process .*) runs this node'", "1")
		n.sh("noderunner doctor")
		refusal := n.try("timeout 20 noderunner run")
		assert.Equal(t, 1, refusal.status)
		assert.Contains(t, refusal.stderr, "cluster-init.sh")
		assert.False(t, n.exists("/run/nodefsm"))
	})
}

func (l lab) console(node string) string {
	text, err := os.ReadFile(filepath.Join(l.dir, "lab-state", node, "console.log"))
	require.NoError(l.t, err)
	return string(text)
}
