package actions

import "context"

// Linux is all that the states and chores of k3s on an ordinary Linux host can do.
// Package linux implements it, and package states/linux says in which order.
type Linux interface {
	Entrant

	// TakeOver is called when there is no record. It stores the [Memory] that fits k3s's
	// files, whoever has made those, and changes none of them.
	TakeOver(context.Context) error
	// RememberPeers is a chore of a member whose k3s is healthy. It keeps [Memory.Peers] up
	// to date until ctx ends.
	RememberPeers(context.Context) error
	// DeleteNode begins a leave. It returns once the other servers no longer count on this one.
	DeleteNode(context.Context) error
	// ForsakeCluster ends a leave, with k3s stopped. It sets the cluster's data and keys aside.
	ForsakeCluster(context.Context) error
	// ApplyAddOns applies those that are due, and does not wait for them to work. After a
	// failure, none is due for a while.
	ApplyAddOns(context.Context) error
}

// LinuxObservation is what can be seen of a Linux host, beside its [K3sObservation].
type LinuxObservation struct {
	// Installed says that first boot has ended, and Etcd that k3s has an etcd member.
	Installed, Etcd bool
	// Wanted is the place that the configuration gives a standalone node, or the zero value.
	// Unclear says that it may be meant to have one, which cannot be told yet.
	Wanted  Cluster
	Unclear bool
	// Leave says that the configuration asks the node out of its cluster.
	Leave     bool
	AddOnsDue bool
}

// LinuxRole is the part that a Linux host is to have.
type LinuxRole string

// The roles. With none, a node stays what it is.
const (
	AsStandalone LinuxRole = "standalone"
	AsFounder    LinuxRole = "founder"
	AsServer     LinuxRole = "server"
	AsAgent      LinuxRole = "agent"
)

// Joins reports whether the role needs a server to join at, and its token.
func (r LinuxRole) Joins() bool { return r == AsServer || r == AsAgent }

// ClusterSettings say which cluster a Linux host is meant for.
type ClusterSettings struct {
	Role LinuxRole `yaml:"role,omitempty"`
	// Address is that of a server to join at. An agent's may be a name, and have a port.
	Address   string `yaml:"address,omitempty"`
	TokenFile string `yaml:"tokenFile,omitempty"`
	// DropObjects allows a node that has objects of its own to join, and Leave asks a node out
	// of its cluster. Nothing else makes a node give up its data.
	DropObjects bool `yaml:"dropObjects,omitempty"`
	Leave       bool `yaml:"leave,omitempty"`
}

// ManifestSource is a file of objects for a Linux host to apply: a Path, or a URL with its digest.
type ManifestSource struct {
	Path   string `yaml:"path,omitempty"`
	URL    string `yaml:"url,omitempty"`
	SHA256 string `yaml:"sha256,omitempty"`
}

// LinuxSettings returns the defaults of a Linux host. It has no add-on, and keeps whichever
// release of k3s it has.
func LinuxSettings() Settings {
	s := DefaultSettings()
	s.Versions, s.AddOns = Versions{}, AddOns{}
	s.URLs.Multus = "https://raw.githubusercontent.com/k8snetworkplumbingwg/multus-cni"
	return s
}

// Task is one step of a change to a host, with the words for it.
type Task struct {
	// What is a sentence in the imperative.
	What string
	Do   func(context.Context) error
}
