package k3s

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/internal/input"
	"github.com/nodefsm/nodefsm/actions/kube"
)

// RememberPeers keeps the members' addresses in the node's memory, and tells noted of
// them, if that is set. It follows the Nodes until ctx ends, since a founder that misses
// a peer could found its cluster a second time.
func (s *Steps) RememberPeers(ctx context.Context, noted func(own netip.Addr, peers []netip.Addr) error) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var changed actions.Signal
	s.Kubernetes.Watch(ctx, actions.Query{Kind: kube.NodeKind}, &changed)
	s.Clock.Go(func() { s.notifyOfWish(ctx, &changed) })
	for unproven := errors.New("not yet"); ctx.Err() == nil; {
		wake, pause, wanted := changed.Next(), time.Minute, s.Cluster.Wanted()
		if unproven != nil {
			unproven = s.publishProof()
		}
		missing := cmp.Or(input.Missing("the other members to be noted", s.notePeers(ctx, wanted, noted)), input.Missing("the proof of the token to be written", unproven))
		if actions.Waiting(ctx, missing); missing != "" || !wanted {
			pause = 5 * time.Second
		}
		s.Clock.Wait(ctx, pause, wake)
	}
	return context.Cause(ctx)
}

func (s *Steps) notePeers(ctx context.Context, wanted bool, noted func(netip.Addr, []netip.Addr) error) error {
	nodes, err := kube.Nodes(ctx, s.Kubernetes)
	if err != nil {
		return err
	}
	var own netip.Addr
	var peers []netip.Addr
	for _, node := range nodes {
		if _, server := node.Labels["node-role.kubernetes.io/control-plane"]; node.Name == s.Owner.NodeName() {
			own = node.InternalIP
		} else if server && node.InternalIP.IsValid() {
			peers = append(peers, node.InternalIP)
		}
	}
	join, err := s.Cluster.Join()
	if !wanted { // a joiner may go on alone before this member has seen its Node
		peers = append(peers, s.otherMembers(ctx, join)...)
	}
	slices.SortFunc(peers, netip.Addr.Compare)
	peers = slices.Compact(peers)
	m, address := s.Memory(), own
	if err != nil || own != join.Address.Addr() {
		// As when the Node is deleted on the way out. The peers matter all the more then.
		address, err = m.JoinedAs, errors.Join(fmt.Errorf("the Node is not at its cluster address, but at %v", own), err)
	}
	if m.JoinedAs != address || !slices.Equal(m.Peers, peers) {
		err = errors.Join(err, s.Amend(func(m actions.Memory) actions.Memory {
			if m.Stage == actions.StageMember {
				m.JoinedAs, m.Peers = address, peers
			}
			return m
		}))
	}
	if err != nil || noted == nil {
		return err
	}
	return noted(own, peers)
}

// otherMembers returns those that etcd lists, learners too, or those known before if etcd does not say.
func (s *Steps) otherMembers(ctx context.Context, join Join) (others []netip.Addr) {
	ctx, cancel := actions.WithTimeout(ctx, s.Clock, 3*time.Second)
	defer cancel()
	members, err := s.ownCluster(netip.AddrFrom4([4]byte{127, 0, 0, 1}), join.Token).Members(ctx)
	if err != nil {
		return s.Memory().Peers
	}
	for _, m := range members {
		if m.Address().IsValid() && m.Address() != join.Address.Addr() {
			others = append(others, m.Address())
		}
	}
	return others
}

// notifyOfWish tells of each change in whether the cluster is wanted, until ctx ends.
func (s *Steps) notifyOfWish(ctx context.Context, changed *actions.Signal) {
	for wanted := true; ctx.Err() == nil; {
		wake := s.Changes.Next()
		if s.Cluster.Wanted() != wanted {
			wanted = !wanted
			changed.Notify()
		}
		s.Clock.Wait(ctx, actions.Forever, wake)
	}
}
