package k3s

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"

	"github.com/spf13/afero"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

// The parts of the backup.
const (
	backupBinary  = "k3s"
	backupBundle  = "bundle" // holds its name, and dates from the stop of k3s
	backupVersion = "version"
)

// BackUpK3s implements [actions.Updater].
func (s *Steps) BackUpK3s(ctx context.Context) error {
	s.tolerate("a report of the update", s.Controller.Report(ctx, Switching, ""))
	s.BackUpBefore(ctx, "an update of k3s")
	have, err := s.askInstalled(ctx)
	if err := errors.Join(err, s.noteBundle(have.version), files.Remove(s.FS, s.backup())); err != nil {
		return err
	}
	if err := files.Write(s.FS, s.backup(backupBundle), []byte(s.currentBundle()), 0o644); err != nil {
		return err
	}
	if have.version != "" { // a roll-back has a lost binary fetched again
		err = files.Write(s.FS, s.backup(backupVersion), []byte(have.version), 0o644)
	}
	if from, to := s.Layout.Binary, s.backup(backupBinary); err == nil && !have.lost {
		err = s.orCopy(ctx, s.FS.Link(from, to), from, to)
	}
	if err != nil {
		return err
	}
	return s.patiently(ctx, s.backup(), s.saveDatastore)
}

// backedUp returns the release that a roll-back returns to, or "" if there is none that runs.
func (s *Steps) backedUp(ctx context.Context) (actions.K3sVersion, error) {
	if noted, err := files.Read(s.FS, s.backup(backupVersion), 4096); !errors.Is(err, fs.ErrNotExist) {
		return actions.K3sVersion(noted), err
	}
	version, _ := s.AskVersion(ctx, s.backup(backupBinary))
	return version, context.Cause(ctx)
}

// Unproven returns the installed release if the way back to another is kept, as it is during a trial.
func (l Layout) Unproven(fsys actions.FS) actions.K3sVersion {
	old := actions.K3sVersion(text(fsys, path.Join(l.backupDir(), backupVersion)))
	if old == "" {
		return ""
	}
	if installed, _ := l.Noted(fsys); installed != old {
		return installed
	}
	return ""
}

// SwitchK3s implements [actions.Updater]. An attempt that was cut short is undone
// first. A stored move that Kubernetes does not support is not made.
func (s *Steps) SwitchK3s(ctx context.Context) error {
	old, err := s.backedUp(ctx)
	if err := errors.Join(err, s.dropStaleDatastore(), s.putBack(ctx)); err != nil {
		return err
	}
	if next := actions.K3sVersion(s.Memory().K3s.Trying); old.MayBecome(next) {
		return s.switchTo(ctx, next)
	}
	return nil
}

// switchTo replaces the binary by a staged one, once that one's bundle is whole.
func (s *Steps) switchTo(ctx context.Context, version actions.K3sVersion) error {
	if err := errors.Join(s.download(ctx, version), s.pruneBundles()); err != nil {
		return err
	}
	if err := s.unpack(ctx, s.stagedBinary(version)); err != nil {
		return err
	}
	if bundle := s.bundleOf(version); bundle != "" {
		if err := s.useBundle(bundle); err != nil {
			return err
		}
	}
	if err := s.place(ctx, s.stagedBinary(version)); err != nil {
		return err
	}
	_, err := s.askInstalled(ctx)
	return errors.Join(err, s.linkAliases(), s.noteBundle(version))
}

// putBack returns to the binary and bundle of the backup.
func (s *Steps) putBack(ctx context.Context) error {
	bundle, err := files.Read(s.FS, s.backup(backupBundle), 4096)
	if files.IgnoreMissing(err) != nil {
		return err
	}
	if err := files.IgnoreMissing(s.place(ctx, s.backup(backupBinary))); err != nil || len(bundle) == 0 {
		return err
	}
	bundles, err := files.List(s.FS, bundlesDir)
	if !slices.Contains(bundles, path.Join(bundlesDir, string(bundle))) {
		return err // with a damaged note, the programs that are linked must do
	}
	return s.useBundle(string(bundle))
}

