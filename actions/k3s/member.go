package k3s

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const leasePrefix = "/registry/masterleases/"

// AwaitJoin returns once the Node is Ready in its cluster. Each milestone counts as
// progress once, so a k3s that gets equally far at every start does not.
func (s *Steps) AwaitJoin(ctx context.Context) error {
	node, reached := s.Owner.NodeName(), 0
	return s.await(ctx, time.Second, func() string {
		milestone, missing := s.joinProgress(ctx, node)
		if milestone > reached {
			reached = milestone
			actions.Progressed(ctx)
		}
		return missing
	})
}

func (s *Steps) joinProgress(ctx context.Context, name string) (milestone int, missing string) {
	if !files.Present(s.FS, EtcdWAL) {
		return 0, "k3s to be admitted to etcd"
	}
	if s.Kubernetes.Ready(ctx) != nil {
		return 1, "k3s to serve the cluster's API"
	}
	nodes, _ := kube.Nodes(ctx, s.Kubernetes) // without the list, the Node is not known to be Ready
	for _, node := range nodes {
		if node.Name == name && node.Ready && node.BootID == text(s.FS, actions.BootIDFile) {
			return 3, ""
		}
	}
	return 2, fmt.Sprintf("Node %s to be Ready", name)
}

// DropIdentity removes all that derives from the standalone CA, and the name of any
// earlier etcd member, so that the node can join. k3s must be stopped.
func (s *Steps) DropIdentity() error {
	return files.Remove(s.FS, TLSDir, CredDir, EtcdDir, s.Layout.Rotation, actions.KubeconfigFile)
}

// RememberPeers keeps the members' addresses in the node's memory, and tells noted of
// them, if that is set. It follows the Nodes until ctx ends, since a founder that misses
// a peer could found its cluster a second time.
func (s *Steps) RememberPeers(ctx context.Context, noted func(own netip.Addr, peers []netip.Addr) error) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var changed actions.Signal
	s.Kubernetes.Watch(ctx, actions.Query{Kind: kube.NodeKind}, &changed)
	for ctx.Err() == nil {
		wake, pause := changed.Next(), time.Minute
		missing := input.Missing("the other members to be noted", s.notePeers(ctx, noted))
		if actions.Waiting(ctx, missing); missing != "" {
			pause = 5 * time.Second
		}
		s.Clock.Wait(ctx, pause, wake)
	}
	return context.Cause(ctx)
}

func (s *Steps) notePeers(ctx context.Context, noted func(netip.Addr, []netip.Addr) error) error {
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
	slices.SortFunc(peers, netip.Addr.Compare)
	join, err := s.Cluster.Join()
	if err != nil || own != join.Address.Addr() {
		return errors.Join(fmt.Errorf("the Node is not at its cluster address, but at %v", own), err)
	}
	if m := s.Memory(); m.JoinedAs != own || !slices.Equal(m.Peers, peers) {
		err = s.Amend(func(m actions.Memory) actions.Memory {
			if m.Stage == actions.StageMember {
				m.JoinedAs, m.Peers = own, peers
			}
			return m
		})
	}
	if err != nil || noted == nil {
		return err
	}
	return noted(own, peers)
}

// DropStaleLeases is due once after founding, with k3s healthy. Leases lose their expiry
// in the move from SQLite, so the standalone address would stay among the API's
// endpoints. A lease in the cluster's prefix is stale only if no Node has it.
func (s *Steps) DropStaleLeases(ctx context.Context) error {
	join, err := s.Cluster.Join()
	if err != nil {
		return err
	}
	keys, err := s.Etcd.Keys(ctx, leasePrefix)
	if err != nil {
		return err
	}
	if !slices.Contains(keys, leasePrefix+join.Address.Addr().String()) {
		return errors.New("this server has taken no lease yet")
	}
	nodes, err := kube.Nodes(ctx, s.Kubernetes)
	if err != nil {
		return err
	}
	for _, key := range keys {
		address, _ := netip.ParseAddr(strings.TrimPrefix(key, leasePrefix)) // junk is nobody's
		live := address == join.Address.Addr() || join.Address.Contains(address) &&
			slices.ContainsFunc(nodes, func(n kube.Node) bool { return n.InternalIP == address })
		if !live {
			if err := s.Etcd.Delete(ctx, key); err != nil {
				return err
			}
		}
	}
	return nil
}
