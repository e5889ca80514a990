package actions

// Observation is what can be seen of an EVE node at one moment.
type Observation struct {
	BootID string
	Disk   Disk
	Wish   Wish
	K3sObservation
	// AddOns are those that the node is to have.
	AddOns AddOns
	// TriedAddOns has the [AddOn.Revision] with which each included add-on has last had
	// its state, on this standalone node or in this cluster.
	TriedAddOns map[string]int
	// Components is the update of the add-ons, and TieBreaker the setting up of a tie-breaker.
	Components, TieBreaker Job
	// Rename is the move to a new name of the device's.
	Rename Job
	// PutBack is the return of add-ons that are missing from the API.
	PutBack Job
	// JoinHopeless says that k3s last failed for a reason that no reboot cures.
	JoinHopeless bool
	// RebootRequest is the node's own, for maintenance.
	RebootRequest RebootRequest
	// Degraded says what is missing, and Lost which writes are gone, in a sentence each.
	Degraded, Lost []string
	// Problems lists the inputs that cannot be used.
	Problems []Problem
}

// Disk is what /var/lib says of the node's past.
type Disk struct {
	// Known is false, and all else with it, until /var/lib is mounted and
	// whenever it cannot be read.
	Known bool

	// The markers of first boot.
	K3s, Multus, DebugUser, KubeVirt, Longhorn, Labels, Initialized bool
	// AddOnsArrived says that first boot went on without some add-ons, which now
	// all work. Initialized is true from when it went on.
	AddOnsArrived bool
	// The markers of a cluster.
	Cluster, Joining, Base, Leaving bool
	// JoinReboots is the count in the Joining marker.
	JoinReboots int
	// ClusterID is that of the saved join parameters.
	ClusterID ClusterID

	// SQLite is k3s's standalone datastore, and Etcd that of a cluster's member.
	SQLite, Etcd bool
	// Founded says that the node has once founded an etcd.
	Founded bool
	// OwnEtcd says that a standalone node runs on an etcd that its operator made.
	OwnEtcd bool
	// Snapshot says that there is a usable copy of /var/lib to return to.
	Snapshot bool
	// SnapshotProven says that it was sealed when it was taken.
	SnapshotProven bool
	// HalfRestored says that /var/lib lacks essentials that the snapshot has.
	HalfRestored bool
	// UnprovenK3s is the installed release, if the way back to another is still kept.
	UnprovenK3s K3sVersion
}

// Wish is what the controller wants, as far as pillar has told.
type Wish struct {
	// Known is false while the topics are late, unusable or at odds.
	Known bool
	// Why completes "waiting for" while the wish is not Known.
	Why string
	// Cluster is the zero value for "no cluster".
	Cluster Cluster
	// Settled says that the same cluster ID, or none, has been wanted for long
	// enough to leave a cluster on.
	Settled bool
	// SameToken says, of a node that is leaving, that Cluster's token is the one that k3s last ran with.
	SameToken bool
}
