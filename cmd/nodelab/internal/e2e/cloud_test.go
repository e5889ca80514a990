//go:build lab && soak

package e2e

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/gce"
	"github.com/nodefsm/nodefsm/runner/sim/model/metadata"
)

const (
	workerLabels = `kubectl get node node2 -o jsonpath='{.metadata.labels.example\.com/pool},{.metadata.labels.example\.com/zone}'`
	kubeletPID   = "pgrep -x kubelet"
)

func TestCloud(t *testing.T) {
	l := newLab(t)
	// Short deadlines for what cannot start, and a firewall that drops.
	overlay := t.TempDir()
	require.NoError(t, os.WriteFile(overlay+"/lab.yaml", []byte("deadlines: {start-kubelet: 45s, control-plane: 200s, reopen-etcd: 75s}\n"), 0o644))
	l.run("up", "--profile", "cloud", "--nodes", "2", "--no-wait", "--overlay", overlay, "--entrypoint",
		`iptables -A INPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT && iptables -P INPUT DROP && iptables -P FORWARD DROP &&
		until [ -e /var/lib/published ]; do sleep 0.1; done && exec noderunner run --profile cloud --config /lab.yaml`)
	l.node("node2").setAttribute("k8s-user-startup-script", "#!/bin/sh\necho ran >>/var/lib/script-runs\n")
	l.node("node1").publishStock("server.yaml", "kube-master-certs.yaml")
	l.node("node2").publishStock("worker.yaml")

	l.step("a cut during the import of images does no lasting harm", func(_ *testing.T, l lab) {
		worker := l.node("node2")
		worker.sh("until ctr -n k8s.io images list -q 2>/dev/null | grep -q sha256; do sleep 0.05; done")
		worker.powerCycle()
	})
	l.step("the stock files boot, and say what needs GCE", cloudStockBoot)
	l.step("pods run once a cloud controller has acted", cloudFirstPod)
	l.step("a push changes labels", cloudLabelPush)
	l.step("a bad push changes nothing", cloudBadPush)
	l.step("a push that breaks the kubelet is rolled back", cloudRollBack)
	l.step("a push changes the release", cloudReleasePush)
	l.step("a push encrypts Secrets and audits requests", cloudEncryption)
	l.step("a roll-back restores the backup if it cannot read what was written", cloudRestore)
	l.step("a daemon that hangs is named", cloudHungDaemon)
	l.step("both survive a power cut, with no metadata and no mirror", cloudPowerCut)
}

// publishStock gives the node kube-up's own files, with the lab's addresses and credentials, and lets it start.
func (n node) publishStock(files ...string) {
	n.t.Helper()
	var settings metadata.Settings
	generated, err := os.ReadFile(n.attribute("kube-env"))
	require.NoError(n.t, errors.Join(err, yaml.Unmarshal(generated, &settings)))
	for i, name := range files {
		stock, err := os.ReadFile("../../../../actions/cloud/internal/kubeenv/testdata/stock-1.34/" + name)
		require.NoError(n.t, err)
		n.setAttribute([]string{"kube-env", "kube-master-certs"}[i], settings.Fill(string(stock)))
	}
	n.await("touch /var/lib/published && sync /var/lib", "")
}

func cloudStockBoot(t *testing.T, l lab) {
	server, worker := l.node("node1"), l.node("node2")
	for _, n := range []node{server, worker} {
		n.awaitCloud()
		status := n.sh("noderunner status")
		t.Log(status, "\n", n.try("noderunner doctor; noderunner plan").stdout)
		assert.Contains(t, status, "running: waiting for a cloud controller")
		assert.Contains(t, status, "ENABLE_AUTH_PROVIDER_GCP: ")
		assert.Contains(t, n.sh("noderunner plan"), "Nothing to do")
	}
	assert.Contains(t, server.sh("noderunner status"), "ENABLE_L7_LOADBALANCING: the ingress controller needs GCE")
	assert.Equal(t, "2006 2004", server.sh("echo $(ps -o uid= -C etcd) $(ps -o uid= -C kube-apiserver)"))
	assert.Equal(t, "Deployment/coredns", server.sh("kubectl -n kube-system get configmap dns-autoscaler -o jsonpath='{.data.target}'"))
}

