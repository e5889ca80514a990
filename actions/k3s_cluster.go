package actions

import "net/netip"

// ClusterID is the UUID by which a cluster is known.
type ClusterID string

// Role is a node's part in forming a cluster.
type Role string

// The roles.
const (
	Founding Role = "founder"
	Joining  Role = "joiner"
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
