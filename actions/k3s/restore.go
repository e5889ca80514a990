package k3s

import (
	"cmp"
	"context"
	"errors"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/aside"
	"github.com/nodefsm/nodefsm/actions/files"
)

// RestoreRequest holds the name of the entry that an operator wants back.
const RestoreRequest = actions.RunDir + "/restore"

// requestedRestore returns what an operator has asked the runner to bring back.
func (s *Steps) requestedRestore() actions.RestoreWish {
	request, err := s.FS.Stat(RestoreRequest)
	if err != nil || s.Clock.Now().Sub(request.ModTime()).Abs() > actions.RestorePatience {
		return actions.RestoreWish{}
	}
	wish, _ := s.RestoreWish(text(s.FS, RestoreRequest)) // the command has said that it is not there
	return wish
}

// AskRestore asks the runner to bring an entry back. The request lapses unless
// the runner takes it up within [actions.RestorePatience].
func (s *Steps) AskRestore(name string) error {
	return files.Write(s.FS, RestoreRequest, []byte(name), 0o600)
}

// WithdrawRestore takes back a request that the runner has not taken up.
func (s *Steps) WithdrawRestore() error { return files.Remove(s.FS, RestoreRequest) }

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
	deleted, err := s.Aside.Prune(s.spared()...)
	for _, sentence := range deleted {
		s.Log.Warn(sentence)
	}
	return err
}

// spared names the entries that must stay: one that is being restored, and the newest
// backup for as long as the node could need it.
func (s *Steps) spared() []string {
	m := s.Memory()
	names := []string{m.Restoring, m.Replacing.Backup}
	if !m.Stage.Clustered() || s.onEtcd() {
		names = append(names, s.newestBackup().Name)
	}
	return names
}

// RestoreBackup implements [actions.BackupKeeper].
func (s *Steps) RestoreBackup(ctx context.Context) error {
	name := s.Memory().Restoring
	if err := s.WithdrawRestore(); err != nil {
		return err
	}
	return s.replaceDatastore(ctx, actions.AsideRestore, "what the restore of "+name+" replaced", func() (r actions.Replacement, err error) {
		backup, err := s.Aside.Find(name)
		if err != nil {
			return r, err
		}
		if whole, err := s.verify(ctx, backup); !whole {
			return r, cmp.Or(err, aside.ErrBroken)
		}
		return actions.Replacement{Backup: name}, s.fetchBackup(ctx, backup)
	})
}

// ignoreGone lets a restore end without effect if its entry has been deleted by hand.
func ignoreGone(err error) error {
	if errors.Is(err, actions.ErrNotFound) {
		return nil
	}
	return err
}
