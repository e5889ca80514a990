//go:build lab

package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/k3sflow"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

const (
	hasKubeVirt = runtime.GOARCH == "amd64"
	builtInK3s  = "v1.34.2+k3s1"
	snapshot    = "/persist/vault/kube-save-var-lib"
	runnerPID   = "$(cat /run/nodefsm/lock)"
	watchdogPID = "$(cat /run/nodefsm/watchdog.lock)"
	// k3sServers counts the processes that EVE's own scripts would take for k3s.
	k3sServers = `pgrep -c -f '^[^ ]*k3s server'`
)

// TestNode follows one node through its first boot and the accidents after it.
func TestNode(t *testing.T) {
	t.Parallel()
	l := up(t, "--sealed", "--no-wait")
	l.step("status names the sealed vault", checkSealed)
	l.step("a cut in first boot resumes at the stored state", checkResume)
	l.step("first boot leaves what EVE needs", checkInstalled)
	l.step("a killed k3s is replaced", checkKilledK3s)
	l.step("a restarted runner adopts k3s", checkKilledRunner)
	l.step("an operator's tools work, also with no runner", checkOperator)
	l.step("after a cut it boots offline and reinstalls nothing", checkOfflineBoot)
}

// TestUp boots as `make up` does, on EVE's own manifests if it is given them.
func TestUp(t *testing.T) {
	t.Parallel()
	overlay := os.Getenv("EVE_ROOTFS")
	t.Logf("overlay, from EVE_ROOTFS: %q", overlay)
	l := newLab(t)
	out := l.run("up", "--timeout", patience.String(), "--overlay", overlay)
	t.Log(out)
	assert.Contains(t, out, "node1  node-ready")
	assert.Contains(t, out, "exec node1 -- kubectl")
	s, err := l.node("node1").status()
	require.NoError(t, err)
	require.True(t, s.runningAs("single"), "%+v", s)
	checkInstalled(t, l)
	l.step("August's image upgrades it", checkUpgrade)

	cgroups := l.cgroups()
	l.run("down")
	assert.Empty(t, l.leftovers(cgroups))
}

func checkSealed(t *testing.T, l lab) {
	n := l.node("node1")
	n.awaitStatus(func(s status) bool { return s.State == "vault-wait" && s.WaitingFor != "" })
	assert.Regexp(t, `(?i)vault.*sealed|seal.*vault`, n.sh("noderunner status"))
	assert.False(t, n.exists("/persist/vault/kube"), "nothing may be written to a sealed vault")
}

func checkResume(t *testing.T, l lab) {
	n := l.node("node1")
	n.sh("mkdir -p /persist/k3s; touch /persist/k3s/wait_longhorn; sync -f /persist")
	l.run("vault", "unseal", "node1")
	n.awaitStored("longhorn")
	n.powerCycle()
	n.awaitState("longhorn")
	assert.Equal(t, []string{"longhorn"}, n.statesSinceResume())
	n.sh("rm /persist/k3s/wait_*")
	n.awaitRunning("single")
}

// awaitStored returns once the runner has stored the state, which status shows a moment sooner.
// A sync from here would hide one that the runner lacks, so it has the loop note a hold instead:
// that takes a turn after the write. The breakpoint for it may outlast a cut.
func (n node) awaitStored(state string) {
	n.t.Helper()
	n.await(`grep -c '"state":"`+state+`"' /persist/nodefsm/state.json`, "1")
	n.sh("touch /persist/k3s/wait_wait")
	n.await("grep -c wait_wait /persist/nodefsm/journal.jsonl", "1")
	n.sh("rm /persist/k3s/wait_wait")
}

// statesSinceResume lists the states that the lifecycle has entered since it
// last came through the boot chain.
func (n node) statesSinceResume() []string {
	n.t.Helper()
	entered := n.sh(`sed -n 's/.*"machine":"lifecycle".*"to":"\([^"]*\)".*/\1/p' /persist/nodefsm/journal.jsonl`)
	last := strings.LastIndex(entered, "resume\n")
	require.GreaterOrEqual(n.t, last, 0, entered)
	return strings.Fields(entered[last:])[1:]
}

