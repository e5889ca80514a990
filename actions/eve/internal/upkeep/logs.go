// Package upkeep holds the chores and small daemons that need no Kubernetes.
package upkeep

import (
	"context"
	"errors"
	"path"

	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/internal/logfile"
)

// Steps implements part of [actions.NodeChores].
type Steps struct{ *device.Device }

// RotateLogs bounds all logs but k3s's.
func (s Steps) RotateLogs(ctx context.Context) error {
	var errs []error
	for _, name := range []string{"multus.log", "k3s-install.log", "eve-bridge.log", "containerd-user.log", "stale-mount-cleanup.log"} {
		errs = append(errs, logfile.Rotate(ctx, s.FS, path.Join(device.LogDir, name)))
	}
	return errors.Join(errs...)
}
