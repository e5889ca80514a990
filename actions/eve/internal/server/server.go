// Package server is EVE's part in running k3s: what package k3s asks of a host, the
// operator's flags and hooks, and the daemons that come with it.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"sync"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/k3s"
)

const (
	startedFlag = actions.RunDir + "/k3s-started"
	rankDelay   = 25 * time.Second
)

// Steps declares the daemons, and implements [k3s.Owner] and [k3s.Platform].
type Steps struct {
	*device.Device
	K3s *k3s.Steps

	cni sync.Mutex // one copy of the CNI programs at a time
}

// New returns the steps. It touches nothing.
func New(d *device.Device) *Steps {
	s := &Steps{Device: d}
	s.K3s = k3s.New(k3s.Config{
		Host: d.Host, Recall: d.Recall, Log: d.Log, Layout: device.Layout(), Copy: d.Copied, Renames: true,
		Source: k3s.Source{Default: actions.K3sVersion(d.Settings.Versions.K3s), URL: d.Settings.URLs.K3s, Fetcher: d.Fetcher()},
		Owner:  s, Platform: s, Past: d, Cluster: cluster{d}, Controller: controller{d}, Aside: d.Aside(), Tokens: d.Tokens,
		Window: d.Settings.UpdateWindow,
		Terms:  k3s.Terms{Version: "k3s.version", Override: "k3s.config.override", Place: "the controller"},
	})
	return s
}

// NodeName implements [k3s.Owner].
func (s *Steps) NodeName() string { return s.Identity().Node }

// ChosenRelease implements [k3s.Owner]. Pillar publishes no topic until k3s.version is first set.
func (s *Steps) ChosenRelease() (actions.K3sVersion, error) { return pillar.K3sVersion(s.FS) }

// Server declares k3s itself, which obeys the operator's flags.
func (s *Steps) Server() actions.Program {
	p := s.K3s.Server()
	prepare, stale := p.Prepare, p.Stale
	p.Prepare = func(ctx context.Context) (actions.Command, error) {
		command, err := prepare(ctx)
		if command.Path = "/usr/bin/k3s"; err != nil {
			return command, err
		}
		if err := s.Unmark(device.StartFlag, device.RestartFlag); err != nil {
			return command, err
		}
		return command, files.Update(s.FS, startedFlag, nil, 0o644)
	}
	p.Hold, p.Stopped = s.operatorHold, s.noteStopped
	p.Stale = func() bool { return stale() || s.Has(device.RestartFlag) }
	p.Hint = func() string {
		_, err := s.Wish()
		return fmt.Sprint(s.Has(device.StartFlag), err == nil)
	}
	return p
}

// Hold implements [k3s.Platform].
func (s *Steps) Hold() error { return cmp.Or(s.operatorHold(), s.Breakpoint("containerd")) }

// Furnish implements [k3s.Platform].
func (s *Steps) Furnish(ctx context.Context) error {
	if err := errors.Join(s.beforeMigration(), s.firstStartOfBoot(ctx)); err != nil {
		return err
	}
	s.Tolerate("the CNI programs", s.KeepCNI(ctx))
	return s.linkPrograms()
}

// beforeMigration clears the marker by whose absence a founder's etcd is known for a cluster's.
func (s *Steps) beforeMigration() error {
	if s.Memory().Stage != actions.StageFounding {
		return nil
	}
	if store, err := s.Datastore(); err != nil || !store.SQLite || store.Removed {
		return err
	}
	return s.Unmark(device.LabelsDone)
}

// firstStartOfBoot drops kubelet state that another release may have written,
// and staggers the members of a cluster.
func (s *Steps) firstStartOfBoot(ctx context.Context) error {
	if files.Present(s.FS, startedFlag) {
		return nil
	}
	s.Tolerate("removing the CPU manager's state", files.Remove(s.FS, k3s.CPUManagerState))
	rank := s.Number(device.StartupRank)
	if rank > 0 && rank < 10 && s.Memory().Stage == actions.StageMember {
		actions.Waiting(ctx, fmt.Sprintf("its turn to start, as member %d", rank+1))
		if err := actions.Sleep(ctx, s.Clock, time.Duration(rank)*rankDelay); err != nil {
			return err
		}
	}
	s.Tolerate("removing the start-up rank", s.Unmark(device.StartupRank))
	return nil
}

// DropIns implements [k3s.Platform].
func (s *Steps) DropIns(join k3s.Join) (map[string][]byte, error) {
	var storage, watchCache []byte
	if join.ID != "" {
		if join.Type != actions.BaseCluster {
			storage = []byte("disable+:\n    - local-storage\n") // without the plus, it would replace the main file's list
		}
		var err error
		if watchCache, err = files.Read(s.FS, device.WatchCacheDropIn, k3s.ConfigLimit); files.IgnoreMissing(err) != nil {
			return nil, err
		}
	}
	return map[string][]byte{"03-enc-disable-local-path.yaml": storage, path.Base(device.WatchCacheDropIn): watchCache}, nil
}
