package kube

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/nodefsm/nodefsm/runner/sim/model/pki"
)

func connect(url string, settings *tls.Config) *Client {
	return &Client{url: url, http: &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{TLSClientConfig: settings}}}
}

// InPod returns a client that acts as the pod's service account.
func InPod() (*Client, error) {
	const account = "/var/run/secrets/kubernetes.io/serviceaccount/"
	ca, err := os.ReadFile(account + "ca.crt")
	server := net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))
	client := connect("https://"+server, &tls.Config{RootCAs: pki.Pool(ca)})
	client.tokenFile = account + "token"
	return client, err
}

// Open returns a client for a file in the form that [Config] writes.
func Open(file string) (*Client, error) {
	var config struct {
		Clusters []struct {
			Cluster struct {
				Server string
				CA     []byte `json:"certificate-authority-data"`
			}
		}
		Users []struct {
			User struct {
				Cert []byte `json:"client-certificate-data"`
				Key  []byte `json:"client-key-data"`
			}
		}
	}
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	if err := yaml.Unmarshal(data, &config); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	if len(config.Clusters) != 1 || len(config.Users) != 1 {
		return nil, fmt.Errorf("%s: want one cluster and one user", file)
	}
	cluster := config.Clusters[0].Cluster
	settings, err := pki.Pair(config.Users[0].User).Client(cluster.CA)
	return connect(cluster.Server, settings), err
}

// Config returns a kubeconfig that embeds its certificates, laid out as k3s's.
func Config(server string, ca []byte, user pki.Pair) []byte {
	encode := base64.StdEncoding.EncodeToString
	return fmt.Appendf(nil, `apiVersion: v1
clusters:
- cluster:
    certificate-authority-data: %s
    server: %s
  name: default
contexts:
- context:
    cluster: default
    user: default
  name: default
current-context: default
kind: Config
users:
- name: default
  user:
    client-certificate-data: %s
    client-key-data: %s
`, encode(ca), server, encode(user.Cert), encode(user.Key))
}