// FinishUpdate implements [actions.Updater]. If the report fails, staging repeats it.
func (s *Steps) FinishUpdate(ctx context.Context) error {
	if have := s.installed(); have.unasked || string(have.version) == s.Memory().K3s.Trying {
		s.tolerate("a report of the update", s.Controller.Report(ctx, Completed, ""))
	}
	return files.Remove(s.FS, s.stagedDir(), s.backup())
}

// RollBackK3s implements [actions.Updater]. The datastore stays within a minor
// version, and on a member with peers, which have moved on by now.
func (s *Steps) RollBackK3s(ctx context.Context) error {
	s.noteWhy(func(m *actions.Memory) *actions.Trial { return &m.K3s })
	old, err := s.backedUp(ctx)
	if err != nil {
		return err
	}
	crossed := old != "" && old.Minor() != actions.K3sVersion(s.Memory().K3s.Trying).Minor()
	spare, _ := afero.Glob(s.FS, bundlesDir+"/*-tmp") // the pattern is well formed
	if !crossed || files.Present(s.FS, s.backup(savedDir)) {
		spare = append(spare, s.stagedDir()) // else it may be the only release that opens the datastore
	}
	s.tolerate("freeing room", files.Remove(s.FS, spare...))
	if crossed {
		if err := s.restoreDatastore(ctx); err != nil {
			return err
		}
	}
	if err := errors.Join(s.finishSQLite(), s.putBack(ctx)); err != nil {
		return err
	}
	have, err := s.askInstalled(ctx)
	s.tolerate("the version of the old release", err)
	if old != "" && (have.version != old || have.lost) && ctx.Err() == nil { // its copy is damaged, so leave it to the cure
		if err := errors.Join(files.Remove(s.FS, s.Layout.Binary), s.noteVersion(old)); err != nil {
			return err
		}
	}
	return s.sync()
}

// MatchDatastore implements [actions.Referee]. It does nothing unless k3s has said
// that it cannot open the datastore, or a roll-back across a minor version had no copy of that.
func (s *Steps) MatchDatastore(ctx context.Context) error {
	if fetched, err := s.saveFromBackup(ctx); err != nil || !fetched && !s.refusesDatastore() {
		return err
	}
	saved, err := files.Exists(s.FS, s.backup(savedDir))
	switch tried := actions.K3sVersion(s.Memory().K3s.Trying); {
	case saved:
		err = errors.Join(s.restoreDatastore(ctx), s.finishSQLite())
	case err != nil, !files.Present(s.FS, EtcdWAL):
		return err
	default:
		err = s.switchTo(ctx, tried)
	}
	if err != nil {
		return err
	}
	return s.Amend(func(m actions.Memory) actions.Memory { m.K3s.Excuse = ""; return m })
}

// RejectUpdate implements [actions.Updater].
func (s *Steps) RejectUpdate(ctx context.Context) error {
	if trial := s.Memory().K3s; string(s.installed().version) != trial.Rejected { // else staging reports
		s.tolerate("a report of the update", s.Controller.Report(ctx, Failed, rejection(trial)))
	}
	return files.Remove(s.FS, s.stagedDir(), s.backup())
}

// noteWhy stores what k3s last said with a rejected trial.
func (s *Steps) noteWhy(trial func(*actions.Memory) *actions.Trial) {
	why := s.last().cause.text // the last start may have been stopped before it spoke
	if err := s.diagnose(); err != nil {
		why = err.Error()
	}
	if m := s.Memory(); why != "" && trial(&m).Why == "" {
		s.tolerate("the reason for going back", s.Amend(func(m actions.Memory) actions.Memory {
			trial(&m).Why = why
			return m
		}))
	}
}
