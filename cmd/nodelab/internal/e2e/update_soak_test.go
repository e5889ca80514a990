//go:build lab && soak

package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/k3s"
)

const (
	secondPatch, thirdPatch     = "v1.34.4+k3s1", "v1.34.5+k3s1"
	lowerMinor, followingMinor  = "v1.33.7+k3s3", "v1.35.0+k3s1"
	skippedMinor                = "v1.36.1+k3s1"
	operatorPod, workloadPodUID = "kubectl get pods -n cdi -o jsonpath='{.items[*].metadata.uid}'", "kubectl get pod workload -o jsonpath='{.metadata.uid}'"
)

// TestTrials takes one node through the updates that go wrong.
func TestTrials(t *testing.T) {
	t.Parallel()
	l := up(t)
	for _, version := range []string{secondPatch, thirdPatch, lowerMinor, followingMinor, skippedMinor} {
		require.NoError(t, standin.WriteReleases(filepath.Join(l.dir, "releases"), version))
	}
	n := l.node("node1")
	n.runPod("workload")
	n.await("ls /var/lib/applied-kube-version >&2", "")
	l.step("a lower or skipped minor is refused", checkRefusedMinors)
	l.step("a release that met a full disk is tried again", checkFullDiskOnTrial)
	l.step("a missing topic changes nothing", checkMissingVersionTopic)
	l.step("a roll-back within a minor keeps every write", checkRollBackWithinAMinor)
	l.step("a roll-back across a minor says what is lost", checkRollBackAcrossAMinor)
	l.step("founding restarts the pods that watch", checkFoundingRestartsWatchers)
}

func (n node) askForK3s(version string) {
	n.t.Helper()
	n.put(versionTopic, `{"K3sVersion":"`+version+`"}`)
}

// killK3sOnTrial kills each start of k3s until the node gives the release up.
func (n node) killK3sOnTrial() {
	n.t.Helper()
	n.awaitStatus(func(s status) bool {
		if pid := s.Services["k3s"].PID; s.State == "verify-k3s" && pid != 0 {
			n.try(fmt.Sprint("kill -9 ", pid))
		}
		return s.State != "verify-k3s"
	})
}

// write makes a ConfigMap, and returns the datastore's revision.
func (n node) write(name string) int {
	n.t.Helper()
	n.await("kubectl create configmap "+name+" -o jsonpath='{.metadata.resourceVersion}' >/run/revision", "")
	revision, err := strconv.Atoi(n.sh("cat /run/revision"))
	require.NoError(n.t, err)
	return revision
}

func (n node) writeOnTrial(version, name string) (revision int) {
	n.t.Helper()
	n.askForK3s(version)
	n.awaitState("verify-k3s")
	revision = n.write(name)
	n.killK3sOnTrial()
	n.awaitK3s(secondPatch)
	return revision
}

// awaitNewPods waits until none of the pods that a script lists is one of the old.
func (n node) awaitNewPods(script, old string) {
	n.t.Helper()
	require.NotEmpty(n.t, old)
	n.eventually(func() error {
		now := n.try(script).stdout
		for uid := range strings.FieldsSeq(old) {
			if now == "" || strings.Contains(now, uid) {
				return fmt.Errorf("pod %s is not replaced: %q", uid, now)
			}
		}
		return nil
	})
}

func checkRefusedMinors(t *testing.T, l lab) {
	n := l.node("node1")
	before := n.k3sStarts()
	for version, advice := range map[string]string{lowerMinor: "another release of v1.34", skippedMinor: "a release of v1.35 first"} {
		n.askForK3s(version)
		n.awaitProblem(versionTopic, advice)
		n.await(`grep -c '`+advice+`' `+updateTopic, "1")
		assert.Contains(t, n.try("noderunner doctor").stdout, advice)
		assert.Contains(t, n.sh("noderunner plan --json"), advice)
	}
	n.askForK3s("")
	n.await(`grep -c '"Component":6,"Status":5' `+updateTopic, "1")
	assert.Equal(t, before, n.k3sStarts())
}

func checkFullDiskOnTrial(t *testing.T, l lab) {
	n := l.node("node1")
	n.askForK3s(secondPatch)
	n.awaitState("verify-k3s")
	n.sh(`for size in 1G 64M 1M 4K; do
		i=0; while fallocate -l $size /persist/filler.$size.$i 2>/dev/null; do i=$((i+1)); done
	done`)
	n.killK3sOnTrial()
	n.sh("rm /persist/filler.*")
	n.await("noderunner history | grep -c 'finish-update.*running'", "1")
	n.awaitK3s(secondPatch)
	assert.Contains(t, n.sh("noderunner history"), "reject-update")
}

func checkMissingVersionTopic(t *testing.T, l lab) {
	n := l.node("node1")
	before := n.k3sStarts()
	n.sh("rm " + versionTopic)
	n.powerCycle()
	n.awaitK3s(secondPatch)
	n.await(`noderunner status --json | tr -d ' \n' | grep -o '"k3s-release":{[^}]*}' | grep '"ran":true' | grep -vc '"running":true'`, "1")
	assert.Equal(t, append(before, secondPatch), n.k3sStarts())
	assert.False(t, n.exists("/var/lib/k3s/staged"))
}