func cloudFirstPod(t *testing.T, l lab) {
	server, worker := l.node("node1"), l.node("node2")
	for _, n := range []node{server, worker} {
		address := n.sh(`ip -o route get 192.0.2.1 | sed 's/.* src \([^ ]*\).*/\1/'`)
		server.sh(fmt.Sprintf(`kubectl patch node %[1]s --subresource status -p '{"status": {"addresses": [{"type": "InternalIP", "address": %[2]q}]}}'
			kubectl taint node %[1]s node.cloudprovider.kubernetes.io/uninitialized-`, n.name, address))
	}
	worker.await("noderunner doctor >/dev/null", "")
	server.sh(`kubectl run web --image busybox:1.36 --port 8080 --expose --overrides '{"spec": {"terminationGracePeriodSeconds": 1}}' \
		--command -- sh -c 'echo started; while :; do echo web | nc -l -p 8080; done'`)
	l.awaitWeb()
	assert.Equal(t, "node2", server.sh("kubectl get pod web -o jsonpath='{.spec.nodeName}'"))
	assert.Equal(t, "started", server.sh("kubectl logs web"))
	assert.Equal(t, ",", server.sh(workerLabels))
	assert.Equal(t, "system:node:node2", worker.sh("kubectl auth whoami -o jsonpath='{.status.userInfo.username}'"))
	assert.Equal(t, "node2", worker.sh("hostname"))
	assert.Contains(t, worker.sh("cat /etc/motd"), "This node runs Kubernetes v1.34")
	assert.Empty(t, server.sh("find /mnt/disks/master-pd/pki /etc/srv /home/kubernetes/kube-env /var/lib/kube-proxy -type f -perm /037"))
}

func cloudLabelPush(t *testing.T, l lab) {
	worker := l.node("node2")
	rules := worker.sh("iptables-save | grep NODEFSM")
	assert.Contains(t, rules, "-A NODEFSM-FORWARD -p tcp -j ACCEPT")
	worker.push("NODE_LABELS", "example.com/pool=general")
	l.node("node1").await(workerLabels, "general,")
	worker.push("NODE_LABELS", "example.com/zone=b")
	l.node("node1").await(workerLabels, ",b")
	worker.awaitCloud()
	assert.Equal(t, rules, worker.sh("iptables-save | grep NODEFSM"))
	assert.Equal(t, "0", l.node("node1").sh("kubectl get pod web -o jsonpath='{.status.containerStatuses[0].restartCount}'"))
}

func cloudBadPush(t *testing.T, l lab) {
	worker := l.node("node2")
	before := worker.sh(kubeletPID + "; noderunner history | grep -c accept-push")
	for key, c := range map[string]struct{ value, complaint string }{
		"KUBELET_KEY":            {"bm9uc2Vuc2U=", "KUBELET_KEY: not the base64"},
		"SERVER_BINARY_TAR_HASH": {strings.Repeat("0", 128), "Wrong checksum"},
	} {
		good := worker.push(key, c.value)
		worker.await("noderunner status | grep -q '"+c.complaint+"'", "")
		worker.setAttribute("kube-env", good)
	}
	assert.Equal(t, before, worker.sh(kubeletPID+"; noderunner history | grep -c accept-push"))
}

func cloudRollBack(t *testing.T, l lab) {
	worker := l.node("node2")
	good := worker.push("KUBELET_TEST_ARGS", "--no-such-flag")
	worker.await("noderunner status | grep -q 'rolled back'", "")
	worker.awaitCloud()
	assert.Contains(t, worker.sh("noderunner history"), "unknown flag: --no-such-flag")
	worker.setAttribute("kube-env", good)
	l.awaitWeb()
}

func cloudReleasePush(t *testing.T, l lab) {
	server := l.node("node1")
	for _, n := range []node{server, l.node("node2")} {
		// The first mirror lacks it, and the checksum is the one beside it.
		n.push("SERVER_BINARY_TAR_URL", gce.ReleaseURL("absent")+","+gce.ReleaseURL(gce.NextRelease), "SERVER_BINARY_TAR_HASH", "")
		server.await("kubectl -n kube-system get pod kube-proxy-"+n.name+" -o jsonpath='{.spec.containers[0].image}' | cut -d: -f2", gce.NextRelease)
		n.awaitCloud()
		assert.Equal(t, n.sh("echo /home/kubernetes/releases/*/kubernetes/server/bin/kubelet"), n.sh("readlink /proc/$("+kubeletPID+")/exe"))
	}
	assert.NotContains(t, server.sh("kubectl -n kube-system get pods -o jsonpath='{..spec..image}'"), gce.FirstRelease)
	l.awaitWeb()
}

const (
	firstKey, secondKey = "0123456789abcdef0123456789abcdef", "fedcba9876543210fedcba9876543210"
	etcdFiles           = "/mnt/disks/master-pd/var/etcd"
)

// awaitPush publishes settings, and waits until they are proven.
func (n node) awaitPush(pairs ...string) {
	n.t.Helper()
	const commits = "noderunner history | grep -cE '^ *[0-9:]+ +commit ' || true"
	before := n.sh(commits)
	n.push(pairs...)
	n.await(`[ "$(`+commits+`)" != `+before+` ]`, "")
	n.awaitCloud()
}

