// Package cluster takes a node into a cluster and out of it.
package cluster

import (
	"context"
	"encoding/json"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/files"
)

// Steps implements [actions.Converter], [actions.Founder], [actions.Joiner],
// [actions.Leaver] and [actions.ClusterChores].
type Steps struct{ *device.Device }

// AcceptWish implements [actions.Converter].
func (s Steps) AcceptWish(ctx context.Context) error {
	var wish pillar.Join
	err := s.Await(ctx, time.Minute, func() (missing string) {
		var err error
		switch wish, err = s.Wish(); {
		case err != nil:
			return device.Missing("a usable cluster wish", err)
		case wish.ID == "" || wish.ID != s.Memory().Cluster.ID && s.Memory().Cluster.ID != "":
			return "the withdrawal of the cluster to settle"
		}
		return ""
	})
	if err != nil {
		return err
	}
	if _, err := files.Exists(s.FS, device.EtcdWAL); err != nil {
		return err // the way on depends on it
	}
	// A founder that has left by itself is asked back: its cluster may have lived on.
	if m := s.Memory(); wish.Role == actions.Founding && !m.Formed && len(m.Peers) > 0 && s.HasServer(ctx) {
		if err := s.Amend(func(m actions.Memory) actions.Memory { m.Formed = true; return m }); err != nil {
			return err
		}
	}
	return s.save(wish)
}

func (s Steps) save(join pillar.Join) error {
	content, err := json.Marshal(join)
	if err != nil {
		return err
	}
	return files.Update(s.FS, device.JoinFile, content, 0o600)
}

// SyncDatastore implements [actions.Converter].
func (s Steps) SyncDatastore(context.Context) error { return s.Sync() }
