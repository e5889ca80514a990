// Package restore looks after what a node has set aside, and brings it back.
package restore

import (
	"context"
	"errors"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/aside"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
)

// Steps implements [actions.AsideKeeper].
type Steps struct{ *device.Device }

// Requested returns what an operator has asked the runner to bring back.
func (s Steps) Requested() actions.RestoreWish {
	request, err := s.FS.Stat(device.RestoreRequest)
	if err != nil || s.Clock.Now().Sub(request.ModTime()).Abs() > actions.RestorePatience {
		return actions.RestoreWish{}
	}
	wish, _ := s.WishFor(s.Text(device.RestoreRequest)) // the command has said that it is not there
	return wish
}

// WishFor returns the wish for an entry, or an error that is [actions.ErrNotFound].
func (s Steps) WishFor(name string) (actions.RestoreWish, error) {
	entry, err := s.Aside().Find(name)
	installed, _ := s.NotedK3s()
	return actions.RestoreWish{Entry: entry, Installed: installed}, err
}

// KeepStandalone implements [actions.AsideKeeper].
func (s Steps) KeepStandalone(ctx context.Context) error {
	return s.KeepStandaloneData(ctx, actions.AsideBaseMode, "the standalone node's objects and volumes from before base mode")
}

// MakeWay implements [actions.AsideKeeper].
func (s Steps) MakeWay(ctx context.Context) error {
	m := s.Memory()
	wanted, err := s.Aside().Find(m.Restoring)
	if err != nil {
		return ignoreGone(err)
	}
	entry := s.Holding(actions.AsideRestore, "what the restore of "+wanted.Name+" replaced")
	if entry.Occasion = wanted.Name + " " + m.BootID; wanted.Holds == actions.HoldsNoDatastore {
		entry.Holds, entry.Cluster, entry.K3s = wanted.Holds, "", ""
	}
	actions.Waiting(ctx, "the present data to be set aside")
	return s.Aside().Put(ctx, aside.Order{Aside: entry, Move: wanted.Paths})
}

// BringBack implements [actions.AsideKeeper].
func (s Steps) BringBack(ctx context.Context) error {
	name := s.Memory().Restoring
	actions.Waiting(ctx, name+" to be brought back")
	if err := s.Aside().BringBack(ctx, name); err != nil {
		return err
	}
	return errors.Join(files.Remove(s.FS, device.RestoreRequest), s.Sync())
}

// PruneAside implements [actions.AsideKeeper].
func (s Steps) PruneAside(context.Context) error {
	deleted, err := s.Aside().Prune(s.Memory().Restoring)
	for _, sentence := range deleted {
		s.Log.Warn(sentence)
	}
	return err
}

// ignoreGone lets a restore end without effect if its entry has been deleted by hand.
func ignoreGone(err error) error {
	if errors.Is(err, actions.ErrNotFound) {
		return nil
	}
	return err
}
