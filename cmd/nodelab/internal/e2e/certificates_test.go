//go:build lab

package e2e

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/runner/sim/model/pki"
)

// AgeCertificates signs each leaf under server/tls again, with only so much time left, since
// a node's clock is the host's. The Secret k3s-serving and a running k3s keep what they have.
func (n bare) AgeCertificates(left time.Duration) {
	const dir = "/var/lib/rancher/k3s/server/tls"
	read := func(name string) pki.Pair {
		return pki.Pair{Cert: []byte(n.Read(name)), Key: []byte(n.Read(strings.TrimSuffix(name, ".crt") + ".key"))}
	}
	var authorities []pki.Pair
	for name := range strings.FieldsSeq(n.sh("find " + dir + " -name '*-ca.crt'")) {
		authorities = append(authorities, read(name))
	}
	aged := func(cert []byte) []byte {
		old := pki.Pair{Cert: cert}
		leaf, err := old.Leaf()
		require.NoError(n.t, err)
		i := slices.IndexFunc(authorities, func(ca pki.Pair) bool { return ca.Signed(old) })
		require.GreaterOrEqual(n.t, i, 0, "no CA has signed %s", leaf.Subject)
		ca, err := authorities[i].TLS()
		require.NoError(n.t, err)
		leaf.NotAfter = time.Now().Add(left)
		der, err := x509.CreateCertificate(rand.Reader, leaf, ca.Leaf, leaf.PublicKey, ca.PrivateKey)
		require.NoError(n.t, err)
		return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	}
	for name := range strings.FieldsSeq(n.sh("find " + dir + " -name '*.crt' ! -name '*-ca.*crt' ! -path '*/temporary-certs/*'")) {
		n.Write(name, string(aged([]byte(n.Read(name)))))
	}

	var secret map[string]json.RawMessage
	var data map[string][]byte
	require.NoError(n.t, json.Unmarshal([]byte(n.Read(dir+"/dynamic-cert.json")), &secret))
	require.NoError(n.t, json.Unmarshal(secret["data"], &data))
	data["tls.crt"] = aged(data["tls.crt"])
	secret["data"], _ = json.Marshal(data)
	encoded, err := json.Marshal(secret)
	require.NoError(n.t, err)
	n.Write(dir+"/dynamic-cert.json", string(encoded))
}
