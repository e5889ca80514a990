//go:build lab

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

const (
	stateDB = "/var/lib/rancher/k3s/server/db/state.db"
	// usersMaps prints the ConfigMaps that a test has made.
	usersMaps = "kubectl get configmaps -o name | sed '/kube-root-ca/d; s|.*/||' | xargs"
)

// awaitReady waits until the node says that it works.
func (n node) awaitReady() {
	n.t.Helper()
	n.sh("noderunner wait --for running --timeout " + patience.String())
}

// awaitDegraded waits until a sentence under "degraded" has the words.
func (n node) awaitDegraded(words string) {
	n.t.Helper()
	n.awaitStatus(func(s status) bool { return s.says(words) })
}

func TestHealing(t *testing.T) {
	t.Parallel()
	l := up(t)
	l.node("node1").runPod("workload")
	l.step("an operator goes back to a backup", func(t *testing.T, l lab) {
		n := l.node("node1")
		name := n.sh("kubectl create configmap kept >&2; noderunner backup; kubectl create configmap dropped >&2")
		assert.Contains(t, n.sh("noderunner restore "+name), "Add --yes")
		n.sh("noderunner restore " + name + " --yes")
		n.awaitReady()
		assert.Equal(t, "kept", n.sh(usersMaps))
		n.awaitPod("workload")
	})
	for name, script := range map[string]string{
		"a datastore that starts with zeroes is restored": "dd if=/dev/zero of=" + stateDB + " bs=1024 count=256 conv=notrunc 2>&1; rm -f " + stateDB + "-wal",
		"an empty one is not taken for a new one":         emptied.to(stateDB),
	} {
		l.step(name, func(t *testing.T, l lab) {
			n := l.node("node1")
			n.sh("noderunner backup; kubectl create configmap lost")
			n.cutAnd(script)
			l.run("boot", n.name)
			n.awaitReady()
			assert.Equal(t, "kept", n.sh(usersMaps))
			n.awaitDegraded("are lost: a damaged datastore is set aside")
			n.awaitPod("workload")
		})
	}
	l.step("a log that is emptied is not taken for one with no writes", func(t *testing.T, l lab) {
		n := l.node("node1")
		old := n.awaitRunning("single").Services["k3s"].PID
		n.sh("noderunner k3s restart") // which folds the log into the database, past every backup
		n.awaitStatus(func(s status) bool { return s.Services["k3s"].PID != old })
		n.await("kubectl create configmap only-logged >&2 && sync -f /persist", "")
		n.cutAnd(emptied.to(stateDB + "-wal"))
		l.run("boot", n.name)
		n.awaitReady()
		assert.Contains(t, n.sh("noderunner history"), "its log has lost writes")
		assert.Equal(t, "kept", n.sh(usersMaps))
	})
	l.step("an add-on that is deleted is put back", func(_ *testing.T, l lab) {
		n := l.node("node1")
		n.sh("kubectl -n kube-system delete daemonset kube-multus-ds")
		n.await("noderunner history | grep -q put-back && kubectl -n kube-system get daemonset kube-multus-ds >&2", "")
		n.awaitReady()
	})
}
