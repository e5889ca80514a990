package actions

import (
	"context"
	"io"
	"net/netip"
)

// Etcd is the etcd member embedded in this node's k3s. Every call has a time limit of its own.
type Etcd interface {
	// Keys lists the keys that start with prefix.
	Keys(ctx context.Context, prefix string) ([]string, error)
	// Delete deletes one key. A missing one is no error.
	Delete(ctx context.Context, key string) error

	// At returns the member at another address, reached with this node's credentials.
	// It can be asked while this node's own is down.
	At(address netip.Addr) Etcd
	// Members lists the members as this one knows them. It needs no quorum.
	Members(ctx context.Context) ([]EtcdMember, error)
	// Status says how this member stands. It needs no quorum.
	Status(ctx context.Context) (EtcdStatus, error)
	// Alarms lists those of the whole cluster. It needs quorum, and writes to etcd's log.
	Alarms(ctx context.Context) ([]EtcdAlarm, error)
	// Hash sums up this member's data as of a revision, which reads all of it. It needs no quorum.
	Hash(ctx context.Context, revision int64) (EtcdHash, error)

	// Snapshot writes this member's file as it is at one moment, and then its SHA-256. That
	// is what k3s takes to restore. It needs no quorum, and holds up no write.
	Snapshot(ctx context.Context, w io.Writer) error

	// Compact drops the cluster's history before a revision. If it is gone already, that is no error.
	Compact(ctx context.Context, revision int64) error
	// Defragment gives back the unused part of this member's file. The member answers
	// nothing meanwhile.
	Defragment(ctx context.Context) error
	// Disarm ends an alarm. If its cause remains, the next write raises it again.
	Disarm(ctx context.Context, alarm EtcdAlarm) error
	// Move changes the address at which the others reach a member. It needs quorum.
	Move(ctx context.Context, member MemberID, to netip.Addr) error
	// Remove takes a member out of the cluster. It needs quorum.
	Remove(ctx context.Context, member MemberID) error
	// HandOver makes another voter the leader. This member must be the leader.
	HandOver(ctx context.Context, to MemberID) error
}

// MemberID is the number by which etcd knows a member. Zero is none.
type MemberID uint64

// EtcdMember is an entry of etcd's member list.
type EtcdMember struct {
	ID MemberID
	// Name is the Node's, a dash and eight hex digits. It is empty until the member has started.
	Name    string
	Address netip.Addr
	Learner bool
}

// Node returns the name of the member's Node, or "" if it has never started.
func (m EtcdMember) Node() string { return m.Name[:max(0, len(m.Name)-len("-01234567"))] }

// EtcdStatus is what a member says of itself.
type EtcdStatus struct {
	// Cluster is etcd's own number for it.
	Cluster uint64
	// Leader is zero while the member knows none, as soon happens without quorum.
	Self, Leader MemberID
	// Revision is that of the last write that it has applied.
	Revision int64
	// Size is that of its file, in bytes, and InUse what a defragmentation would leave.
	// Quota is the size at which writes fail, or zero before etcd 3.6, which does not tell.
	Size, InUse, Quota int64
	// Alarmed says that some member has raised an alarm.
	Alarmed bool
	// Learner says that it has yet to catch up and vote. It answers no other call until then.
	Learner bool
}

// EtcdHash is the same on all members that have the same data, and have compacted it equally far.
type EtcdHash struct {
	Sum       uint32
	Compacted int64
}

// EtcdAlarm is an alarm that a member has raised. It stops the writes of all.
type EtcdAlarm struct {
	Member MemberID
	Kind   AlarmKind
}

// AlarmKind is the cause of an alarm. The numbers are etcd's.
type AlarmKind int

// The causes.
const (
	NoSpace AlarmKind = iota + 1
	Corrupt
)
