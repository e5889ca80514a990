package actions

import (
	"context"
	"net/netip"
)

// ClusterID is the UUID by which a cluster is known.
type ClusterID string

// Role is a node's part in forming a cluster.
type Role string

// The roles.
const (
	Founding Role = "founder"
	Joining  Role = "joiner"
	// Agent runs pods, and has neither an API server nor a datastore.
	Agent Role = "agent"
)

// ClusterType says what runs on a cluster. The numbers are EVE's.
type ClusterType int

// The cluster types.
const (
	UnspecifiedCluster ClusterType = iota
	// BaseCluster is k3s and Multus alone, managed from outside.
	BaseCluster
	// ReplicatedCluster keeps KubeVirt and Longhorn, as a standalone node does.
	ReplicatedCluster
)

// Cluster is a node's place in a cluster.
type Cluster struct {
	ID   ClusterID   `json:"id"`
	Role Role        `json:"role"`
	Type ClusterType `json:"type"`
	// Address is the node's own, with the length of the cluster's prefix.
	Address    netip.Prefix `json:"address"`
	JoinServer netip.Addr   `json:"joinServer"`
}

// Entrant is a node with k3s that can enter a cluster.
type Entrant interface {
	K3s
	Converter
	Founder
	Joiner
}

// Converter takes the steps that founding and joining share.
type Converter interface {
	// AcceptWish begins a conversion. It waits for a usable wish, and saves its join
	// parameters. A founder that has left this cluster first asks its former peers.
	AcceptWish(context.Context) error
	// SyncDatastore is called when the standalone k3s has been stopped. It makes all that k3s
	// has written durable.
	SyncDatastore(context.Context) error
}

// Founder makes a standalone node the first member of a cluster.
type Founder interface {
	// RotateToken is called with the standalone k3s healthy, and changes its token to the
	// cluster's. After a cut at any point, k3s must still start. If it fails, k3s is
	// restarted and it is called again.
	RotateToken(context.Context) error
	// ConfirmFounding is called with k3s running as the first member. It waits until the data
	// has moved from SQLite to etcd, and then makes that durable.
	ConfirmFounding(context.Context) error
}

// Joiner makes a standalone node a further node of a cluster.
type Joiner interface {
	// AwaitPeer is called while the standalone k3s still serves. It returns once a server of
	// the wanted cluster takes the token, and has a release and settings that this node can join.
	AwaitPeer(context.Context) error
	// DropIdentity is called with k3s stopped. It sets a copy of the standalone data aside,
	// and then removes all that derives from the standalone CA.
	DropIdentity(context.Context) error
	// AwaitJoin is called while k3s starts as a further member, and returns once its Node is
	// Ready. It calls [Progressed] once for each milestone, which restarts the deadline.
	AwaitJoin(context.Context) error
}
