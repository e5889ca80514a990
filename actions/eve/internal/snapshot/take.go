package snapshot

import (
	"context"
	"errors"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/aside"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
)

// movedDir is the name of OlderDir once the vault has its copy.
const movedDir = OlderDir + ".moved"

// TakeSnapshot implements [actions.Snapshotter], and then marks first boot as
// finished.
func (s Steps) TakeSnapshot(ctx context.Context) error {
	actions.Waiting(ctx, "the copy of /var/lib")
	skip := append(Seals(), device.LostFound, string(device.LabelsDone), string(device.StopFlag))
	if err := s.publish(ctx, ownSeal, func() error { return s.K3s.CopyLive(ctx, device.VarLib, draftDir, skip...) }); err != nil {
		return err
	}
	s.Tolerate("syncing the add-ons' images", s.K3s.SyncImages(ctx))
	return s.Mark(device.LabelsDone, device.Initialized)
}

// publish seals the copy that fill makes at draftDir, and renames it to its place.
func (s Steps) publish(ctx context.Context, seal string, fill func() error) error {
	if err := files.Remove(s.FS, draftDir); err != nil {
		return err
	}
	draft := Snapshot{Dir: draftDir}
	err := fill()
	if err == nil && !files.Present(s.FS, draft.CopyOf(seal)) {
		err = draft.seal(ctx, s.FS, seal)
	}
	if err != nil {
		return errors.Join(err, files.Remove(s.FS, draftDir)) // on a full disk, give the room back
	}
	if err := s.setAside(ctx, actions.Aside{About: "an earlier snapshot"}, Dir); err != nil {
		return err
	}
	return files.Rename(s.FS, draftDir, Dir)
}

// KeepSnapshot implements [actions.SnapshotKeeper]. A snapshot holds the CA's key
// and the token, so none stays outside the vault. There is a whole one on disk at
// every moment.
func (s Steps) KeepSnapshot(ctx context.Context) error {
	saved, err := Find(s.FS)
	switch {
	case err != nil:
		return err
	case saved.Dir == OlderDir:
		if err := s.publish(ctx, lateSeal, func() error { return files.Salvage(ctx, s.FS, OlderDir, draftDir) }); err != nil {
			return err
		}
		if err := errors.Join(files.Remove(s.FS, movedDir), files.Rename(s.FS, OlderDir, movedDir)); err != nil {
			return err
		}
	case saved.Dir == Dir && !saved.Proven(s.FS) && !files.Present(s.FS, saved.CopyOf(lateSeal)):
		if err := saved.seal(ctx, s.FS, lateSeal); err != nil {
			return err
		}
	}
	if err := files.Remove(s.FS, movedDir); err != nil {
		return err
	}
	return s.setAside(ctx, actions.Aside{About: "a snapshot that was not in use", Damaged: true}, OlderDir, OlderDir+".incomplete", Dir+".incomplete")
}

func (s Steps) setAside(ctx context.Context, entry actions.Aside, dirs ...string) error {
	entry.Kind = actions.AsideSnapshot
	return s.Aside().Put(ctx, aside.Order{Aside: entry, Move: dirs})
}
