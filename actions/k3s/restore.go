package k3s

import (
	"context"
	"errors"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/aside"
	"github.com/nodefsm/nodefsm/actions/files"
)

// RestoreRequest holds the name of the entry that an operator wants back.
const RestoreRequest = actions.RunDir + "/restore"

// RequestedRestore returns what an operator has asked the runner to bring back.
func (s *Steps) RequestedRestore() actions.RestoreWish {
	request, err := s.FS.Stat(RestoreRequest)
	if err != nil || s.Clock.Now().Sub(request.ModTime()).Abs() > actions.RestorePatience {
		return actions.RestoreWish{}
	}
	wish, _ := s.RestoreWish(text(s.FS, RestoreRequest)) // the command has said that it is not there
	return wish
}

// RestoreWish returns the wish for an entry, or an error that is [actions.ErrNotFound].
func (s *Steps) RestoreWish(name string) (actions.RestoreWish, error) {
	entry, err := s.Aside.Find(name)
	installed, _ := s.Layout.Noted(s.FS)
	return actions.RestoreWish{Entry: entry, Installed: installed}, err
}

// MakeWay sets aside what the entry [actions.Memory.Restoring] is to replace. k3s must be stopped.
func (s *Steps) MakeWay(ctx context.Context) error {
	m := s.Memory()
	wanted, err := s.Aside.Find(m.Restoring)
	if err != nil {
		return ignoreGone(err)
	}
	entry := s.Past.Holding(actions.AsideRestore, "what the restore of "+wanted.Name+" replaced")
	if entry.Occasion = wanted.Name + " " + m.BootID; wanted.Holds == actions.HoldsNoDatastore {
		entry.Holds, entry.Cluster, entry.K3s = wanted.Holds, "", ""
	}
	actions.Waiting(ctx, "the present data to be set aside")
	return s.Aside.Put(ctx, aside.Order{Aside: entry, Move: wanted.Paths})
}

// BringBack follows [Steps.MakeWay]. It puts the entry's files in their places, and removes the entry.
func (s *Steps) BringBack(ctx context.Context) error {
	name := s.Memory().Restoring
	actions.Waiting(ctx, name+" to be brought back")
	if err := s.Aside.BringBack(ctx, name); err != nil {
		return err
	}
	return errors.Join(files.Remove(s.FS, RestoreRequest), s.sync())
}

// PruneAside implements [actions.K3s].
func (s *Steps) PruneAside(context.Context) error {
	deleted, err := s.Aside.Prune(s.Memory().Restoring)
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
