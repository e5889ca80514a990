package sim

import (
	"encoding/base64"
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/fetch"
	"github.com/nodefsm/nodefsm/runner/sim/model/gce"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/metadata"
)

// stockWorld returns a server and a worker that are off, with the files that kube-up writes.
func stockWorld(t *testing.T) (w *World, server, worker *Node) {
	w = cloudWorld(t, 2)
	server, worker = w.Nodes[0], w.Nodes[1]
	worker.Cloud.Wanted["NODE_LABELS"] = ""
	publish := func(n *Node, attribute, file string) {
		stock, err := os.ReadFile("../../actions/cloud/internal/kubeenv/testdata/stock-1.34/" + file)
		require.NoError(t, err)
		n.Cloud.Attributes[attribute] = n.Cloud.Wanted.Fill(string(stock))
	}
	publish(server, "kube-env", "server.yaml")
	publish(server, "kube-master-certs", "kube-master-certs.yaml")
	publish(worker, "kube-env", "worker.yaml")
	return w, server, worker
}

func problems(n *Node) (all string) {
	for _, problem := range n.Report().Problems {
		all += problem.Message + "\n"
	}
	return all
}

func TestCloud_StockFilesBootAndSayWhatNeedsGCE(t *testing.T) {
	w, server, worker := stockWorld(t)
	w.Start()
	for _, n := range w.Nodes {
		assert.Equal(t, "a cloud controller to initialize Node "+n.Name, n.Report().WaitingFor)
		assert.Contains(t, strings.Join(n.Report().Degraded, " "), "waits for a cloud controller")
		assert.Contains(t, problems(n), "there is no /home/kubernetes/cri-auth-config.yaml")
	}
	assert.Contains(t, problems(server), "CLOUD_PROVIDER_FLAG: the cloud controller needs GCE itself")
	assert.NotContains(t, problems(server), "names no archive")
	assert.Equal(t, "Deployment/coredns", kube.Field[string](w.Project.Store.Find(kube.ConfigMap, "kube-system/dns-autoscaler"), "data", "target"))
	assert.Contains(t, server.Text("/etc/kubernetes/manifests/kube-apiserver.json"), `"runAsUser": 2004`)
	assert.Contains(t, worker.Text("/home/kubernetes/kubelet-config.yaml"), `"hairpinMode": "hairpin-veth"`)

	require.NoError(t, w.Project.Store.Patch(kube.Ref(kube.Node, worker.Name), kube.At(nil, "spec", "taints")))
	w.Pass(20 * time.Second)
	assert.Empty(t, worker.Report().WaitingFor)
	assert.Empty(t, worker.Report().Degraded)
}

func TestCloud_StockWorkerUsesWhatGCEAndItsImageGive(t *testing.T) {
	w, _, worker := stockWorld(t)
	for i, n := range w.Nodes {
		n.Cloud.Attributes["network-interfaces/0/ip-aliases/0"] = []string{"10.64.7.0/24", "10.64.8.0/24"}[i]
	}
	worker.PowerOn()
	require.NoError(t, worker.Publish("/home/kubernetes/bin/auth-provider-gcp", "a program"))
	w.Start()
	assert.Contains(t, worker.Text("/etc/cni/net.d/99-nodefsm.conflist"), "10.64.8.0/24")
	assert.Contains(t, worker.Listener(":10248").Args, "--image-credential-provider-config=/home/kubernetes/cri-auth-config.yaml")
	assert.NotRegexp(t, "ENABLE_IP_ALIASES|ENABLE_AUTH_PROVIDER_GCP", problems(worker))
}

func TestCloud_MirrorsSignatureIsNotShownAndAWrongChecksumIsTheCause(t *testing.T) {
	w := cloudWorld(t, 1)
	server := w.Nodes[0]
	const signed = "https://mirror.sim.test/v1/server.tar.gz?X-Goog-Signature=s3cret&b=s3cret"
	server.Cloud.PushBad(gce.Settings{"SERVER_BINARY_TAR_URL": signed + ",https://mirror.sim.test/v1/absent", "SERVER_BINARY_TAR_HASH": strings.Repeat("0", 128)})
	server.PowerOn()
	w.Pass(time.Minute + time.Second)
	status, err := json.Marshal(server.Report())
	require.NoError(t, err)
	assert.NotContains(t, string(status)+server.Text("/var/lib/nodefsm/journal.jsonl"), "s3cret")
	assert.Regexp(t, `^SERVER_BINARY_TAR_HASH: .*/v1/server.tar.gz\?\[redacted\]: [^;]*its SHA-512`, server.Report().LastError)
	assert.Empty(t, server.Report().WaitingFor)
	assert.Equal(t, []actions.Remedy{fetch.WrongChecksum}, server.Report().Remedies())

	server.Cloud.Push(gce.Settings{"KUBE_MANIFESTS_TAR_URL": "https://mirror.sim.test/v1/manifests.tar.gz?token=s3cret"})
	w.Settle() // whose checksum is beside the file, and not beside its query
}

