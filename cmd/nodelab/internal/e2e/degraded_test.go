//go:build lab && soak

package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/release"
	"github.com/nodefsm/nodefsm/runner/sim/model/manifests"
)

func TestMissingImage_HoldsBackOnlyKubeVirt(t *testing.T) {
	if !hasKubeVirt {
		t.Skip("KubeVirt is for amd64 only")
	}
	const (
		operator       = "etc/kubevirt-operator.yaml"
		image, missing = "quay.io/kubevirt/virt-operator:v1.6.0", "quay.io/missing/virt-operator:v1.6.0"
		ctr            = "k3s ctr -a /run/containerd-user/containerd.sock -n k8s.io "
		degraded       = `noderunner status --json | grep -o '[A-Za-z]* does not work yet' || :`
		markers        = `cd /var/lib; ls -d kubevirt_initialized longhorn_initialized all_components_initialized ` + snapshot + ` 2>/dev/null | xargs`
	)
	overlay := t.TempDir()
	manifest, err := fs.ReadFile(manifests.Rootfs(), operator)
	require.NoError(t, err)
	write(t, filepath.Join(overlay, operator), strings.ReplaceAll(string(manifest), image, missing))
	write(t, filepath.Join(overlay, "etc/nodefsm/config.yaml"), "deadlines: {addons-ready: 20s}\n")
	l := up(t, "--no-wait", "--overlay", overlay)

	l.step("a slow download is progress and is shown", func(t *testing.T, l lab) {
		n := l.node("node1")
		n.await("test -S /run/containerd-user/containerd.sock", "")
		n.sh(`touch /run/feed; (while [ -e /run/feed ]; do head -c 1048576 /dev/zero; sleep 1; done |
			` + ctr + `content ingest --expected-size 442000000 slow) >/dev/null 2>&1 </dev/null &`)
		n.awaitStatus(func(s status) bool {
			return strings.HasPrefix(s.WaitingFor, "Deployment kubevirt/virt-operator: Pod") && strings.Contains(s.WaitingFor, "of 442.0 MB")
		})
		assert.Error(t, n.try("noderunner wait --for running --timeout 25s").err)
		assert.Equal(t, "longhorn_initialized", n.sh(markers))
		n.sh("rm /run/feed")
	})
	l.step("past its deadline the node runs, degraded", func(t *testing.T, l lab) {
		n := l.node("node1")
		n.awaitRunning("single")
		n.await(degraded, "KubeVirt does not work yet")
		n.await("noderunner status | grep -c 'Image missing'", "1")
		assert.Equal(t, "longhorn_initialized", n.sh(markers))
	})
	l.step("it founds a cluster, and repairs a Longhorn Node that has no name", func(_ *testing.T, l lab) {
		n := l.node("node1")
		n.sh(`kubectl -n longhorn-system patch nodes.longhorn.io/node1 --type merge -p '{"spec": {"name": null}}'`)
		l.run("cluster", "create")
		n.awaitRunning("cluster")
		n.await(degraded, "KubeVirt does not work yet")
		n.await("kubectl -n longhorn-system get nodes.longhorn.io/node1 -o jsonpath='{.spec.name}'", "node1")
	})
	l.step("leaving is a first boot", func(t *testing.T, l lab) {
		n := l.node("node1")
		l.run("cluster", "delete")
		n.awaitRunning("single")
		assert.Contains(t, n.statesSinceResume(), "k3s-install")
		n.await(degraded, "KubeVirt does not work yet")
	})
	l.step("with the image it takes its snapshot after all", func(t *testing.T, l lab) {
		n := l.node("node1")
		tag, err := os.ReadFile(filepath.Join(l.dir, "releases", release.TagPath(image)))
		require.NoError(t, err)
		write(t, filepath.Join(l.dir, "releases", release.TagPath(missing)), string(tag))
		n.sh("kubectl -n kubevirt delete pods --all")
		n.await("noderunner retry >&2; "+markers, snapshot+" all_components_initialized kubevirt_initialized longhorn_initialized")
		n.awaitRunning("single")
		n.await(degraded, "")
	})
}
