package k3s

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/files"
)

// unpackedFactor is the size of a bundle over that of its binary, with some to spare.
const unpackedFactor = 4

// installed is what the binary last said of itself.
type installed struct {
	version  string
	inode    uint64
	modified time.Time
	failures int
}

// Staged returns the wanted version if it is ready to switch to.
func (s *Steps) Staged() string {
	wanted, err := s.WantedVersion()
	if err != nil || !files.Present(s.FS, stagedBinary(wanted)) {
		return ""
	}
	return wanted
}

// StageK3s implements [actions.Updater]. It fails for as long as the wanted
// release is one that was rolled back.
func (s *Steps) StageK3s(ctx context.Context) error {
	wanted, err := s.WantedVersion()
	if err != nil {
		return err
	}
	have, err := s.installedVersion(ctx)
	if err != nil {
		return err
	}
	if trial := s.Memory().K3s; trial.Rejected == wanted {
		failure := rejection(trial)
		return errors.Join(errors.New(failure), s.Report(ctx, pillar.K3s, pillar.Failed, failure))
	} else if trial.Rejected != "" {
		if err := s.Amend(func(m actions.Memory) actions.Memory { m.K3s.Rejected, m.K3s.Why = "", ""; return m }); err != nil {
			return err
		}
	}
	foreign, err := s.managedFromOutside(ctx, have != wanted)
	switch {
	case err != nil:
		return err
	case have == wanted || foreign && have != "":
		return s.endUpdate(ctx)
	}
	s.warnOfSkew(have, wanted)
	return s.stage(ctx, wanted)
}

func (s *Steps) stage(ctx context.Context, version string) error {
	if last, _ := pillar.ReadUpdateStatus(s.FS); last.Progress != pillar.DownloadFailed {
		s.Tolerate("a report of the update", s.Report(ctx, pillar.K3s, pillar.Downloading, ""))
	}
	err := errors.Join(files.Remove(s.FS, backupDir), s.pruneBundles(), s.checkRoom())
	if err == nil {
		err = s.download(ctx, version)
	}
	switch {
	case errors.Is(err, errWrongVersion): // downloading it again would not help
		return errors.Join(err, s.Amend(func(m actions.Memory) actions.Memory {
			m.K3s = actions.Trial{Rejected: version, Why: err.Error()}
			return m
		}))
	case err != nil && ctx.Err() == nil:
		return errors.Join(err, s.Report(ctx, pillar.K3s, pillar.DownloadFailed, err.Error()))
	}
	return err
}

// endUpdate tidies up when no other release is wanted.
func (s *Steps) endUpdate(ctx context.Context) error {
	if err := files.Remove(s.FS, stagedDir); err != nil {
		return err
	}
	if last, _ := pillar.ReadUpdateStatus(s.FS); last.Component != pillar.K3s {
		return nil
	}
	return s.Report(ctx, pillar.K3s, pillar.Completed, "")
}

// managedFromOutside reports whether the cluster upgrades k3s by itself, as one
// in base mode does. It asks the API only if that matters.
func (s *Steps) managedFromOutside(ctx context.Context, matters bool) (bool, error) {
	if !matters || s.InBaseMode() || !s.Memory().Stage.Clustered() {
		return s.InBaseMode(), nil
	}
	join, err := s.Join()
	if err != nil || join.Type != actions.UnspecifiedCluster {
		return join.Type != actions.ReplicatedCluster, err
	}
	registered, err := s.Registered(ctx)
	return registered || err != nil, err
}

// installedVersion returns "" if there is no binary, or one that keeps failing.
// It runs the binary only when that has changed.
func (s *Steps) installedVersion(ctx context.Context) (string, error) {
	file, err := s.FS.Inode(actions.K3sBinary)
	if err != nil {
		return "", files.IgnoreMissing(err)
	}
	s.mu.Lock()
	known := s.installed
	s.mu.Unlock()
	if known.version != "" && known.inode == file.Number && known.modified.Equal(file.ModTime) {
		return known.version, nil
	}

	version, err := s.versionOf(ctx, actions.K3sBinary)
	now := installed{version: version, inode: file.Number, modified: file.ModTime}
	if err != nil && ctx.Err() == nil {
		now.failures = known.failures + 1
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.installed = now; now.failures >= 3 {
		return "", nil
	}
	return version, err
}

// checkRoom fails before k3s is stopped for an update that could not fit.
func (s *Steps) checkRoom() error {
	size := func(name string) uint64 {
		if info, err := s.FS.Stat(name); err == nil {
			return uint64(info.Size())
		}
		return 0
	}
	need := (1+unpackedFactor)*size(actions.K3sBinary) + size(device.SQLiteFile) + size(device.SQLiteFile+"-wal")
	space, err := s.FS.Space(device.VarLib)
	if err == nil && space.Free < need {
		return &fs.PathError{Op: "update k3s in", Path: device.VarLib, Err: fmt.Errorf("no space left for it: needs about %d MiB", need>>20+1)}
	}
	return err
}

// warnOfSkew only warns: the controller's word stands, and there is a way back.
func (s *Steps) warnOfSkew(have, wanted string) {
	var from, to int
	_, unknown := fmt.Sscanf(have, "v1.%d.", &from)
	_, _ = fmt.Sscanf(wanted, "v1.%d.", &to) // its shape has been checked
	switch fields := []zap.Field{zap.String("from", have), zap.String("to", wanted)}; {
	case unknown != nil:
	case to > from+1:
		s.Log.Warn("the update skips a minor version, which Kubernetes does not support", fields...)
	case to < from:
		s.Log.Warn("the update lowers the minor version, which may be unable to read the datastore", fields...)
	}
}

func rejection(t actions.Trial) string {
	if t.Why == "" {
		return fmt.Sprintf("k3s %s was rolled back", t.Rejected)
	}
	return fmt.Sprintf("k3s %s was rolled back: %s", t.Rejected, t.Why)
}
