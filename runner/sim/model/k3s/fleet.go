// Package k3s models k3s, awkward parts included, and the containerd that it
// brings along.
//
// The model keeps its state where k3s does, in files on a modelled machine, and
// syncs only what k3s syncs. Whatever a runner or a power cut does to those
// files has the consequence that it has on a real node.
package k3s

import (
	"maps"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

// Where k3s keeps things.
const (
	DataDir      = "/var/lib/rancher/k3s"
	BinDir       = DataDir + "/data/current/bin"
	ServerDir    = DataDir + "/server"
	TLSDir       = ServerDir + "/tls"
	TokenFile    = ServerDir + "/token"
	PasswdFile   = ServerDir + "/cred/passwd"
	ManifestsDir = ServerDir + "/manifests"
	SQLiteFile   = ServerDir + "/db/state.db"
	EtcdDir      = ServerDir + "/db/etcd"
	Kubeconfig   = "/etc/rancher/k3s/k3s.yaml"
	NodePassword = "/etc/rancher/node/password"
)

// Defect is what is wrong with a release.
type Defect int

// A defective release upgrades the datastore before it fails.
const (
	Sound Defect = iota
	// Crashes exits at every start.
	Crashes
	// Hangs stays alive and never serves.
	Hangs
	// Corrupts leaves SQLite unreadable, and exits.
	Corrupts
	// Relapses serves for ten seconds at every start, and then exits.
	Relapses
	// Unready serves, and its Node never becomes Ready.
	Unready
)

// Observer hears what k3s is about to do. An invariant checker is one.
type Observer interface {
	// Starting is called when a server has read its configuration.
	Starting(s *Server)
	// Rotating is called before the first step of a token rotation.
	Rotating(s *Server)
	// Founded is called when a server makes a new etcd cluster.
	Founded(s *Server, c *Cluster)
	// Joined is called when a cluster has taken a server as a learner.
	Joined(s *Server, c *Cluster)
	// Reset is called when a server makes a cluster of its own from the data of another.
	Reset(s *Server, from, made *Cluster)
}

// Fleet is every k3s of one site.
type Fleet struct {
	// Clusters are all the etcd clusters ever founded.
	Clusters []*Cluster
	// Defects names the versions that do not work.
	Defects map[string]Defect
	// PullsFail keeps new pods from starting, as an unreachable registry does.
	PullsFail bool
	// Registry makes single images fail, or come slowly.
	Registry Registry
	// IgnoresSIGTERM makes an orderly stop last for ever.
	IgnoresSIGTERM bool
	// UnpackTime is how long a release takes to write each file of its bundle.
	UnpackTime time.Duration
	// SlowDisk is how long each start of k3s or containerd spends reading, and SlowStart how
	// long k3s then computes.
	SlowDisk, SlowStart time.Duration
	// InotifyUsed is how many instances other programs hold, see [InotifyLimit].
	InotifyUsed int
	// Observer may be nil.
	Observer Observer

	site      *machine.Site
	cache     *Cache
	servers   map[*machine.Machine]*Server
	agents    map[*machine.Machine]*Server
	clients   []*Client
	revisions []*kube.Revision // SQLite files hold indexes into this
	secrets   []string
	runEnds   map[string]*kube.Revision // see followDisk
	heard     map[string]*kube.Revision // by member, the last write that it has
	served    map[string]served         // by machine
	draws     map[string]int            // how many random values each machine has made
}

// NewFleet installs k3s's programs at a site.
func NewFleet(site *machine.Site, cache *Cache) *Fleet {
	f := &Fleet{
		Defects: map[string]Defect{}, site: site, cache: cache,
		servers: map[*machine.Machine]*Server{}, agents: map[*machine.Machine]*Server{}, revisions: []*kube.Revision{nil}, draws: map[string]int{},
		runEnds: map[string]*kube.Revision{}, heard: map[string]*kube.Revision{}, served: map[string]served{},
	}
	site.Programs["k3s"] = f.launch
	site.Programs["containerd"], site.Programs["runc"], site.Programs["umount"] = f.containerd, runc, umount
	return f
}

// Clone copies the fleet of a site that is switched off to a clone of the site.
func (f *Fleet) Clone(site *machine.Site) *Fleet {
	c := NewFleet(site, f.cache)
	c.Defects, c.draws = maps.Clone(f.Defects), maps.Clone(f.draws)
	c.runEnds, c.heard = maps.Clone(f.runEnds), maps.Clone(f.heard)
	c.revisions, c.secrets = slices.Clip(f.revisions), slices.Clip(f.secrets)
	for _, cluster := range f.Clusters {
		copied := c.newCluster(cluster.Head, slices.Clone(cluster.Members))
		copied.Migrated, copied.Space = cluster.Migrated, cluster.Space
		c.Clusters = append(c.Clusters, copied)
	}
	return c
}

// Server returns the live server on a machine, or nil.
func (f *Fleet) Server(m *machine.Machine) *Server { return f.servers[m] }

// Secrets returns the passwords that k3s has made up so far.
func (f *Fleet) Secrets() []string { return f.secrets }

// random returns 32 hex digits that are new each time, yet the same in every run.
func (f *Fleet) random(m *machine.Machine) string {
	f.draws[m.Name]++
	return digest(m.Name, f.draws[m.Name])[:32]
}

func (f *Fleet) newPassword(m *machine.Machine) string {
	password := f.random(m)
	f.secrets = append(f.secrets, password)
	return password
}
