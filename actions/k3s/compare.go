package k3s

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/kube"
)

// recountAfter is the time between two votes, so that one compaction cannot mislead both.
const recountAfter = 45 * time.Second

// CompareEtcd implements [actions.MemberHealer]. An etcd that has replayed its log wrongly, or whose
// file has rotted, serves on, and k3s has it make no check while it runs.
func (s *Steps) CompareEtcd(ctx context.Context) error {
	if !s.onEtcd() {
		return nil
	}
	first, err := s.holdVote(ctx)
	if err != nil || first.upheld() {
		return err
	}
	if err := actions.Sleep(ctx, s.Clock, recountAfter); err != nil {
		return err
	}
	second, err := s.holdVote(ctx)
	if err != nil || second.upheld() {
		return err
	}
	if !first.outvoted() || !second.outvoted() {
		return fmt.Errorf("no majority confirms the data in this member's etcd: it does not match that of %s", kube.All(second.doubters...))
	}
	if err := s.markCorrupt(); err != nil {
		return err
	}
	s.outdate("the data in its etcd differs from that of the other members") // an alarm would stop them too
	return nil
}

// vote is what the voters of a cluster say of one member's data.
type vote struct {
	// voters includes those that are silent, and both include the member itself.
	voters, agreeing int
	// doubters answer, and have other data or none that can be compared.
	doubters []string
	// against counts those of them that have the same.
	against map[actions.EtcdHash]int
}

func (v vote) upheld() bool { return len(v.doubters) == 0 || 2*v.agreeing > v.voters }

func (v vote) outvoted() bool {
	for _, count := range v.against {
		if 2*count > v.voters {
			return true
		}
	}
	return false
}

// holdVote has the voters hash their data up to a revision that they have, unless they lag.
func (s *Steps) holdVote(ctx context.Context) (vote, error) {
	r, err := s.callRoll(ctx)
	peers := slices.DeleteFunc(r.others, func(c colleague) bool { return c.Learner })
	v := vote{voters: len(peers) + 1, agreeing: 1, against: map[actions.EtcdHash]int{}}
	peers = slices.DeleteFunc(peers, func(c colleague) bool { return !c.votes() })
	if err != nil || len(peers) == 0 {
		return v, err
	}
	revision := r.own.Revision
	for _, peer := range peers {
		if !r.lags(peer) {
			revision = min(revision, peer.status.Revision)
		}
	}
	mine, err := s.Etcd.Hash(ctx, revision)
	if err != nil {
		return v, err
	}
	for _, peer := range peers {
		theirs, err := s.Etcd.At(peer.Address).Hash(ctx, revision)
		if err == nil && theirs == mine {
			v.agreeing++
			continue
		}
		if v.doubters = append(v.doubters, peer.name()); err == nil {
			v.against[theirs]++
		}
	}
	return v, context.Cause(ctx)
}

// uncheckedDropIn has etcd start without its own comparison, which fails if any one peer differs.
// Its name comes after that of the override, whose list it adds to.
const (
	uncheckedDropIn = "99-unchecked-etcd.yaml"
	uncheckedEtcd   = "etcd-arg+: [experimental-initial-corrupt-check=false]\n"
)
