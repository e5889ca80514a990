//go:build lab && soak

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

const (
	runtimeRoot = "/persist/vault/containerd"
	metaDB      = runtimeRoot + "/io.containerd.metadata.v1.bolt/meta.db"
	snapshotDB  = runtimeRoot + "/io.containerd.snapshotter.v1.overlayfs/metadata.db"
	anyLayer    = runtimeRoot + "/io.containerd.snapshotter.v1.overlayfs/snapshots/*/fs"
	runtimeCtr  = "k3s ctr -a /run/containerd-user/containerd.sock -n k8s.io "
	// curesTaken prints the first state of each cure so far.
	curesTaken = `grep -oE '"to":"(reset-kubelet|mend-images|reset-runtime)"' /persist/nodefsm/journal.jsonl | cut -d'"' -f4 | xargs`
)

// zeroedFromThirdPage returns a script that keeps only the meta pages of a bbolt file.
func zeroedFromThirdPage(file string) string {
	return "dd if=/dev/zero of=" + file + " bs=4096 seek=2 count=$(($(stat -c %s " + file + ") / 4096 - 2)) conv=notrunc 2>&1"
}

func TestRuntime_HealsItself(t *testing.T) {
	l := up(t)
	n := l.node("node1")
	n.runPod("probe")
	l.step("a cut just after a pull, with leftovers and a torn checkpoint", checkCutAfterPull)
	l.step("a program in a layer is empty and a blob is noise", checkDamagedImages)
	l.step("meta.db is damaged at a boot", func(t *testing.T, l lab) {
		n := l.node("node1")
		n.cutAnd(zeroedFromThirdPage(metaDB))
		l.run("boot", "node1")
		n.awaitHealed()
		assert.True(t, strings.HasSuffix(n.sh(curesTaken), "reset-runtime"))
		assert.Contains(t, n.sh("noderunner backup --list"), "containerd's damaged store")
		n.await(runtimeCtr+"images list -q | grep -c eve-external-boot-image:latest", "1")
	})
	l.step("the snapshotter's database is damaged under pods", checkStoreDamagedUnderPods)
	l.step("a read-only disk is named", func(t *testing.T, l lab) {
		n := l.node("node1")
		n.cutAnd(zeroedFromThirdPage(metaDB))
		n.bootAfter(readOnlyDisk)
		began, before := time.Now(), n.sh("ls /persist/vault/nodefsm/aside")
		n.await("noderunner status | grep -q 'crash loop.*the disk of .* fails: read-only file system'", "")
		assert.Less(t, time.Since(began), 2*time.Minute)
		assert.Contains(t, n.sh("noderunner status || :"), "Disk failing:")
		n.awaitState("running")
		assert.Equal(t, before, n.sh("ls /persist/vault/nodefsm/aside"))
	})
}

// awaitHealed also waits for a user's pod.
func (n node) awaitHealed() {
	n.t.Helper()
	n.awaitReady()
	n.awaitPod("probe")
}

func checkCutAfterPull(t *testing.T, l lab) {
	const leftovers = "/var/lib/cni/flannel/dead /var/lib/cni/multus/dead /var/lib/cni/results/dead /var/lib/cni/networks/cbr0/10.42.0.250"
	const emptyPrograms = "find " + anyLayer + "/bin/busybox -size 0 | wc -l"
	n := l.node("node1")
	n.await("grep -c . "+runtimeRoot+"/nodefsm-synced-layers >&2", "")
	n.sh(`kubectl run fresh --image busybox:1.36 --overrides '{"spec": {"nodeName": "node1"}}' -- sleep 3600
		until ` + runtimeCtr + `images list -q | grep -q busybox; do sleep 0.1; done`)
	emptied := n.cutAnd(emptyPrograms + "\nmkdir -p /var/lib/cni/multus; touch " + leftovers + "; printf '{\"poli' >/var/lib/kubelet/memory_manager_state")
	t.Logf("programs that the cut has emptied: %s", emptied)
	l.run("releases", "off")
	defer l.run("releases", "on")
	l.run("boot", "node1")
	n.awaitHealed()
	assert.Equal(t, "0", n.sh(emptyPrograms))
	assert.Empty(t, n.sh("ls "+leftovers+" 2>/dev/null || :"))
	assert.Equal(t, "reset-kubelet", n.sh(curesTaken))
}

func checkDamagedImages(t *testing.T, l lab) {
	n := l.node("node1")
	manifest := n.sh(runtimeCtr + "images list name==docker.io/rancher/mirrored-pause:3.6 | grep -o 'sha256:[0-9a-f]*' | tr : /")
	n.sh("sync -f /persist")
	n.cutAnd(emptied.to(anyLayer + "/bin/nodelab"))
	l.run("boot", "node1")
	n.awaitHealed()
	n.sh("test -s " + anyLayer + "/bin/nodelab")

	blob := runtimeRoot + "/io.containerd.content.v1.content/blobs/" + manifest
	n.sh(noise.to(blob))
	n.sh(`kubectl run second --image busybox:1.36 --overrides '{"spec": {"nodeName": "node1"}}' -- sleep 3600`)
	n.await(curesTaken+" | grep -o mend-images | wc -l", "2")
	n.runPod("third")
	n.await("sha256sum <"+blob+" | cut -d' ' -f1", strings.TrimPrefix(manifest, "sha256/"))
	assert.Equal(t, "mend-images mend-images", strings.TrimPrefix(n.sh(curesTaken), "reset-kubelet "))
}

func checkStoreDamagedUnderPods(t *testing.T, l lab) {
	n := l.node("node1")
	before := n.awaitRunning("single")
	old := n.sh("pgrep -f '^[^ ]*containerd-shim|^sleep 2147483647' | xargs")
	networks := n.sh("ls /var/run/netns | xargs")
	n.sh(zeroedFromThirdPage(snapshotDB) + "; kill -KILL $(noderunner status | sed -n 's/^ *containerd .* pid //p')")
	n.await("noderunner backup --list | grep -c \"containerd's damaged store\"", "2")
	n.awaitHealed()
	assert.Empty(t, n.sh("for pid in "+old+"; do [ ! -d /proc/$pid ] || cat /proc/$pid/cmdline; done"))
	assert.Empty(t, n.sh("for name in "+networks+"; do grep $name /proc/mounts || :; done"))
	assert.Equal(t, before.Services["k3s"].PID, n.awaitRunning("single").Services["k3s"].PID)
}
