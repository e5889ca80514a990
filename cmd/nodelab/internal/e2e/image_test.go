//go:build lab

package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/runner/sim/model/manifests"
)

const (
	// kubeVirtVersions prints those of the operator, of its workloads, and of virt-handler's image.
	kubeVirtVersions = `kubectl -n kubevirt get kubevirt/kubevirt -o jsonpath='{.status.operatorVersion} {.status.observedKubeVirtVersion} '
		kubectl -n kubevirt get daemonset/virt-handler -o jsonpath='{.spec.template.spec.containers[0].image}' | cut -d: -f2`
	appliedGeneration = "cat /var/lib/applied-kube-version"
)

// augustOverlay returns EVE's files of August 2026 if it is given them, else the lab's own.
func augustOverlay(t *testing.T) string {
	t.Helper()
	dir := os.Getenv("EVE_AUGUST_ROOTFS")
	t.Logf("overlay, from EVE_AUGUST_ROOTFS: %q", dir)
	if dir == "" {
		dir = julyOverlay(t)
		for name, content := range manifests.August() {
			write(t, filepath.Join(dir, name), string(content))
		}
	}
	return dir
}

func (n node) awaitKubeVirt(version string) {
	n.t.Helper()
	if hasKubeVirt {
		n.await(kubeVirtVersions, version+" "+version+" "+version)
	}
}

func TestUp_OnAugustsImage(t *testing.T) {
	t.Parallel()
	l := up(t, "--overlay", augustOverlay(t))
	n := l.node("node1")
	if hasKubeVirt {
		assert.Equal(t, "v1.7.3 v1.7.3 v1.7.3", n.sh(kubeVirtVersions), "when first boot ends")
		assert.Contains(t, l.releaseLog(), "v1.7.3/kubevirt-cr.yaml")
	}
	assert.NotContains(t, l.releaseLog(), "v1.6.0")
	checkInstalled(t, l)
	n.await(appliedGeneration, "3")
	n.await(`noderunner status | grep -c failing || :`, "0")
}

// checkUpgrade boots August's image on a node that March's has installed.
func checkUpgrade(t *testing.T, l lab) {
	n := l.node("node1")
	n.awaitKubeVirt(manifests.MarchKubeVirt)
	n.await(appliedGeneration, "2")
	n.sh("sync -f /persist")
	l.run("cut", "node1")
	l.run("boot", "node1", "--overlay", augustOverlay(t))
	n.await(appliedGeneration, "3")
	if hasKubeVirt {
		require.Equal(t, "v1.7.3 v1.7.3 v1.7.3", n.sh(kubeVirtVersions), "when the update is recorded")
		assert.Equal(t, "3", n.sh("kubectl -n kubevirt get deployment/virt-operator -o jsonpath='{.spec.replicas}'"))
		assert.Contains(t, n.sh("cat /run/lab/calls.log"), "kubevirt in_progress 3")
	}
	assert.Contains(t, n.sh("grep pubKubeClusterUpdateStatus /run/lab/calls.log | tail -n 1"), "longhorn completed 3")
	n.await("kubectl get -f /etc/debuguser-role-binding.yaml >&2", "")
}
