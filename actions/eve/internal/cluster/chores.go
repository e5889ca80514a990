package cluster

import (
	"context"
	"net/netip"
	"slices"
	"strconv"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/k3s"
)

// KeepJoinParameters implements [actions.ClusterChores]. It is also how an
// adopted member learns which cluster it is in.
func (s Steps) KeepJoinParameters(context.Context) error {
	join, err := s.Join()
	if err != nil {
		return err
	}
	if saved, err := s.SavedJoin(); err == nil && saved.Address.Masked() != join.Address.Masked() {
		if err := s.Unmark(device.MultusDone); err != nil { // its chore then applies it with the new prefix
			return err
		}
	}
	if err := s.SaveJoin(join); err != nil || s.Memory().Cluster.Role != "" {
		return err
	}
	return s.Amend(func(m actions.Memory) actions.Memory {
		if m.Stage.Clustered() {
			m.Cluster = join.Cluster
		}
		return m
	})
}

// RememberPeers implements [actions.ClusterChores].
func (s Steps) RememberPeers(ctx context.Context) error {
	return s.K3s.RememberPeers(ctx, []string{actions.ClusterStatusTopic, actions.ClusterConfigTopic, actions.LaterClusterConfigTopic}, s.noteRank)
}

// noteRank is for the later releases, which stagger the starts of their members.
func (s Steps) noteRank(own netip.Addr, peers []netip.Addr) error {
	join, err := s.Join()
	complete := len(peers) >= 2 || join.Type != actions.ReplicatedCluster
	if err != nil || !s.Since(device.July) || join.Worker || !complete || s.Has(device.StartupRank) {
		return err
	}
	rank, _ := slices.BinarySearchFunc(peers, own, netip.Addr.Compare)
	return s.Note(device.StartupRank, strconv.Itoa(rank))
}

// DropStaleLeases implements [actions.ClusterChores]. A founder also looks without the marker, which may be lost.
func (s Steps) DropStaleLeases(ctx context.Context) error {
	if !s.Has(device.StaleLeases) && !files.Present(s.FS, k3s.MigratedFile) {
		return nil
	}
	if err := s.K3s.DropStaleLeases(ctx); err != nil {
		return err
	}
	return s.Unmark(device.StaleLeases)
}
