package k3s

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/aside"
	"github.com/nodefsm/nodefsm/actions/files"
)

// SetEtcdAside implements [actions.MemberHealer].
func (s *Steps) SetEtcdAside(ctx context.Context) error {
	join, err := s.Cluster.Join()
	if err != nil {
		return err
	}
	m := s.Memory()
	var best witness
	for began := s.Clock.Uptime(); files.Present(s.FS, EtcdDir); { // or an earlier attempt has got further
		s.disarmCorruption(ctx)
		if best = s.bestWitness(s.canvass(ctx, join, true)); best.serves {
			break
		} else if s.Clock.Uptime()-began >= quorumPatience {
			return errors.New("the other members have no quorum without this one, so its etcd stays")
		}
		actions.Waiting(ctx, "the other members to have quorum without this one")
		if err := actions.Sleep(ctx, s.Clock, 2*time.Second); err != nil {
			return err
		}
	}
	order := aside.Order{Aside: s.Past.Holding(actions.AsideRepair, "the etcd that this member gave up to join again"), Move: []string{EtcdDir}}
	if best.reset.After(m.Reset) {
		order.LostSince = best.reset.LostSince
	} else {
		order.Damaged = true
	}
	if best.serves && !best.kin { // the cluster has been founded anew
		order.Move = []string{TLSDir, CredDir, EtcdDir}
	}
	if best.serves {
		if err := s.Amend(func(m actions.Memory) actions.Memory { return withMember(m, best.Peer) }); err != nil {
			return err
		}
	}
	s.noteStart(func(last *start) { last.etcd, last.cause, last.refusals = etcdDoubt{}, cause{}, 0 })
	return s.Aside.Put(ctx, order)
}

// withMember keeps a node that has given up its etcd from taking itself for the last member.
func withMember(m actions.Memory, peer actions.Peer) actions.Memory {
	peer.Former = false
	m.Roll = append(slices.DeleteFunc(slices.Clone(m.Roll), func(p actions.Peer) bool { return p.Address == peer.Address }), peer)
	if !slices.Contains(m.Peers, peer.Address) {
		m.Peers = append(slices.Clip(m.Peers), peer.Address)
	}
	return m
}

// checkPeerAddress finds a member that etcd knows by another address than the one that it
// has. Such a member still reaches the others, so it has quorum if they would with it.
func (s *Steps) checkPeerAddress(ctx context.Context) error {
	self, join, err := s.ownMember(ctx)
	if err != nil || self.Address == join.Address.Addr() {
		return err
	}
	return actions.Damage{Path: EtcdDir, Why: fmt.Sprintf("it knows this member as %v, whose address is now %v", self.Address, join.Address.Addr())}
}

// ReaddressMember implements [actions.MemberHealer].
func (s *Steps) ReaddressMember(ctx context.Context) error {
	return s.await(ctx, 2*time.Second, func() string {
		self, join, err := s.ownMember(ctx)
		if err == nil && self.Address != join.Address.Addr() {
			err = s.Etcd.Move(ctx, self.ID, join.Address.Addr())
		}
		if err != nil {
			return fmt.Sprintf("etcd to take this member's new address (%v)", err)
		}
		return ""
	})
}

// ownMember fails unless the node's member runs on its present address, and has a leader.
func (s *Steps) ownMember(ctx context.Context) (self actions.EtcdMember, join Join, err error) {
	if join, err = s.Cluster.Join(); err == nil {
		err = s.checkNodeIP()
	}
	if err != nil {
		return self, join, err
	}
	status, err := s.Etcd.Status(ctx)
	if err != nil {
		return self, join, err
	}
	members, err := s.Etcd.Members(ctx)
	i := slices.IndexFunc(members, func(m actions.EtcdMember) bool { return m.ID == status.Self })
	if i < 0 || status.Leader == 0 {
		return self, join, errors.Join(errors.New("this member has no leader"), err)
	}
	return members[i], join, nil
}

// checkNodeIP fails if a member's k3s was started on another address than it is to have.
func (s *Steps) checkNodeIP() error {
	if s.Memory().Stage != actions.StageMember {
		return nil
	}
	inUse := s.clusterSettings().NodeIP
	if join, err := s.Cluster.Join(); err == nil && inUse != "" && inUse != join.Address.Addr().String() {
		return fmt.Errorf("it runs on %s, and its cluster address is now %v", inUse, join.Address.Addr())
	}
	return nil
}
