package actions

import "context"

// PartEtcdSpace is the room that is left in a member's etcd.
const PartEtcdSpace Part = "etcd-space"

// SpaceKeeper keeps a member's etcd below its quota.
type SpaceKeeper interface {
	// WatchSpace is a chore. Near the quota it compacts the history, and sets
	// [K3sObservation.Fragmented]. While NOSPACE is raised it reports a file that could be
	// smaller as [Damage], and disarms the alarm once every member has room.
	WatchSpace(context.Context) error
	// Defragment is called in the member's turn, and shrinks its file if that is still due.
	Defragment(context.Context) error
	// FreeSpace does the same while NOSPACE is raised and no Lease can be written. The
	// members go in the order of their numbers.
	FreeSpace(context.Context) error
}

// TokenFollower takes a cluster from one token to the next.
type TokenFollower interface {
	// WatchToken is a chore that runs while [K3sObservation.Token] is not settled. It asks
	// for a restart once the datastore has another token than k3s, and keeps that one afterwards.
	WatchToken(context.Context) error
	// RotateClusterToken is called in the member's turn. It has k3s give the datastore the
	// wanted token, unless another member has.
	RotateClusterToken(context.Context) error
}

// TokenChange is how far a member has come with a change of its cluster's token.
type TokenChange int

// The stages of that change.
const (
	TokenSettled TokenChange = iota
	// TokenChanging is a change for which this member has nothing to rotate.
	TokenChanging
	// TokenToRotate says that the datastore has yet to get the wanted token.
	TokenToRotate
)
