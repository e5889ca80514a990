package addons

import (
	"context"
	"errors"

	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
)

// Rewire gives a new member what it had as a standalone node. Each part has its
// marker only once it is done, so that its chore can finish what this cannot.
func (s *Steps) Rewire(ctx context.Context) error {
	if err := s.d.Unmark(device.MultusDone, device.DebugUserDone); err != nil {
		return err
	}
	// A member's first boot is over, also with add-ons missing. Without this marker
	// cluster-init.sh would take the cluster's data for the snapshot.
	if err := errors.Join(s.mark(device.Initialized), s.mark(device.ClusterMode), s.mark(device.Member)); err != nil {
		return err
	}
	return errors.Join(s.KeepNodeLabels(ctx), s.d.Unmark(device.Transition), s.InstallMultus(ctx), s.CreateDebugUser(ctx))
}
