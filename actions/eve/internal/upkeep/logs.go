// Package upkeep holds the chores and small daemons that need no Kubernetes.
package upkeep

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"

	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
)

const logLimit, logCopies, archivesKept = 5 << 20, 3, 10

// Steps implements part of [actions.NodeChores].
type Steps struct{ *device.Device }

// RotateLogs implements [actions.NodeChores].
func (s Steps) RotateLogs(ctx context.Context) error {
	var errs []error
	for _, name := range []string{"k3s.log", "multus.log", "k3s-install.log", "eve-bridge.log", "containerd-user.log", "stale-mount-cleanup.log"} {
		errs = append(errs, s.rotate(ctx, path.Join(device.LogDir, name)))
	}
	return errors.Join(append(errs, s.prune("k3s-????-??-??T*.log.gz"), s.prune("k3s.log.restart.*.gz"))...)
}

// rotate empties a log in place, because its writer keeps it open. No signal is
// sent: SIGHUP would kill k3s. If there is no room for the copy, the log is
// emptied all the same.
func (s Steps) rotate(ctx context.Context, name string) error {
	if info, err := s.FS.Stat(name); err != nil || info.Size() <= logLimit {
		return files.IgnoreMissing(err)
	}
	for n := logCopies - 1; n > 0; n-- {
		if err := s.FS.Rename(fmt.Sprint(name, ".", n), fmt.Sprint(name, ".", n+1)); files.IgnoreMissing(err) != nil {
			return err
		}
	}
	copied := files.Copy(ctx, s.FS, name, name+".1")
	if ctx.Err() != nil {
		return copied
	}
	f, err := s.FS.OpenFile(name, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	return errors.Join(copied, f.Close())
}

// prune keeps the newest of the files whose names hold their time.
func (s Steps) prune(pattern string) error {
	names, err := files.List(s.FS, device.LogDir)
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool {
		matches, _ := path.Match(pattern, path.Base(name)) // the patterns are well formed
		return !matches
	})
	return files.Remove(s.FS, names[:max(0, len(names)-archivesKept)]...)
}
