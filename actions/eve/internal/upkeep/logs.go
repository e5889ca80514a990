// Package upkeep holds the chores and small daemons that need no Kubernetes.
package upkeep

import (
	"context"
	"errors"
	"path"
	"slices"

	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/logfile"
)

const archivesKept = 10

// Steps implements part of [actions.NodeChores].
type Steps struct{ *device.Device }

// RotateLogs implements [actions.NodeChores].
func (s Steps) RotateLogs(ctx context.Context) error {
	var errs []error
	for _, name := range []string{"k3s.log", "multus.log", "k3s-install.log", "eve-bridge.log", "containerd-user.log", "stale-mount-cleanup.log"} {
		errs = append(errs, logfile.Rotate(ctx, s.FS, path.Join(device.LogDir, name)))
	}
	return errors.Join(append(errs, s.prune("k3s-????-??-??T*.log.gz"), s.prune("k3s.log.restart.*.gz"))...)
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
