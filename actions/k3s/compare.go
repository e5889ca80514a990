package k3s

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
)

// compareEvery is the least time between two looks, so that one compaction cannot mislead both.
const compareEvery = 45 * time.Second

// comparison finds out, once for a start of k3s, whether this member's data is that of the others. An etcd
// that has replayed its log wrongly after a crash serves on, and k3s has it make no check while it runs.
type comparison struct {
	*Steps
	// due is an uptime, and unclear counts the looks that could not tell.
	due           time.Duration
	unclear       int
	outvoted, end bool
}

// verdict is what one look says of this member's data.
type verdict int

const (
	unclear verdict = iota
	// shared also stands for a cluster that is too small to tell who is right.
	shared
	outvoted
)

// tend looks if that is due. A member that is outvoted twice in a row raises the alarm CORRUPT
// over itself, as etcd would, and so gets the cure for that.
func (c *comparison) tend(ctx context.Context) {
	if c.end || c.Clock.Uptime() < c.due {
		return
	}
	self, v := c.compareData(ctx)
	if c.end = v == shared; v == unclear {
		c.unclear++
	} else if v == outvoted && c.outvoted {
		c.Log.Warn("the data of this etcd differs from that of the other members", zap.Uint64("member", uint64(self)))
		c.tolerate("the alarm CORRUPT", c.Etcd.Raise(ctx, actions.EtcdAlarm{Member: self, Kind: actions.Corrupt}))
		_ = c.Examine(ctx, actions.PartEtcd) // what it finds is a fact, and no member can write until the cure
	}
	c.outvoted, c.due = v == outvoted, c.Clock.Uptime()+compareEvery
	if v == unclear { // each look reads all of the data
		c.due += min(time.Duration(c.unclear-1)*compareEvery, time.Hour)
	}
}

// compareData has the voters hash their data up to one revision.
func (s *Steps) compareData(ctx context.Context) (actions.MemberID, verdict) {
	own, err := s.Etcd.Status(ctx)
	members, listErr := s.Etcd.Members(ctx)
	if err != nil || listErr != nil || own.Alarmed {
		return 0, unclear
	}
	voters := slices.DeleteFunc(members, func(m actions.EtcdMember) bool { return m.Learner })
	if len(voters) < 3 {
		return own.Self, shared
	}
	var peers []netip.Addr
	revision := own.Revision
	for _, m := range voters {
		if m.ID == own.Self {
			continue
		}
		if status, _ := s.Etcd.At(m.Address).Status(ctx); status.Cluster == own.Cluster && status.Leader != 0 { // a silent one has no say
			peers, revision = append(peers, m.Address), min(revision, status.Revision)
		}
	}
	mine, err := s.Etcd.Hash(ctx, revision)
	if err != nil {
		return own.Self, unclear
	}
	votes := map[actions.EtcdHash]int{mine: 1}
	for _, peer := range peers {
		theirs, err := s.Etcd.At(peer).Hash(ctx, revision)
		if err != nil {
			continue
		}
		if votes[theirs]++; 2*votes[theirs] <= len(voters) {
			continue
		} else if theirs == mine {
			return own.Self, shared
		} else if again, err := s.Etcd.Hash(ctx, revision); err == nil && again == mine { // or a compaction has come between
			return own.Self, outvoted
		}
	}
	return own.Self, unclear
}