func checkRollBackWithinAMinor(t *testing.T, l lab) {
	n := l.node("node1")
	n.writeOnTrial(thirdPatch, "within-a-minor")
	n.sh("kubectl get configmap within-a-minor")
	assert.NotContains(t, n.sh("noderunner status"), "are lost")
}

func checkRollBackAcrossAMinor(t *testing.T, l lab) {
	n := l.node("node1")
	pods := n.sh(operatorPod + "; " + workloadPodUID)
	lost := n.writeOnTrial(followingMinor, "across-a-minor")
	assert.Equal(t, "configmap/within-a-minor", n.sh("kubectl get configmap within-a-minor across-a-minor --ignore-not-found -o name"))
	assert.Regexp(t, `Writes from \S+ to \S+ are lost`, n.sh("noderunner status --json"))
	assert.Contains(t, n.sh("noderunner backup --list"), "roll-back-")
	assert.Greater(t, n.write("afterwards"), lost+1_000_000, "the revision is raised past any that a watcher has seen")
	assert.Equal(t, pods, n.sh(operatorPod+"; "+workloadPodUID))
}

func checkFoundingRestartsWatchers(t *testing.T, l lab) {
	const volumePod = "kubectl get pods -n longhorn-system -l longhorn.io/component=instance-manager -o jsonpath='{.items[*].metadata.uid}'"
	n := l.node("node1")
	operators, spared := n.sh(operatorPod), n.sh(workloadPodUID+"; "+volumePod)
	l.run("cluster", "create")
	n.awaitRunning("cluster")
	n.awaitNewPods(operatorPod, operators)
	assert.Equal(t, spared, n.sh(workloadPodUID+"; "+volumePod))
	n.awaitPod("workload")
}

// TestUpdate_OutlastsTheDeadlineWhileUnpackingMoves releases the stand-in behind a
// script that takes longer over unpacking than switch-k3s may stand still.
func TestUpdate_OutlastsTheDeadlineWhileUnpackingMoves(t *testing.T) {
	const slow = `#!/bin/sh
if [ "$1" = check-config ]; then
	for i in $(seq 40); do echo >>/var/lib/rancher/k3s/data/slow-tmp; sleep 5; done
fi
exec /persist/k3s-stand-in "$@"
`
	t.Parallel()
	n := up(t).node("node1")
	n.askForWrappedK3s(slow)
	n.awaitState("switch-k3s")
	assert.Equal(t, "verify-k3s", n.awaitStatus(func(s status) bool { return s.State != "switch-k3s" }).State)
}

// TestStart_ThatWorksForOverTenMinutesIsLeftToFinish has k3s move data first, as on a very large datastore.
func TestStart_ThatWorksForOverTenMinutesIsLeftToFinish(t *testing.T) {
	const slow = `#!/bin/sh
case "${0##*/}" in kubectl | crictl | ctr) set -- "${0##*/}" "$@" ;; esac
if [ "$1" = server ] && [ -e /persist/slow ]; then
	echo started >>/persist/slow
	for i in $(seq 330); do dd if=/dev/zero of=/persist/work bs=1M count=2 conv=fsync 2>/dev/null; sleep 2; done
fi
exec /persist/k3s-stand-in "$@"
`
	t.Parallel()
	n := up(t).node("node1")
	n.askForWrappedK3s(slow)
	n.awaitState("verify-k3s")
	n.awaitRunning("single")
	n.sh("touch /persist/slow; sync -f /persist")
	n.run("cut", n.name)
	n.run("boot", n.name)
	n.await("noderunner status | grep -q 'a slow start and still at work'", "")
	for range 2 {
		assert.Error(t, n.try("noderunner wait --for running --timeout 5m").err)
	}
	n.awaitReady()
	assert.Equal(t, "started", n.sh("cat /persist/slow"), "it was started once")
}

// askForWrappedK3s releases a script, which finds the stand-in at /persist/k3s-stand-in, and asks for that.
func (n node) askForWrappedK3s(script string) {
	n.put("/persist/k3s-stand-in", string(k3s.Release{Version: secondPatch}.Binary()))
	n.sh("chmod +x /persist/k3s-stand-in")
	dir := filepath.Join(n.dir, "releases/github.com/k3s-io/k3s/releases/download", secondPatch)
	asset := strings.TrimSuffix("k3s-"+runtime.GOARCH, "-amd64")
	require.NoError(n.t, os.MkdirAll(dir, 0o755))
	require.NoError(n.t, os.WriteFile(filepath.Join(dir, asset), []byte(script), 0o644))
	require.NoError(n.t, os.WriteFile(filepath.Join(dir, "sha256sum-"+runtime.GOARCH+".txt"), fmt.Appendf(nil, "%x  %s\n", sha256.Sum256([]byte(script)), asset), 0o644))
	n.askForK3s(secondPatch)
}
