// Package cluster takes a node into a cluster and out of it.
package cluster

import (
	"context"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
	"github.com/nodefsm/nodefsm/actions/k3s"
)

// Steps implements [actions.Converter], [actions.Founder], [actions.Joiner],
// [actions.Leaver] and [actions.ClusterChores].
type Steps struct {
	*device.Device
	K3s *k3s.Steps
}

// AcceptWish implements [actions.Converter].
func (s Steps) AcceptWish(ctx context.Context) error {
	var wish pillar.Join
	err := s.Await(ctx, time.Minute, func() (missing string) {
		var err error
		switch wish, err = s.Wish(); {
		case err != nil:
			return input.Missing("a usable cluster wish", err)
		case wish.ID == "" || wish.ID != s.Memory().Cluster.ID && s.Memory().Cluster.ID != "":
			return "the withdrawal of the cluster to settle"
		}
		return ""
	})
	if err != nil {
		return err
	}
	etcd, err := files.Exists(s.FS, k3s.EtcdWAL)
	if err != nil {
		return err // the way on depends on it
	}
	if wish.Role == actions.Founding && !s.Memory().Formed && !etcd {
		if err := s.awaitFormerPeers(ctx, wish.ID); err != nil {
			return err
		}
	}
	if err := s.SaveJoin(wish); err != nil {
		return err
	}
	s.K3s.BackUpBefore(ctx, "entering a cluster")
	return nil
}

// SyncDatastore implements [actions.Converter].
func (s Steps) SyncDatastore(context.Context) error { return s.Sync() }

// RotateToken implements [actions.Founder]. No earlier backup opens with the new token.
func (s Steps) RotateToken(ctx context.Context) error {
	err := s.K3s.RotateToken(ctx)
	if err == nil {
		s.K3s.BackUpBefore(ctx, "the move to etcd")
	}
	return err
}

// ConfirmFounding implements [actions.Founder].
func (s Steps) ConfirmFounding(ctx context.Context) error {
	return s.K3s.ConfirmFounding(ctx, func() error { return s.Mark(device.StaleLeases, device.ClusterMode) })
}
