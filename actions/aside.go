package actions

import (
	"slices"
	"time"
)

// Aside describes a backup, or data that a node has set aside in place of deleting it.
type Aside struct {
	// Name is made of the kind and the time, as in leave-20260301-120000.
	Name string    `json:"name"`
	Kind AsideKind `json:"kind"`
	Time time.Time `json:"time"`
	// About says what the entry is, in words that can follow "it holds".
	About string `json:"about"`

	// Holds says whose datastore is in it. Cluster is that member's, if known,
	// and K3s the release that last ran on it.
	Holds   Holding   `json:"holds,omitempty"`
	Cluster ClusterID `json:"cluster,omitempty"`
	K3s     string    `json:"k3s,omitempty"`
	// Peers counts the other members that the node knew of then.
	Peers int `json:"peers,omitempty"`
	// Damaged data is not restored, and is the last to be deleted for room.
	Damaged bool `json:"damaged,omitempty"`
	// LostSince is set if nobody asked to lose the writes from then until Time.
	LostSince time.Time `json:"lostSince,omitzero"`

	// Serial goes up with each entry, whatever the clock says.
	Serial int `json:"serial,omitempty"`
	// Revision is that of a backup's last write, or the one to which the datastore that
	// took this one's place was raised.
	Revision int64 `json:"revision,omitempty"`
	// Of a backup, Origin is the [DatastoreHead]'s, Volumes a digest of the volumes and claims that
	// it is known to have, and Seal a digest of its files. Asked says that an operator wanted it.
	Origin  string `json:"origin,omitempty"`
	Volumes string `json:"volumes,omitempty"`
	Seal    string `json:"seal,omitempty"`
	Asked   bool   `json:"asked,omitempty"`

	// KeptFrom is when its time began to run. It is zero while Time is in doubt and that does not matter yet.
	KeptFrom time.Time `json:"keptFrom,omitzero"`
	// Occasion tells one setting aside from another of its kind.
	Occasion string `json:"occasion,omitempty"`
	// Paths are the places that a restore replaces. One that ends in a slash
	// stands for all that is in that directory. Pending are still on their way.
	Paths   []string `json:"paths"`
	Pending []string `json:"pending,omitempty"`
	// Dropped says that files of the entry were deleted for room.
	Dropped bool `json:"dropped,omitempty"`
}

// Restorable reports whether nothing is known to be wrong with the entry's files.
func (e Aside) Restorable() bool { return !e.Damaged && !e.Dropped && len(e.Pending) == 0 }

// SnapshotFile is the path under which a member's backup has its snapshot of etcd.
const SnapshotFile = "/etcd-snapshot"

// IsSnapshot reports whether the entry is a member's backup.
func (e Aside) IsSnapshot() bool { return slices.Contains(e.Paths, SnapshotFile) }

// ListedAside is an [Aside] as an operator sees it.
type ListedAside struct {
	Aside
	// Dir holds its files, which have Size bytes.
	Dir  string `json:"dir"`
	Size int64  `json:"size"`
}

// AsideKind says what replaced the data.
type AsideKind string

// The kinds.
const (
	AsideLeave    AsideKind = "leave"
	AsideJoin     AsideKind = "join"
	AsideBaseMode AsideKind = "base-mode"
	AsideRollBack AsideKind = "roll-back"
	AsideRestore  AsideKind = "restore"
	AsideSnapshot AsideKind = "snapshot"
	AsideRepair   AsideKind = "repair"
	AsideRecover  AsideKind = "recover"
	// AsideBackup replaced nothing, and stays when it is restored.
	AsideBackup AsideKind = "backup"
	// AsideVolumes shares its files with the volumes, in case an older datastore has them deleted.
	AsideVolumes AsideKind = "volumes"
)

// Holding says whose datastore an [Aside] holds.
type Holding string

// What it can hold.
const (
	HoldsNoDatastore Holding = ""
	HoldsStandalone  Holding = "standalone"
	HoldsMember      Holding = "member"
)

// RestoreWish is an operator's wish to have an entry back.
type RestoreWish struct {
	// Entry is the zero value if there is no such wish.
	Entry Aside
	// Installed is the release of k3s that would run on it, unless it has its own.
	Installed K3sVersion
}

// RestorePatience is how long a [RestoreWish] stands. One that outlasted its
// command could take effect when nobody expects it.
const RestorePatience = 30 * time.Second
