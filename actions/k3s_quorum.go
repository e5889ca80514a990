package actions

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"time"
)

// MemberHealer cures the etcd of a cluster's member.
type MemberHealer interface {
	// WatchQuorum is a chore that runs while a member's k3s is not healthy. Until ctx ends, it
	// looks at the member and asks its peers, for [K3sObservation.Quorum] and Damage.
	WatchQuorum(context.Context) error
	// CompareEtcd is a chore of a healthy member. It stops k3s for a cure if a majority has
	// other data than this member, and fails if members differ with no majority.
	CompareEtcd(context.Context) error
	// HeedRecovery is a chore that runs when [RecoveryRequest] has changed. A request that
	// nothing speaks against becomes damage to [PartHistory] or [PartPresent].
	HeedRecovery(context.Context) error
	// ReaddressMember is called while k3s starts on another address than etcd has for it.
	// It gives etcd the new one.
	ReaddressMember(context.Context) error
	// ExpelMember is called while an alarm over a silent peer keeps k3s from serving. It has etcd
	// remove that member, which joins again if it returns, and ends the alarm.
	ExpelMember(context.Context) error
	// SetEtcdAside is called with k3s stopped. It sets the member's etcd aside, so that the next
	// start joins the others. It fails, and changes no data, unless they have quorum without it.
	SetEtcdAside(context.Context) error
	// KeepEtcd is called with k3s stopped, before a reset. It sets a copy of the member's etcd
	// aside, and stores a new [Memory.Reset] if a person has asked for this.
	KeepEtcd(context.Context) error
	// ResetEtcd follows, with k3s still stopped. It leaves this member the only one of its etcd.
	// If that has been damaged meanwhile, it takes the choice back, notes [Cure.InVain], and fails.
	ResetEtcd(context.Context) error
	// RewindEtcd is called with k3s stopped. It sets the member's etcd aside, and makes it the whole
	// cluster on a snapshot: the one that a person has chosen, or else the newest that checks out.
	// With none it changes no data, notes that in [Cure.InVain], and fails.
	RewindEtcd(context.Context) error
}

// The parts of a member.
const (
	// PartEtcd is its data, and its place in the cluster.
	PartEtcd Part = "etcd"
	// PartPeerAddress is the address by which etcd knows it.
	PartPeerAddress Part = "peer-address"
	// PartAlarm is an alarm that another member has raised, and is not there to end.
	PartAlarm Part = "alarm"
	// PartHistory is the cluster's past, which only a person can find fault with.
	PartHistory Part = "history"
	// PartPresent is the cluster's data, which a person can give up for a snapshot. The
	// path of its damage is that of the snapshot's entry.
	PartPresent Part = "present"
)

// RecoveryRequest is the file by which an operator asks a member to become the whole
// cluster. It is empty, or names the snapshot to go back to. It stands for [RestorePatience].
const RecoveryRequest = RunDir + "/recover"

// QuorumLost is the remedy for a cluster with too few members left.
const QuorumLost Remedy = `Quorum lost: bring back the members that are named, and the cluster goes on by itself. ` +
	`If they are gone for good, run "noderunner recover" on one member that is left.`

// Peer is another server of a node's cluster.
type Peer struct {
	// Name is its Node's, if that is known.
	Name    string     `json:"name,omitempty"`
	Address netip.Addr `json:"address"`
	// LastSeen is zero while it is there.
	LastSeen time.Time `json:"lastSeen,omitzero"`
	// Former says that it has a Node, and is no member of etcd.
	Former bool `json:"former,omitempty"`
}

func (p Peer) String() string {
	if p.Name == "" {
		return p.Address.String()
	}
	return fmt.Sprintf("%s (%v)", p.Name, p.Address)
}

// Reset is a person's choice of one member's data over that of all others. Of two
// histories of a cluster, the one with the later reset counts.
type Reset struct {
	Time time.Time `json:"time"`
	// LostSince is the time up to which the chosen data has every write.
	LostSince time.Time `json:"lostSince"`
}

// After reports whether r is the later of two.
func (r Reset) After(other Reset) bool { return r.Time.After(other.Time) }

// Quorum is what a member knows of its cluster's. The zero value is that of one with nothing to tell.
type Quorum struct {
	// Elsewhere says that the others have quorum, and Alone that there are none.
	Elsewhere bool `json:"elsewhere,omitempty"`
	Alone     bool `json:"alone,omitempty"`
	// LostSince is when this member last had quorum, if no member has it now.
	LostSince time.Time `json:"lostSince,omitzero"`
	// Missing are the members that are silent then, and Waiting those that are not.
	Missing []Peer `json:"missing,omitempty"`
	Waiting []Peer `json:"waiting,omitempty"`
	// Flaw says why this member's own data is of no use.
	Flaw string `json:"flaw,omitempty"`
}

// Lost reports whether no member has quorum.
func (q Quorum) Lost() bool { return !q.LostSince.IsZero() }

// Loss tells of a lost quorum in a sentence.
func (q Quorum) Loss() string {
	var missing []string
	for _, p := range q.Missing {
		missing = append(missing, fmt.Sprintf("%v was last seen at %s", p, p.LastSeen.UTC().Format(time.RFC3339)))
	}
	if len(missing) == 0 {
		missing = []string{"no peer that this node knows of is silent, yet too few are fit to vote"}
	}
	return "Quorum lost: " + strings.Join(missing, ", and ") + "."
}

// Refusal says why this member will not become the whole cluster, with its own data or a
// snapshot's, or "" if it will.
func (q Quorum) Refusal(fromSnapshot bool) string {
	switch {
	case q.Elsewhere:
		return "the other members have quorum"
	case !q.Lost() && fromSnapshot && !q.Alone:
		return `the cluster has quorum; run "noderunner k3s stop" on every other member, and wait until status here says that it is lost`
	case !q.Lost() && !fromSnapshot:
		return "the cluster has quorum, or had it less than a minute ago"
	case q.Flaw != "" && !fromSnapshot:
		return q.Flaw + `; recover another member, or restore a snapshot from "noderunner backup --list"`
	}
	return ""
}