func checkInstalled(t *testing.T, l lab) {
	n := l.node("node1")
	n.awaitRunning("single")
	n.awaitLabels()
	n.runPod("probe")
	assert.Contains(t, l.releaseLog(), "/v2/longhornio/longhorn-manager/manifests/v1.9.1 served")
	n.awaitAddons()
	n.await("kubectl get storageclass lh-sc-rep1 -o name", "storageclass.storage.k8s.io/lh-sc-rep1")

	for _, marker := range []string{"k3s_installed_unpacked", "multus_initialized", "debuguser-initialized", "longhorn_initialized"} {
		assert.True(t, n.exists("/var/lib/"+marker), marker)
		assert.True(t, n.exists(snapshot+"/"+marker), "%s in the snapshot", marker)
	}
	for _, marker := range []string{"all_components_initialized", "node-labels-initialized"} {
		n.await("ls /var/lib/"+marker, "/var/lib/"+marker)
		assert.False(t, n.exists(snapshot+"/"+marker), "%s in the snapshot", marker)
	}
	assert.Equal(t, hasKubeVirt, n.exists("/var/lib/kubevirt_initialized"))
	n.sh("cmp /var/lib/k3s/bin/k3s " + snapshot + "/k3s/bin/k3s")
	assert.Equal(t, builtInK3s, n.sh("cat /persist/kubelog/initial_k3s_version"))
	assert.Equal(t, `PRETTY_NAME="`+n.sh("cat /run/eve-release")+`"`, n.sh("cat /etc/os-release"))
	assert.Contains(t, n.sh("k3s ctr -a /run/containerd-user/containerd.sock -n k8s.io images list -q"),
		"docker.io/lfedge/eve-external-boot-image:"+n.sh("cat /run/eve-release"))
	n.awaitKubeconfigs()
}

func (n node) awaitLabels() {
	n.t.Helper()
	n.await("kubectl get nodes -o name -l node.longhorn.io/create-default-disk=config,node-uuid=$(hostname)", "node/"+n.name)
}

func (n node) awaitKubeconfigs() {
	n.t.Helper()
	n.await("cmp /etc/rancher/k3s/k3s.yaml /run/.kube/k3s/k3s.yaml", "")
	n.await("kubectl --kubeconfig /run/.kube/k3s/user.yaml auth whoami -o jsonpath='{.status.userInfo.username}'", "debugging-user")
	n.await("kubectl --kubeconfig /run/.kube/k3s/user.yaml auth can-i list pods", "yes")
}

func (n node) awaitAddons() {
	n.t.Helper()
	n.awaitMultus()
	n.sh(`kubectl -n longhorn-system get daemonset/longhorn-manager nodes.longhorn.io/` + n.name + `
		kubectl -n kube-system get configmap/descheduler-policy-configmap`)
	if hasKubeVirt {
		n.sh("kubectl -n kubevirt get deployment/virt-operator kubevirt/kubevirt; kubectl -n cdi get deployment/cdi-operator cdi/cdi")
	}
}

func (n node) awaitMultus() {
	n.t.Helper()
	n.await(`kubectl -n kube-system rollout status --timeout 10s daemonset/kube-multus-ds >&2 &&
		kubectl -n eve-kube-app get network-attachment-definitions/network-instance-attachment >&2`, "")
}

func checkKilledK3s(_ *testing.T, l lab) {
	n := l.node("node1")
	old := n.awaitRunning("single").Services["k3s"].PID
	n.sh(`kill -9 $(pgrep -f '^[^ ]*k3s server')`)
	n.awaitStatus(func(s status) bool { return s.runningAs("single") && s.Services["k3s"].PID != old })
	n.awaitOneK3s()
}

