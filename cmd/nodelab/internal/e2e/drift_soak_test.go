//go:build lab && soak

package e2e

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/runner/sim/model/pki"
)

const (
	driftTLS    = "/var/lib/rancher/k3s/server/tls/"
	apiEndpoint = `kubectl get endpointslices kubernetes -o jsonpath='{.endpoints[*].addresses[*]}'`
	multusIP    = `kubectl -n kube-system get configmap multus-cni-config -o jsonpath='{.data.*}' | sed -n 's/.*"nodeIP": "\(.*\)".*/\1/p'`
)

// redate signs a certificate again with one of the node's CAs, for other dates.
func (n node) redate(certificate []byte, ca string, from, until time.Time) []byte {
	n.t.Helper()
	signer, err := pki.Pair{Cert: []byte(n.sh("cat " + driftTLS + ca + ".crt")), Key: []byte(n.sh("cat " + driftTLS + ca + ".key"))}.TLS()
	require.NoError(n.t, err)
	leaf, err := pki.Pair{Cert: certificate}.Leaf()
	require.NoError(n.t, err)
	leaf.NotBefore, leaf.NotAfter = from, until
	der, err := x509.CreateCertificate(rand.Reader, leaf, signer.Leaf, leaf.PublicKey, signer.PrivateKey)
	require.NoError(n.t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

func (n node) servingCertificate() (secret struct{ Data map[string][]byte }) {
	n.t.Helper()
	_ = json.Unmarshal([]byte(n.try("cat "+driftTLS+"dynamic-cert.json").stdout), &secret) // it is missing during a renewal
	return secret
}

func lastsAYear(certificate []byte) bool {
	leaf, err := pki.Pair{Cert: certificate}.Leaf()
	return err == nil && time.Now().After(leaf.NotBefore) && time.Until(leaf.NotAfter) > 360*24*time.Hour
}

// awaitAddress waits until the API's Service and Multus have an address.
func (n node) awaitAddress(address string) {
	n.t.Helper()
	n.await(apiEndpoint, address)
	n.await(multusIP, address+"/32")
	n.await("kubectl --request-timeout 3s -s https://10.43.0.1 get --raw /readyz", "ok")
}

func TestDrift(t *testing.T) {
	l := up(t)
	l.node("node1").runPod("bare")

	l.step("certificates near their end get one restart", func(t *testing.T, l lab) {
		n := l.node("node1")
		const admin = driftTLS + "client-admin.crt"
		short := n.redate([]byte(n.sh("cat "+admin)), "client-ca", time.Now().Add(-time.Hour), time.Now().AddDate(0, 0, 20))
		require.NoError(t, n.with(string(short), "cat >"+admin).err)
		n.awaitState("verify-restart")
		n.awaitRunning("single")
		assert.True(t, lastsAYear([]byte(n.sh("cat "+admin))))
		n.sh("cmp /etc/rancher/k3s/k3s.yaml /run/.kube/k3s/k3s.yaml")
		n.awaitPod("bare")
	})

	l.step("a serving certificate from the future is replaced", func(t *testing.T, l lab) {
		n := l.node("node1")
		secret := n.servingCertificate()
		secret.Data["tls.crt"] = n.redate(secret.Data["tls.crt"], "server-ca", time.Now().AddDate(2, 0, 0), time.Now().AddDate(3, 0, 0))
		patch, err := json.Marshal(map[string]any{"data": secret.Data})
		require.NoError(t, err)
		before := n.awaitRunning("single").Services["k3s"].PID
		require.NoError(t, n.with("", `kubectl -n kube-system patch secret k3s-serving --type merge -p "$1"`, string(patch)).err)
		n.awaitStatus(func(s status) bool { return s.runningAs("single") && s.Services["k3s"].PID != before })
		assert.True(t, lastsAYear(n.servingCertificate().Data["tls.crt"]))
		n.sh("kubectl get nodes")
	})

	l.step("a new address is followed", func(t *testing.T, l lab) {
		n, began := l.node("node1"), time.Now()
		n.sh(moveTo("10.77.0.99"))
		n.awaitAddress("10.77.0.99")
		t.Log("followed after", time.Since(began).Round(time.Second))
	})

	l.step("a renamed device boots with no network, and ends with one Node", func(t *testing.T, l lab) {
		n := l.node("node1")
		n.sh("kubectl label node node1 site=north")
		require.NoError(t, n.with(`
{apiVersion: v1, kind: PersistentVolume, metadata: {name: local}, spec: {capacity: {storage: 1Mi}, accessModes: [ReadWriteOnce],
  storageClassName: "", hostPath: {path: /persist/local},
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node1]}]}]}}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: local}, spec: {storageClassName: "", volumeName: local,
  accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}
`[1:], `{ echo ---; cat; } | kubectl apply -f -`).err)
		const claim = `kubectl get pvc local -o jsonpath='{.status.phase}'`
		n.await(claim, "Bound")
		n.sh(renameTo("other"))
		n.run("cut", n.name)
		n.bootAfter(dropAddress)
		n.await("noderunner status | grep -o -m 1 'waits for the network'", "waits for the network")
		n.awaitAddress("203.0.113.254")

		n.sh(moveTo("10.77.0.98"))
		n.awaitAddress("10.77.0.98")
		n.await("ip -o link show | grep -c nodefsm0 || true", "0")
		n.await("kubectl get nodes -l site=north -o name; kubectl get nodes -o name", "node/other\nnode/other")
		n.await("kubectl -n longhorn-system get nodes.longhorn.io -o name", "node.longhorn.io/other")
		n.await(`kubectl get pv local -o jsonpath='{..values[*]}'`, "other")
		n.await(claim, "Bound")
		n.awaitPod("bare")
		n.awaitState("running")
		t.Log(n.sh("noderunner history | tail -40"))
	})
}
