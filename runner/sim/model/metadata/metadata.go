// Package metadata stands in for what a cloud tells its nodes: a metadata server, and
// the kube-env of a server and a worker.
package metadata

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/runner/sim/model/pki"
)

// Metadata serves each instance, known by its address, the files in its
// directory as attributes. They are read at each request.
type Metadata map[netip.Addr]string

func (m Metadata) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	client, _ := netip.ParseAddrPort(r.RemoteAddr)
	dir, known := m[client.Addr()]
	if !known || r.Header.Get("Metadata-Flavor") != "Google" {
		http.Error(w, "not an instance, or no Metadata-Flavor header", http.StatusForbidden)
		return
	}
	w.Header().Set("Metadata-Flavor", "Google")
	http.StripPrefix("/computeMetadata/v1/instance/attributes", http.FileServerFS(os.DirFS(dir))).ServeHTTP(w, r)
}

// Settings are the keys and values of a kube-env.
type Settings map[string]string

// YAML returns the kube-env, with one key on each line.
func (s Settings) YAML() string {
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(s)) {
		fmt.Fprintf(&text, "%s: '%s'\n", key, strings.ReplaceAll(s[key], "'", "''"))
	}
	return text.String()
}

// NewCluster returns the settings of a server and of its workers, with fresh
// keys and tokens. Both also get the shared ones.
func NewCluster(api netip.Addr, shared Settings) (server, worker Settings, err error) {
	ca, caErr := pki.NewCA("cluster")
	kubelet, err := ca.Issue(pki.Subject{Name: "kubelet"})
	encode := base64.StdEncoding.EncodeToString
	server = Settings{
		"KUBERNETES_MASTER_NAME": api.String(), "CA_CERT": encode(ca.Cert), "KUBE_PROXY_TOKEN": rand.Text(),
		"CLUSTER_IP_RANGE": "10.64.0.0/14", "SERVICE_CLUSTER_IP_RANGE": "10.0.0.0/16", "DNS_SERVER_IP": "10.0.0.10",
	}
	maps.Copy(server, shared)
	worker = maps.Clone(server)
	maps.Copy(server, Settings{"KUBERNETES_MASTER": "true", "CA_KEY": encode(ca.Key), "KUBE_BEARER_TOKEN": rand.Text()})
	maps.Copy(worker, Settings{
		"KUBERNETES_MASTER": "false", "KUBELET_CERT": encode(kubelet.Cert), "KUBELET_KEY": encode(kubelet.Key),
		"NODE_LABELS": "example.com/pool=general",
	})
	return server, worker, errors.Join(caErr, err)
}

// Encryption returns a value for ENCRYPTION_PROVIDER_CONFIG. Secrets are written
// with the first of the keys, each of 32 bytes, and can be read with any.
func Encryption(keys ...string) string {
	encode := base64.StdEncoding.EncodeToString
	config := "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n- resources: [secrets]\n  providers:\n"
	for _, key := range keys {
		config += fmt.Sprintf("  - aescbc: {keys: [{name: key-%.4x, secret: %q}]}\n", sha256.Sum256([]byte(key)), encode([]byte(key)))
	}
	return encode([]byte(config))
}
