package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const leasePrefix = "/registry/masterleases/"

// KeepJoinParameters implements [actions.ClusterChores]. It is also how an
// adopted member learns which cluster it is in.
func (s Steps) KeepJoinParameters(context.Context) error {
	join, err := s.Join()
	if err != nil {
		return err
	}
	if err := s.save(join); err != nil || s.Memory().Cluster.Role != "" {
		return err
	}
	return s.Amend(func(m actions.Memory) actions.Memory {
		if m.Stage.Clustered() {
			m.Cluster = join.Cluster
		}
		return m
	})
}

// RememberPeers implements [actions.ClusterChores]. It follows the Nodes until ctx
// ends, since a founder that misses a peer could found its cluster a second time.
func (s Steps) RememberPeers(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var changed actions.Signal
	s.Kubernetes.Watch(ctx, actions.Query{Kind: kube.NodeKind}, &changed)
	for ctx.Err() == nil {
		wake, pause := changed.Next(), time.Minute
		missing := device.Missing("the other members to be noted", s.notePeers(ctx))
		if actions.Waiting(ctx, missing); missing != "" {
			pause = 5 * time.Second
		}
		s.Clock.Wait(ctx, pause, wake)
	}
	return context.Cause(ctx)
}

func (s Steps) notePeers(ctx context.Context) error {
	nodes, err := kube.Nodes(ctx, s.Kubernetes)
	if err != nil {
		return err
	}
	var own netip.Addr
	var peers []netip.Addr
	for _, node := range nodes {
		if _, server := node.Labels["node-role.kubernetes.io/control-plane"]; node.Name == s.Identity().Node {
			own = node.InternalIP
		} else if server && node.InternalIP.IsValid() {
			peers = append(peers, node.InternalIP)
		}
	}
	slices.SortFunc(peers, netip.Addr.Compare)
	join, err := s.Join()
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

	// Later releases stagger the starts of their members.
	complete := len(peers) >= 2 || join.Type != actions.ReplicatedCluster
	if err != nil || !s.Since(device.July) || join.Worker || !complete || s.Has(device.StartupRank) {
		return err
	}
	rank, _ := slices.BinarySearchFunc(peers, own, netip.Addr.Compare)
	return s.Note(device.StartupRank, strconv.Itoa(rank))
}

// DropStaleLeases implements [actions.ClusterChores]. Leases lose their expiry
// in the move from SQLite, so the standalone address would stay among the API's
// endpoints. A lease in the cluster's prefix is stale only if no Node has it.
func (s Steps) DropStaleLeases(ctx context.Context) error {
	if !s.Has(device.StaleLeases) {
		return nil
	}
	join, err := s.Join()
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
	return s.Unmark(device.StaleLeases)
}