func TestCloud_LocalSSDThatCannotBeMountedHoldsNothing(t *testing.T) {
	w := cloudWorld(t, 2)
	worker := w.Nodes[1]
	w.PowerOn()
	require.NoError(t, worker.Publish(gce.LocalSSD, "a member of a RAID"))
	w.Reach(worker, "running")
	assert.True(t, worker.Report().Ready)
	assert.Contains(t, strings.Join(worker.Report().Degraded, " "), "without the local SSD for /mnt/disks/ssd0")
	assert.False(t, worker.Exists("/mnt/disks/ssd0"))

	require.NoError(t, worker.Publish(gce.LocalSSD, ""))
	w.Settle()
	assert.Empty(t, worker.Report().Degraded)
}

func TestCloud_AStoredKubeEnvThatWouldBeRefusedTodayStillBoots(t *testing.T) {
	w := cloudWorld(t, 1)
	w.Start()
	server := w.Nodes[0]
	server.Cloud.PushBad(gce.Settings{"ENABLE_POD_SECURITY_POLICY": "true", "KUBE_PROXY_MODE": "userspace"})
	stored, err := json.Marshal(server.Cloud.Attributes)
	require.NoError(t, err)
	require.NoError(t, server.Publish("/home/kubernetes/kube-env/proven.json", string(stored)))
	server.Cut(actionstest.LoseAll())
	w.Settle()
	assert.Regexp(t, "would be refused.*KUBE_PROXY_MODE.*ENABLE_POD_SECURITY_POLICY", strings.Join(server.Report().Degraded, " "))
}

func TestCloud_TaintThatAPushCannotSetIsNamed(t *testing.T) {
	w := cloudWorld(t, 1)
	w.Start()
	server := w.Nodes[0]
	server.Cloud.Push(gce.Settings{"NODE_TAINTS": "a=b:NoSchedule"})
	w.Reach(server, "commit")
	assert.Contains(t, problems(server), "kubectl taint node node1 a=b:NoSchedule")

	taints := []any{kube.Doc{"key": "a", "value": "b", "effect": "NoSchedule"}}
	require.NoError(t, w.Project.Store.Patch(kube.Ref(kube.Node, server.Name), kube.At(taints, "spec", "taints")))
	w.Pass(20 * time.Second)
	assert.Empty(t, problems(server))
}

func TestCloud_SecretsFromBeforeEncryptionAreEncryptedToo(t *testing.T) {
	const file = "/mnt/disks/master-pd/pki/encryption-config.yaml"
	first, second := strings.Repeat("k", 32), strings.Repeat("l", 32)
	strict := gce.Settings{"ENCRYPTION_PROVIDER_CONFIG": metadata.Encryption(first)}
	config, err := base64.StdEncoding.DecodeString(strict["ENCRYPTION_PROVIDER_CONFIG"])
	require.NoError(t, err)
	turnOn := func(config string) (*World, *Node) {
		w := cloudWorld(t, 1)
		w.Start()
		w.Project.WriteSecret("plain")
		w.Nodes[0].Cloud.Push(gce.Settings{"ENCRYPTION_PROVIDER_CONFIG": base64.StdEncoding.EncodeToString([]byte(config))})
		w.Reach(w.Nodes[0], "commit")
		require.True(t, w.Project.Readable())
		return w, w.Nodes[0]
	}

	for _, config := range []string{string(config), string(config) + "  - identity: {}\n"} {
		w, server := turnOn(config)
		w.Pass(3 * time.Minute)
		assert.False(t, w.Project.Readable())
		assert.Empty(t, problems(server))
		for _, keys := range [][]string{{second, first}, {second}} { // and a key is replaced in two pushes
			server.Cloud.Push(gce.Settings{"ENCRYPTION_PROVIDER_CONFIG": metadata.Encryption(keys...)})
			w.Pass(5 * time.Minute)
			assert.NotContains(t, server.Text(file), "identity")
		}
		assert.Zero(t, server.Entered("roll-back"))
	}

	w, server := turnOn(strings.Replace(string(config), "[secrets]", "[secrets, widgets.example.com]", 1))
	w.Pass(3 * time.Minute)
	server.Cut(actionstest.LoseAll())
	w.Settle()
	assert.False(t, w.Project.Readable())
	assert.Regexp(t, "(?s)aescbc.*identity", server.Text(file))
	assert.Contains(t, problems(server), "older objects of widgets.example.com")

	w = cloudWorld(t, 1)
	w.Nodes[0].Cloud.Push(strict)
	w.Start()
	assert.NotContains(t, w.Nodes[0].Text(file), "identity", "a new server has nothing unencrypted")
}
