// Package cloud implements the steps of a node that is described by a kube-env,
// as on Google Compute Engine.
package cloud

import (
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/aside"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/kubeenv"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
	"github.com/nodefsm/nodefsm/actions/redact"
)

// Kubeconfig is where a [Node] needs its host's Kubernetes edge to look. It is
// the administrator's on a server, and the kubelet's on a worker.
const Kubeconfig = "/etc/kubernetes/kubeconfig"

// LogFile is where the runner is to log.
const LogFile = "/var/log/noderunner.log"

const (
	home = "/home/kubernetes"
	// smallFile limits the files that the node itself has written.
	smallFile = 8 << 20
)

// Config says where a node gets its settings and its release.
type Config struct {
	// KubeEnv is the path of a file, and MasterCerts that of any further one. Without
	// KubeEnv, all attributes come from the metadata server at MetadataHost, a host[:port].
	KubeEnv, MasterCerts, MetadataHost string
	// Sources are tried before the mirrors that kube-env names.
	Sources actions.Sources
	// Proxy is for downloads, as in [actions.Request].
	Proxy string
}

// Node is a cloud node's steps and daemons.
type Node struct {
	Steps actions.Cloud
	// Programs are containerd, as the image configures it, and the kubelet.
	Programs []actions.Program

	instance *instance
}

// New returns the node on host. It touches nothing.
func New(host actions.Host, cfg Config) *Node {
	n := newInstance(host, cfg)
	return &Node{
		Steps: actions.Cloud{
			Host: host, CloudObserver: n, CloudSettings: n, CloudHost: n, CloudKubelet: n, CloudCluster: n, CloudDatastore: n, CloudHealth: n,
		},
		Programs: n.programs(), instance: n,
	}
}

// Name returns the name of the Kubernetes Node, or "" until a kube-env is loaded.
func (n *Node) Name() string {
	if env := n.instance.env(); env != nil {
		return n.instance.name(env)
	}
	return ""
}

// Forgive lets a kube-env that was rolled back be tried again.
func (n *Node) Forgive() error { return n.instance.forgive() }

// instance implements every part of [actions.Cloud].
type instance struct {
	vitals kube.Vitals
	host   actions.Host
	cfg    Config
	aside  *aside.Place

	mu    sync.Mutex
	known known
}

func newInstance(host actions.Host, cfg Config) *instance {
	return &instance{host: host, cfg: cfg, aside: &aside.Place{FS: host.FS, Clock: host.Clock, Dir: asideDir}}
}

// known is what the steps, the chores and the daemons' programs share.
type known struct {
	// proven has brought the node up, and trial is in force in its place.
	proven, trial *kubeenv.Env
	// offer is what was last seen published, and staged is ready to be accepted.
	offer  *kubeenv.Attributes
	staged *kubeenv.Env
	// kubelet is the fingerprint that a kubelet started now would have.
	kubelet string
	renewAt time.Time

	// backup is the one for the staged push, and fallback the one that a roll-back may need.
	backup   *backup
	fallback *fallback

	health Health
	// restore is the mark of one that a worker has seen, and has yet to restart its kubelet for.
	restore string
	// committed says that the control plane is known to run on the proven kube-env.
	committed bool
	// workloads are those of the add-ons.
	workloads []actions.Ref
	unmounted []unmountedSSD
}

// atStake reports whether the staged push could leave data that the proven kube-env
// cannot read, while no backup is kept for that.
func (k known) atStake() bool {
	return k.proven != nil && k.proven.Server != nil && k.staged != nil && k.staged.Server != nil &&
		!k.proven.SharesDataWith(k.staged) && (k.fallback == nil || k.fallback.Undo != actions.CloudUndoPending)
}

func (n *instance) know() known {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.known
}

func (n *instance) learn(change func(*known)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change(&n.known)
}

// env returns the kube-env in force, or nil before one is loaded.
func (k known) env() *kubeenv.Env {
	if k.trial != nil {
		return k.trial
	}
	return k.proven
}

func (n *instance) env() *kubeenv.Env { return n.know().env() }

// Observe implements [actions.CloudObserver].
func (n *instance) Observe() actions.CloudObservation {
	k := n.know()
	env := k.env()
	if env == nil {
		return actions.CloudObservation{}
	}
	offered := k.offer != nil && *k.offer != env.Attributes
	launched := n.text(launchedFile)
	o := actions.CloudObservation{
		Loaded: true, Server: env.Server != nil, Trying: k.trial != nil, Proven: k.proven != nil,
		Offered: offered, Staged: offered && k.staged != nil && k.staged.Attributes == *k.offer,
		KubeletStale: launched != "" && k.kubelet != "" && launched != k.kubelet,
		RenewalDue:   !k.renewAt.IsZero() && n.host.Clock.Now().After(k.renewAt),
		Serving:      k.health.serving, SSDMissing: len(k.unmounted) > 0,
	}
	o.DataAtStake = o.Staged && k.atStake()
	if k.fallback != nil && !o.Trying {
		o.Undo = k.fallback.Undo
	}
	return o
}

// signature matches a URL with a query, which is where a mirror's signature is.
var signature = regexp.MustCompile(`((?i:https?)://[^\s?"]+\?)[^\s"]*[^\s":;,.)']`)

// Redact implements [actions.CloudObserver].
func (n *instance) Redact(text string) string {
	k := n.know()
	for _, env := range []*kubeenv.Env{k.proven, k.trial, k.staged} {
		if env == nil {
			continue
		}
		for _, secret := range env.Secrets() {
			text = strings.ReplaceAll(text, secret, redact.Mark)
		}
	}
	return redact.Keys(signature.ReplaceAllString(text, "${1}"+redact.Mark))
}

// text returns a file's content without surrounding space, or "" if it cannot be read.
func (n *instance) text(name string) string {
	content, _ := files.Read(n.host.FS, name, smallFile)
	return strings.TrimSpace(string(content))
}
