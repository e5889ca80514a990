// Package kubeenv reads and checks a cloud node's settings.
package kubeenv

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Attributes are the instance attributes that describe a node, as they were
// published. All but KubeEnv may be empty.
type Attributes struct {
	KubeEnv       string `json:"kube-env"`
	MasterCerts   string `json:"kube-master-certs,omitempty"`
	KubeletConfig string `json:"kubelet-config,omitempty"`
	UserScript    string `json:"k8s-user-startup-script,omitempty"`
	// AliasRange is the first alias range of the instance's first interface.
	AliasRange string `json:"ip-alias,omitempty"`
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
	PodRange, ServiceRange netip.Prefix
	// AliasRange is this node's part of PodRange, if the cloud has assigned that.
	AliasRange netip.Prefix
	DNSServer  netip.Addr

	// NoMasquerade is where pods go under their own addresses.
	NoMasquerade                     []netip.Prefix
	DNSDomain                        string
	ConcealMetadata, SoftLockupPanic bool
	// OwnCNI says that an add-on configures the pods' network.
	OwnCNI bool

	Keys Keys `json:"-"`
	// Flaw is what [Parse] would refuse a stored kube-env for. Those keys count as unset.
	Flaw error `json:"-"`
}

// Archive is a .tar.gz on one or more mirrors.
type Archive struct {
	// Name is that of its keys, without _URL or _HASH.
	Name string `json:"-"`
	URLs []string
	// Hash is in lower-case hexadecimal. If it is empty, the mirrors publish it.
	Hash string
}

// Key identifies the archive's content, and is safe as a file name.
func (a Archive) Key() string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(cmp.Or(a.Hash, strings.Join(a.URLs, ",")))))
}

// Parse reports every problem. What is asked for in vain, but does no harm, is in [Env.Keys].
func Parse(a Attributes) (*Env, error) {
	env, err := read(a)
	if err != nil {
		return nil, err
	}
	return env, nil
}

// ParseStored is [Parse] for attributes that a node has run on, perhaps under a runner
// that checked less. It fails only for those that no node can run on, and leaves other
// problems in [Env.Flaw].
func ParseStored(a Attributes) (*Env, error) {
	env, err := read(a)
	if env == nil || env.APIHost == "" || len(env.Release.URLs) == 0 || env.Trusted == nil ||
		env.Server != nil && (env.CA == nil || env.Server.CAKey == nil || !env.ServiceRange.IsValid()) {
		return nil, err
	}
	env.Flaw = err
	return env, nil
}

func read(a Attributes) (*Env, error) {
	v := newValues()
	if err := v.add(a.KubeEnv); err != nil {
		return nil, err
	}
	if strings.TrimSpace(a.MasterCerts) != "" {
		if err := v.add(a.MasterCerts); err != nil {
			return nil, fmt.Errorf("kube-master-certs: %w", err)
		}
	}
	env := v.env(a)
	env.Keys = v.account(env)
	return env, v.err()
}

// Secrets returns the values that must not be shown, other than private keys in PEM.
func (e *Env) Secrets() []string {
	secrets := []string{e.Proxy.Token}
	for _, values := range e.Kubelet.ManifestHeader {
		secrets = append(secrets, slices.DeleteFunc(slices.Clone(values), func(value string) bool { return len(value) < shortestSecret })...)
	}
	for i, arg := range e.Kubelet.Args {
		if flag, value, joined := strings.Cut(arg, "="); flag == "--manifest-url-header" && joined {
			secrets = append(secrets, value)
		} else if i > 0 && e.Kubelet.Args[i-1] == "--manifest-url-header" {
			secrets = append(secrets, arg)
		}
	}
	if s := e.Server; s != nil {
		secrets = append(append(secrets, s.AdminToken, base64.StdEncoding.EncodeToString(s.Encryption.Config)), s.Encryption.Keys...)
	}
	return slices.DeleteFunc(secrets, func(secret string) bool { return secret == "" })
}

// shortestSecret keeps a header such as "Metadata-Flavor: Google" from censoring a word.
const shortestSecret = 8
