package k3s

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/internal/input"
	"github.com/nodefsm/nodefsm/actions/kube"
)

// RememberPeers keeps the members in the node's memory, and tells noted of their addresses,
// if that is set. It follows the Nodes until ctx ends, since a founder that misses a peer
// could found its cluster a second time. [Cluster.Wanted] changes only with the wishFiles.
func (s *Steps) RememberPeers(ctx context.Context, wishFiles []string, noted func(own netip.Addr, peers []netip.Addr) error) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var changed actions.Signal
	s.Kubernetes.Watch(ctx, actions.Query{Kind: kube.NodeKind}, &changed)
	s.tolerate("prompt news of the cluster wish", s.Watcher.Watch(ctx, wishFiles, &changed))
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
	nodes, err := kube.Nodes(ctx, s.unwatched())
	if err != nil {
		return err
	}
	before := s.Memory()
	var own kube.Node
	var peers []actions.Peer
	reset := before.Reset
	for _, node := range nodes {
		reset = laterReset(reset, node.Annotations)
		if _, server := node.Labels[serverLabel]; node.Name == s.Owner.NodeName() {
			own = node
		} else if server && node.InternalIP.IsValid() {
			if moved, err := netip.ParseAddr(node.Annotations[movedAnnotation]); err == nil && !node.Ready {
				node.InternalIP = moved
			}
			peers = append(peers, actions.Peer{Name: node.Name, Address: node.InternalIP, LastSeen: s.lastSeen(ctx, node)})
		}
	}
	absent := slices.ContainsFunc(peers, func(p actions.Peer) bool { return !p.LastSeen.IsZero() })
	if absent || !wanted || hasFormerPeers(before) {
		peers = s.compareWithEtcd(ctx, peers, !wanted)
	}
	var addresses []netip.Addr
	for _, peer := range peers {
		addresses = append(addresses, peer.Address)
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	addresses = slices.Compact(addresses)

	join, err := s.Cluster.Join()
	address := own.InternalIP
	if err != nil || address != join.Address.Addr() {
		// As when the Node is deleted on the way out. The peers matter all the more then.
		address, err = before.JoinedAs, errors.Join(fmt.Errorf("the Node is not at its cluster address, but at %v", own.InternalIP), err)
	}
	if before.JoinedAs != address || !slices.Equal(before.Peers, addresses) || !slices.Equal(before.Roll, peers) || reset.After(before.Reset) || !before.QuorumLost.IsZero() {
		err = errors.Join(err, s.Amend(func(m actions.Memory) actions.Memory {
			if m.Stage == actions.StageMember {
				m.JoinedAs, m.Peers, m.Roll, m.Reset, m.QuorumLost = address, addresses, peers, reset, time.Time{}
			}
			return m
		}))
	}
	if reset.After(laterReset(actions.Reset{}, own.Annotations)) { // each member shows it, so that it outlasts any one
		value, _ := json.Marshal(reset) // times always encode
		err = errors.Join(err, kube.Set(ctx, s.Kubernetes, kube.NodeRef(s.Owner.NodeName()), string(value), "metadata", "annotations", resetAnnotation))
	}
	if absent { // it may have become the cluster meanwhile
		_ = s.Examine(ctx, actions.PartEtcd) // what it finds is a fact
	}
	if err != nil || noted == nil {
		return err
	}
	return noted(own.InternalIP, addresses)
}

// lastSeen is zero for a Node that is Ready. It reads the Lease of one that is not only once.
func (s *Steps) lastSeen(ctx context.Context, node kube.Node) time.Time {
	if node.Ready {
		return time.Time{}
	} else if known := remembered(s.Memory(), node.InternalIP).LastSeen; !known.IsZero() {
		return known
	}
	lease, _ := kube.Get[struct{ Spec struct{ RenewTime time.Time } }](ctx, s.Kubernetes, kube.NodeLease(node.Name)) // the Node itself tells it less exactly
	return cmp.Or(lease.Spec.RenewTime, node.Heartbeat, s.Clock.Now()).UTC()
}

// compareWithEtcd marks the absent peers that etcd does not list. On the way out it also adds
// those that have no Node, since a joiner may go on alone before this member has seen one.
// If etcd does not say, what was known before stands.
func (s *Steps) compareWithEtcd(ctx context.Context, peers []actions.Peer, all bool) []actions.Peer {
	m := s.Memory()
	others := knownPeers(m)
	if members, err := s.Etcd.Members(ctx); err == nil {
		others = nil
		for _, member := range members {
			if member.Address.IsValid() && member.Address != m.JoinedAs && !s.ownsMember(member.Name) {
				others = append(others, actions.Peer{Name: member.Node(), Address: member.Address})
			}
		}
	}
	for i, peer := range peers {
		// A Node stays Ready for a while after a reset.
		peers[i].Former = (!peer.LastSeen.IsZero() || hasFormerPeers(m)) &&
			!slices.ContainsFunc(others, func(o actions.Peer) bool { return !o.Former && (o.Address == peer.Address || o.Name == peer.Name) })
	}
	for _, other := range others {
		if all && !slices.ContainsFunc(peers, func(p actions.Peer) bool { return p.Address == other.Address }) {
			peers = append(peers, other)
		}
	}
	return peers
}

func hasFormerPeers(m actions.Memory) bool {
	return slices.ContainsFunc(m.Roll, func(p actions.Peer) bool { return p.Former })
}