func cloudEncryption(t *testing.T, l lab) {
	server := l.node("node1")
	server.sh("kubectl create secret generic plain --from-literal v=before-encryption")
	assert.NotEmpty(t, server.sh("grep -rl before-encryption "+etcdFiles), "the search finds a Secret that is readable")
	server.awaitPush("ENCRYPTION_PROVIDER_CONFIG", metadata.Encryption(firstKey), "ENABLE_APISERVER_ADVANCED_AUDIT", "true")
	assert.Equal(t, "before-encryption", server.sh("kubectl get secret plain -o jsonpath='{.data.v}' | base64 -d"))
	server.sh("kubectl create secret generic sealed --from-literal v=after-encryption")
	const due = "/mnt/disks/master-pd/pki/objects-to-encrypt"
	server.await("[ -s "+due+" ] || [ ! -e "+due+" ]", "")
	server.await("[ ! -e "+due+" ]", "")
	assert.NotEmpty(t, server.sh("grep -rl /registry/secrets/default/sealed "+etcdFiles))
	assert.Empty(t, server.try("grep -rl -e before-encryption -e after-encryption -e $(printf after-encryption | base64) /mnt/disks/master-pd /var/log/kube-apiserver").stdout)
	server.await(`grep -q '"resource":"secrets","namespace":"default","name":"sealed"' /var/log/kube-apiserver-audit.log`, "")
	assert.Contains(t, server.sh("noderunner history"), "check-backup")
}

func cloudRestore(t *testing.T, l lab) {
	server := l.node("node1")
	good := server.push("ENCRYPTION_PROVIDER_CONFIG", metadata.Encryption(secondKey, firstKey), "SCHEDULER_TEST_ARGS", "--no-such-flag")
	server.await(fmt.Sprintf(`kubectl create secret generic trial-$$ --from-literal v=x >/dev/null && grep -rq aescbc:v1:key-%.4x %s`,
		sha256.Sum256([]byte(secondKey)), etcdFiles), "")
	server.await("noderunner history | grep -q restore-etcd", "")
	server.awaitCloud()
	assert.Contains(t, server.sh("noderunner status"), "Writes from ")
	assert.Contains(t, server.sh("noderunner backup --list"), "roll-back-")
	assert.Equal(t, "after-encryption", server.sh("kubectl get secret sealed -o jsonpath='{.data.v}' | base64 -d"))
	server.setAttribute("kube-env", good)
	l.node("node2").await("test -s /home/kubernetes/kube-env/restore.heeded", "")
	l.node("node2").awaitCloud()
	l.awaitWeb()
}

func cloudHungDaemon(_ *testing.T, l lab) {
	server := l.node("node1")
	pid := server.sh("pgrep -x kube-scheduler")
	server.sh("kill -STOP " + pid)
	server.await(`noderunner status --json | tr -d ' \n' | grep -q '"ready":false.*kube-schedulerdoesnotanswer'`, "")
	server.sh("kill -CONT " + pid)
	server.awaitCloud()
}

func cloudPowerCut(t *testing.T, l lab) {
	server, worker := l.node("node1"), l.node("node2")
	l.run("releases", "off")
	for _, n := range []node{server, worker} {
		l.run("cut", n.name)
		require.NoError(t, os.RemoveAll(n.attribute("")))
	}
	for _, n := range []node{worker, server} {
		l.run("boot", n.name)
	}
	server.awaitCloud()
	worker.awaitCloud()
	l.awaitWeb()
	assert.Equal(t, ",b", server.sh(workerLabels))
	assert.Equal(t, "ran", worker.sh("cat /var/lib/script-runs"))
	assert.Contains(t, worker.sh("noderunner history"), "roll-back", "from before the cut")
}

func (n node) attribute(name string) string {
	return filepath.Join(n.dir, "lab-state", n.name, "attributes", name)
}

func (n node) setAttribute(attribute, value string) {
	n.t.Helper()
	require.NoError(n.t, os.WriteFile(n.attribute("new"), []byte(value), 0o600))
	require.NoError(n.t, os.Rename(n.attribute("new"), n.attribute(attribute)))
}

// push sets keys of kube-env, each followed by its value, and returns the old kube-env.
func (n node) push(pairs ...string) (old string) {
	n.t.Helper()
	content, err := os.ReadFile(n.attribute("kube-env"))
	require.NoError(n.t, err)
	text := string(content)
	for i := 0; i < len(pairs); i += 2 {
		text = metadata.Settings{pairs[i]: pairs[i+1]}.Edit(text)
	}
	n.setAttribute("kube-env", text)
	return string(content)
}

func (n node) awaitCloud() {
	n.t.Helper()
	n.await("noderunner wait --for running --timeout 5s >/dev/null 2>&1", "")
	n.await(fmt.Sprintf(`kubectl get node %s -o jsonpath='{.status.nodeInfo.bootID} {.status.conditions[?(@.type=="Ready")].status}'`, n.name), n.bootID()+" True")
}

// awaitWeb waits until the worker reaches the pod through its Service, and so through kube-proxy.
func (l lab) awaitWeb() {
	l.t.Helper()
	address := l.node("node1").sh("kubectl get service web -o jsonpath='{.spec.clusterIP}'")
	l.node("node2").await("busybox nc -w 2 "+address+" 8080", "web")
}
