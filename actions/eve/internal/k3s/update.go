package k3s

import (
	"context"
	"errors"
	"path"

	"github.com/spf13/afero"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	backupDir    = device.VarLib + "/k3s/backup"
	backupBinary = backupDir + "/k3s"
	backupBundle = backupDir + "/bundle" // holds its name
	backupDB     = backupDir + "/db"
	savedDB      = backupDB + "/state.db"
)

// BackUpK3s implements [actions.Updater]. A member's etcd is not kept: its peers
// have moved on by the time it could be put back.
func (s *Steps) BackUpK3s(ctx context.Context) error {
	s.Tolerate("a report of the update", s.Report(ctx, pillar.K3s, pillar.InProgress, ""))
	version, _ := s.installedVersion(ctx) // it only saves unpacking again later
	if err := errors.Join(s.noteBundle(version), files.Remove(s.FS, backupDir)); err != nil {
		return err
	}
	if err := files.Write(s.FS, backupBundle, []byte(s.currentBundle()), 0o644); err != nil {
		return err
	}
	if err := files.IgnoreMissing(s.FS.Link(actions.K3sBinary, backupBinary)); err != nil {
		return err
	}
	if sqlite, err := files.Exists(s.FS, device.SQLiteFile); err != nil {
		return err
	} else if sqlite && !s.Memory().Stage.Clustered() {
		return files.Copy(ctx, s.FS, device.DBDir, backupDB)
	}
	return s.Sync()
}

// SwitchK3s implements [actions.Updater]. The binary is replaced only once its
// bundle is whole, and an attempt that was cut short is undone first.
func (s *Steps) SwitchK3s(ctx context.Context) error {
	version := s.Memory().K3s.Trying
	if err := errors.Join(s.dropStaleBackup(), s.putBack()); err != nil {
		return err
	}
	if err := s.pruneBundles(); err != nil {
		return err
	}
	if err := s.unpack(ctx, stagedBinary(version)); err != nil {
		return err
	}
	if bundle := s.bundleOf(version); bundle != "" {
		if err := s.useBundle(bundle); err != nil {
			return err
		}
	}
	if err := s.place(stagedBinary(version)); err != nil {
		return err
	}
	return errors.Join(s.linkAliases(), s.noteBundle(version))
}

// putBack returns to the binary and bundle of the backup.
func (s *Steps) putBack() error {
	bundle, err := files.Read(s.FS, backupBundle, 4096)
	if err != nil {
		return files.IgnoreMissing(err)
	}
	if err := files.IgnoreMissing(s.place(backupBinary)); err != nil || len(bundle) == 0 {
		return err
	}
	return s.useBundle(path.Base(string(bundle)))
}

// FinishUpdate implements [actions.Updater]. If the report fails, staging repeats it.
func (s *Steps) FinishUpdate(ctx context.Context) error {
	s.Tolerate("a report of the update", s.Report(ctx, pillar.K3s, pillar.Completed, ""))
	return files.Remove(s.FS, stagedDir, backupDir)
}

// RollBackK3s implements [actions.Updater]. It first frees the room that the new
// release took, and then only renames.
func (s *Steps) RollBackK3s(context.Context) error {
	s.noteWhy(func(m *actions.Memory) *actions.Trial { return &m.K3s })
	halfUnpacked, _ := afero.Glob(s.FS, dataDir+"/*-tmp") // the pattern is well formed
	s.Tolerate("freeing room", files.Remove(s.FS, append(halfUnpacked, stagedDir)...))
	if err := s.putBack(); err != nil {
		return err
	}
	return errors.Join(s.putBackDatastore(), s.Sync())
}

// putBackDatastore moves the saved one in. There is a datastore at every moment,
// and never one beside the log of another.
func (s *Steps) putBackDatastore() error {
	if pending, err := files.Exists(s.FS, savedDB); err != nil {
		return err
	} else if pending {
		if err := errors.Join(files.Remove(s.FS, device.SQLiteFile+"-wal", device.SQLiteFile+"-shm"), s.Sync()); err != nil {
			return err
		}
		if err := files.Rename(s.FS, savedDB, device.SQLiteFile); err != nil {
			return err
		}
	}
	return files.IgnoreMissing(files.Rename(s.FS, savedDB+"-wal", device.SQLiteFile+"-wal"))
}

// dropStaleBackup forgets the saved datastore if the live one has been used
// since, as it has if EVE fell back to cluster-init.sh in between.
func (s *Steps) dropStaleBackup() error {
	live, liveErr := s.FS.Stat(device.SQLiteFile)
	saved, savedErr := s.FS.Stat(savedDB)
	if liveErr != nil || savedErr != nil || live.ModTime().Equal(saved.ModTime()) {
		return errors.Join(files.IgnoreMissing(liveErr), files.IgnoreMissing(savedErr))
	}
	return files.Remove(s.FS, savedDB+"-wal", backupDB) // the log first: alone, it would be put back
}

// RejectUpdate implements [actions.Updater].
func (s *Steps) RejectUpdate(ctx context.Context) error {
	s.Tolerate("a report of the update", s.Report(ctx, pillar.K3s, pillar.Failed, rejection(s.Memory().K3s)))
	return files.Remove(s.FS, stagedDir, backupDir)
}

// noteWhy stores what k3s last said with a rejected trial.
func (s *Steps) noteWhy(trial func(*actions.Memory) *actions.Trial) {
	why := s.diagnose()
	if m := s.Memory(); why != "" && trial(&m).Why == "" {
		s.Tolerate("the reason for going back", s.Amend(func(m actions.Memory) actions.Memory {
			trial(&m).Why = why
			return m
		}))
	}
}
