package k3s

import (
	"context"
	"errors"
	"net/netip"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

// Owner says what a node is to be. Both methods are quick, and change nothing.
type Owner interface {
	// NodeName returns the name of the Kubernetes Node. Once k3s has run, a change counts
	// only with [Config.Renames].
	NodeName() string
	// ChosenRelease returns a tag such as v1.34.2+k3s1, or "" for [Source.Default]. It
	// gives [fs.ErrNotExist] while [Layout.VersionFile] is missing, and the node then keeps
	// to the last choice. Any other error shows in status, and changes no release.
	ChosenRelease() (actions.K3sVersion, error)
}

// Cluster is the one that a node founds, joins or is a member of. Its answers count only
// once [actions.Memory.Stage] has left standalone, or the node has an etcd member.
type Cluster interface {
	// Join returns what k3s needs to be in it. No start happens while that fails. It is quick.
	Join() (Join, error)
	// Wanted reports whether the node is known to be still meant for it. It is quick.
	Wanted() bool
	// AwaitServer returns another member, once one is known to serve this very cluster.
	// The token is sent there.
	AwaitServer(context.Context) (netip.Addr, error)
	// Serves asks a member, once, whether it serves the cluster.
	Serves(ctx context.Context, member netip.Addr) bool
}

// Join is a node's way into its cluster.
type Join struct {
	actions.Cluster
	// Endpoint is the host and port of an agent's server.
	Endpoint string
	// Interface carries the pods' traffic.
	Interface string
	Token     Token
	// DeviceID outlasts the node's name and disks. It is the value of the Node's label
	// node-uuid, by which a node that joins again knows its earlier self.
	DeviceID string
}

// Controller is whoever manages the node from afar.
type Controller interface {
	// Report tells it how an update goes. The same may be reported many times.
	Report(ctx context.Context, p Progress, failure string) error
	// Delegated reports whether something else, such as an operator in the cluster, updates
	// k3s. The steps then stage no release. It may ask the API only if another release is due.
	Delegated(ctx context.Context, due bool) (bool, error)
	// SeemsDelegated is Delegated as far as files tell. It is quick.
	SeemsDelegated() bool
}

// Progress is how far an update has come.
type Progress string

// The stages of an update. Idle says that none is wanted, or no longer.
const (
	Downloading    Progress = "downloading"
	DownloadFailed Progress = "download-failed"
	Switching      Progress = "switching"
	Completed      Progress = "completed"
	Failed         Progress = "failed"
	Idle           Progress = "idle"
)

// Platform is a host's own part in each start of k3s. An error fails that start.
type Platform interface {
	// Admit is called once nothing keeps k3s from starting, before anything is changed for it.
	Admit(context.Context) error
	// Furnish is called once the release and the role are settled, to put in place what
	// else k3s needs.
	Furnish(context.Context) error
	// DropIns returns further drop-ins, by name. An empty one is removed. The
	// Join is zero on a standalone node. It changes nothing.
	DropIns(Join) (map[string][]byte, error)
	// Hold says what an operator keeps k3s or its runtime down for, or is nil. No trial
	// begins meanwhile. It is quick.
	Hold() error
}

// Past is what a host's own records say of the datastore. Each method is quick, and
// changes nothing.
type Past interface {
	// PastFirstBoot reports whether first boot is known to have ended.
	PastFirstBoot() bool
	// HoldsData reports whether the datastore may have anything that k3s did not put there
	// itself. One that does not may be set aside for a fresh start.
	HoldsData() (bool, error)
	// EnteredCluster reports whether an etcd on this node is a cluster's, even if the node's
	// memory has been lost.
	EnteredCluster() (bool, error)
	// Converted reports whether others may have joined an etcd that this node founded.
	Converted() bool
	// Holding describes an entry that is to hold the datastore.
	Holding(kind actions.AsideKind, about string) actions.Aside
}

// alone is the [Cluster] of a node that has none.
type alone struct{}

var errAlone = errors.New("this node has no cluster to be in")

func (alone) Join() (Join, error)                             { return Join{}, errAlone }
func (alone) Wanted() bool                                    { return false }
func (alone) AwaitServer(context.Context) (netip.Addr, error) { return netip.Addr{}, errAlone }
func (alone) Serves(context.Context, netip.Addr) bool         { return false }

// unmanaged is the [Controller] of a node that has none.
type unmanaged struct{}

func (unmanaged) Report(context.Context, Progress, string) error { return nil }
func (unmanaged) Delegated(context.Context, bool) (bool, error)  { return false, nil }
func (unmanaged) SeemsDelegated() bool                           { return false }

// bare is the [Platform] that has no part in a start.
type bare struct{}

func (bare) Admit(context.Context) error             { return nil }
func (bare) Furnish(context.Context) error           { return nil }
func (bare) DropIns(Join) (map[string][]byte, error) { return nil, nil }
func (bare) Hold() error                             { return nil }

// ownPast is the [Past] of a host that keeps no records. It takes any datastore for precious.
type ownPast struct{ *Steps }

func (p ownPast) PastFirstBoot() bool         { return files.Present(p.FS, p.Layout.FirstBootDone) }
func (ownPast) EnteredCluster() (bool, error) { return false, nil }
func (p ownPast) Converted() bool             { return p.Memory().Stage == actions.StageMember }

func (p ownPast) HoldsData() (bool, error) {
	store, err := p.datastore()
	return store.SQLite || store.Member || store.OwnEtcd, err
}

func (p ownPast) Holding(kind actions.AsideKind, about string) actions.Aside {
	version, _ := p.Layout.Noted(p.FS)
	entry := actions.Aside{Kind: kind, About: about, Holds: actions.HoldsStandalone, K3s: string(version)}
	if m := p.Memory(); m.Stage.Clustered() {
		entry.Holds, entry.Cluster, entry.Peers = actions.HoldsMember, m.Cluster.ID, len(m.Peers)
	}
	return entry
}
