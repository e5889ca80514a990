// Package kubeenv reads and checks a cloud node's settings.
package kubeenv

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/nodefsm/nodefsm/actions/internal/pki"
	"github.com/nodefsm/nodefsm/actions/internal/yamlmap"
)

// Attributes are the instance attributes that describe a node, as they were
// published. All but KubeEnv may be empty.
type Attributes struct {
	KubeEnv       string `json:"kube-env"`
	MasterCerts   string `json:"kube-master-certs,omitempty"`
	KubeletConfig string `json:"kubelet-config,omitempty"`
	UserScript    string `json:"k8s-user-startup-script,omitempty"`
}

// Env is what the attributes ask for. Its JSON has no secret.
type Env struct {
	Attributes Attributes `json:"-"`
	// Server is nil on a worker.
	Server *Server
	// APIHost is a name or an address.
	APIHost string
	APIPort uint16
	// Manifests has no URL on a worker, and need not have one on a server.
	Release, Manifests Archive

	// CA signs, and Trusted holds every authority that the node trusts.
	CA, Trusted []byte `json:"-"`
	Kubelet     Kubelet
	Proxy       Proxy
	// RuntimeSocket is the path of containerd's socket.
	RuntimeSocket string
	FeatureGates  []string

	// Each of these is invalid if it is not set.
	PodRange, ServiceRange, NoMasquerade netip.Prefix
	DNSServer                            netip.Addr

	DNSDomain       string
	ConcealMetadata bool
	// OwnCNI says that an add-on configures the pods' network.
	OwnCNI bool
}

// Archive is a .tar.gz on one or more mirrors.
type Archive struct {
	URLs []string
	// Hash is in lower-case hexadecimal. If it is empty, the mirrors publish it.
	Hash string
}

// Key identifies the archive's content, and is safe as a file name.
func (a Archive) Key() string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(cmp.Or(a.Hash, strings.Join(a.URLs, ",")))))
}

// Kubelet holds the kubelet's settings.
type Kubelet struct {
	// Bootstrap is the pair with which a worker asks for its own certificate.
	Bootstrap pki.Pair `json:"-"`
	// Name overrides the host name.
	Name string
	// Labels includes those in Args.
	Labels   map[string]string
	Taints   []string
	Eviction []string
	Args     []string
	// Config holds the fields of the kubelet-config attribute.
	Config map[string]json.RawMessage
}

// Proxy holds kube-proxy's settings.
type Proxy struct {
	DaemonSet bool
	Token     string `json:"-"`
	Args      []string
}

// Server holds the control plane's settings.
type Server struct {
	CAKey []byte `json:"-"`
	// Serving and ServiceAccountKey are generated if they are empty.
	Serving           pki.Pair `json:"-"`
	ServiceAccountKey []byte   `json:"-"`
	AdminToken        string   `json:"-"`
	// StateDisk is the path of a device, or empty to use the boot disk.
	StateDisk string
	EtcdImage string
	// EventsEtcd gives events an etcd of their own.
	EventsEtcd bool

	Encryption Encryption
	Audit      Audit

	APIServerArgs, ControllerArgs, SchedulerArgs []string

	DNS, MetricsServer bool
	DNSMemory          string
}

// Parse reports every problem with the keys that it knows, and ignores the rest.
func Parse(a Attributes) (*Env, error) {
	env, err := read(a)
	if err != nil {
		return nil, err
	}
	return env, nil
}

// ParseStored is [Parse] for attributes that a node has run on, perhaps under a
// runner that checked less. It fails only for those that no node can run on.
func ParseStored(a Attributes) (*Env, error) {
	env, err := read(a)
	if env == nil || env.APIHost == "" || len(env.Release.URLs) == 0 || env.Trusted == nil ||
		env.Server != nil && (env.CA == nil || env.Server.CAKey == nil || !env.ServiceRange.IsValid()) {
		return nil, err
	}
	return env, nil
}

// Secrets returns the values that must not be shown, other than private keys in PEM.
func (e *Env) Secrets() []string {
	secrets := []string{e.Proxy.Token}
	if s := e.Server; s != nil {
		secrets = append(append(secrets, s.AdminToken, base64.StdEncoding.EncodeToString(s.Encryption.Config)), s.Encryption.Keys...)
	}
	return slices.DeleteFunc(secrets, func(secret string) bool { return secret == "" })
}

func read(a Attributes) (*Env, error) {
	v := &values{text: map[string]string{}, folded: map[string]string{}}
	if err := v.add(a.KubeEnv); err != nil {
		return nil, err
	}
	if strings.TrimSpace(a.MasterCerts) != "" {
		if err := v.add(a.MasterCerts); err != nil {
			return nil, fmt.Errorf("kube-master-certs: %w", err)
		}
	}
	env := v.env()
	env.Attributes = a
	if strings.TrimSpace(a.KubeletConfig) != "" {
		_, err := yamlmap.Parse([]byte(a.KubeletConfig), Limit)
		if err = cmp.Or(err, yaml.UnmarshalStrict([]byte(a.KubeletConfig), &env.Kubelet.Config)); err != nil {
			v.problem("kubelet-config", "%v", err)
		}
	}
	return env, v.err()
}