func checkKilledRunner(t *testing.T, l lab) {
	n := l.node("node1")
	old := n.awaitRunning("single").Services["k3s"].PID
	n.sh("kill -9 " + runnerPID)
	assert.Equal(t, old, n.awaitRunning("single").Services["k3s"].PID, "the live k3s is kept")
	n.awaitOneK3s()
	checkKilledK3s(t, l)
}

func (n node) awaitOneK3s() {
	n.t.Helper()
	assert.Equal(n.t, "1", n.sh(k3sServers))
	n.await("kubectl get --raw /readyz", "ok")
	n.await("pgrep -cx kube-apiserver; pgrep -cx kubelet; pgrep -cx containerd", "1\n1\n1")
}

func checkOfflineBoot(t *testing.T, l lab) {
	const installed = `stat -c '%n %i %Y' /var/lib/k3s/bin/k3s /var/lib/multus_initialized /var/lib/longhorn_initialized ` + snapshot + `
		kubectl get daemonsets,deployments -A -o custom-columns=:metadata.name,:metadata.uid,:metadata.generation`
	n := l.node("node1")
	before, requests := n.sh(installed), l.releaseLog()
	require.Contains(t, requests, "/k3s-io/k3s/")
	// A cut just after a pod has started leaves its entry like this.
	n.sh("truncate -s 0 /var/lib/cni/results/*; sync -f /persist")
	l.run("releases", "off")
	n.powerCycle()
	n.awaitRunning("single")
	assert.Equal(t, []string{"running"}, n.statesSinceResume())
	assert.Equal(t, before, n.sh(installed))
	assert.Equal(t, requests, l.releaseLog())
	n.awaitKubeconfigs()
	n.awaitPod("probe")
}

// TestFirstBoot_CutWhileADefinitionIsEstablished widens that moment to 5 s, by
// telling the API server that it has a peer to wait for.
func TestFirstBoot_CutWhileADefinitionIsEstablished(t *testing.T) {
	t.Parallel()
	l := up(t, "--sealed", "--no-wait")
	n := l.node("node1")
	n.sh("mkdir -p /persist/k3s; touch /persist/k3s/wait_kubevirt")
	l.run("vault", "unseal", "node1")
	n.awaitState("kubevirt")
	n.put(overrideFile, "kube-apiserver-arg+: [apiserver-count=2]\n")
	n.sh("sync -f /persist/vault /persist")
	n.powerCycle()
	n.await("kubectl get --raw /readyz", "ok")
	n.sh("rm /persist/k3s/wait_kubevirt; sync -f /persist")
	n.await("kubectl get crd kubevirts.kubevirt.io -o jsonpath='{.status.conditions[*].reason}'", "NoConflicts Installing")
	n.powerCycle()
	n.awaitState("running")
	assert.NotContains(t, n.sh("cat /persist/kubelog/k3s-install.log"), "still waiting after")
}

// TestFirstBoot_CutAtRandom cuts each first boot once. It takes the states in turn, from
// a random one on, and cuts within a second of that state's start.
func TestFirstBoot_CutAtRandom(t *testing.T) {
	t.Parallel()
	var states []fsm.State
	for _, spec := range lifecycle.Machine().States() {
		if spec.Is(k3sflow.FirstBoot) && spec.Action != "" {
			states = append(states, spec.Name)
		}
	}
	for cut, first := 0, rand.N(len(states)); cut < randomCuts && !t.Failed(); cut++ {
		state, delay := states[(first+cut)%len(states)], rand.N(time.Second).Round(time.Millisecond)
		t.Run(fmt.Sprint(delay, " into ", state), func(t *testing.T) {
			l := newLab(t)
			n := l.node("node1")
			l.run("up", "--no-wait")
			n.await(`until grep -qE '"(to|from)":"(`+string(state)+`|running)"' /persist/nodefsm/journal.jsonl; do sleep 0.02; done`, "")
			time.Sleep(delay)
			s, _ := n.status()
			n.powerCycle()
			t.Logf("cut in state %q", s.State)
			checkInstalled(t, l)
		})
	}
}
