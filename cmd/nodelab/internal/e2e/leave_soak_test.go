//go:build lab && soak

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
	usersReplica = "/persist/vault/volumes/replicas/users/volume.img"
	plantReplica = "mkdir -p /persist/vault/volumes/replicas/users && echo precious >" + usersReplica + " && sync"
	snapshotDir  = "/persist/vault/kube-save-var-lib"
)

// deleteCluster withdraws the wish, and returns what makes the controller want that same cluster again.
func (l lab) deleteCluster() (wantAgain func()) {
	l.t.Helper()
	wish := filepath.Join(l.dir, "lab-state/controller/cluster.json")
	content, err := os.ReadFile(wish)
	require.NoError(l.t, err)
	l.run("cluster", "delete")
	return func() {
		require.NoError(l.t, os.WriteFile(wish+".new", content, 0o644))
		require.NoError(l.t, os.Rename(wish+".new", wish))
	}
}

// setAside returns the name of the node's entry of a kind, or "".
func (n node) setAside(kind string) string {
	n.t.Helper()
	return n.sh(`noderunner backup --list | grep -o '` + kind + `-[0-9]*-[0-9]*' | tail -n 1`)
}

func TestLeave_AGapInTheTopicsLosesNothingAndSplitsNothing(t *testing.T) {
	l := up(t, "--nodes", "3")
	l.formCluster()
	l.node("node1").sh("kubectl create configmap history --from-literal of=the-first-cluster")

	l.step("a member whose cluster is back after the reboot carries on", func(t *testing.T, l lab) {
		n := l.node("node3")
		n.sh(plantReplica + " && rm " + configTopic + " " + statusTopic)
		n.await("noderunner history | grep -o cancel-leave | head -n 1", "cancel-leave")
		n.awaitRunning("cluster")
		assert.Equal(t, "precious", n.sh("cat "+usersReplica))
		assert.Empty(t, n.setAside("leave"))
	})
	l.step("a founder that has left waits for its peers, and joins them", func(t *testing.T, l lab) {
		n := l.node("node1")
		l.run("cut", "node2")
		l.run("cut", "node3")
		wantAgain := l.deleteCluster()
		n.awaitRunning("single")
		wantAgain()
		n.awaitStatus(func(s status) bool { return s.State == "accept-wish" && strings.Contains(s.WaitingFor, "former peer") })
		l.run("boot", "node2")
		l.run("boot", "node3")
		n.awaitRunning("cluster")
		n.await(readyNodes, "node1=True node2=True node3=True")
		n.sh("kubectl get configmap history")
		assert.NotEmpty(t, n.setAside("leave"))
	})
}

func TestSnapshot_IsKeptInTheVaultCheckedAndWhatItReplacesComesBack(t *testing.T) {
	l := up(t)
	l.step("one outside the vault is moved there", func(_ *testing.T, l lab) {
		n := l.node("node1")
		n.sh("rm " + snapshotDir + "/nodefsm/seal.json && mv " + snapshotDir + " /persist/ && sync")
		n.powerCycle()
		n.await("ls -d /persist/kube-save* /persist/vault/kube-save* 2>/dev/null || true", snapshotDir)
		n.awaitRunning("single")
	})
	var wantAgain func()
	l.step("a damaged one is found, and leaving is a first boot", func(t *testing.T, outer lab) {
		n := outer.node("node1")
		n.sh("dd if=/dev/urandom of=" + snapshotDir + "/rancher/k3s/server/db/state.db bs=4096 seek=1 count=4 conv=notrunc 2>/dev/null")
		assert.Contains(t, strings.Join(strings.Fields(n.try("noderunner doctor").stdout), " "), "state.db has changed")
		outer.run("cluster", "create")
		n.awaitRunning("cluster")
		n.sh("kubectl create configmap users && " + plantReplica)
		wantAgain = l.deleteCluster()
		n.awaitRunning("single")
		assert.Contains(t, n.statesSinceResume(), "k3s-install")
		assert.False(t, n.exists(usersReplica))
	})
	l.step("what the leave set aside is restored once that would last", func(t *testing.T, l lab) {
		n := l.node("node1")
		restore := "noderunner restore " + n.setAside("leave") + " --yes"
		assert.Contains(t, n.try(restore).stderr, "would leave again at once")
		wantAgain()
		n.awaitRunning("cluster")
		boot := n.bootID()
		t.Log(n.try(restore).stdout) // the reboot may end the command
		n.await("grep -v "+boot+" /proc/sys/kernel/random/boot_id >&2", "")
		n.awaitRunning("cluster")
		n.sh("kubectl get configmap users")
		assert.Equal(t, "precious", n.sh("cat "+usersReplica))
	})
}
