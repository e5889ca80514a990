package addons

import (
	"context"

	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
)

// Rewire gives a new member what it had as a standalone node.
func (s *Steps) Rewire(ctx context.Context) error {
	if err := s.applyMultus(ctx); err != nil {
		return err
	}
	if err := s.makeDebugUser(ctx); err != nil {
		return err
	}
	if err := s.labelNode(ctx); err != nil {
		return err
	}
	if err := s.d.Mark(device.MultusDone, device.DebugUserDone, device.LabelsDone); err != nil {
		return err
	}
	return s.d.Unmark(device.Transition)
}
