package cluster

import (
	"context"
	"errors"
	"fmt"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
)

// RecordLeave implements [actions.Leaver]. The registration's source stays if it
// is already that of the next cluster. In doubt it goes: pillar writes it again
// after the reboot, whereas a stale one would register the next cluster wrongly.
func (s Steps) RecordLeave(context.Context) error {
	registration := []string{device.RegistrationCopy}
	if next, _ := s.Wish(); next.ID == "" {
		registration = append(registration, actions.RegistrationFile)
	}
	if err := files.Remove(s.FS, registration...); err != nil {
		return err
	}
	return s.Mark(device.Leaving)
}

// WipeReplicas implements [actions.Leaver]. The marker goes last, and with it
// the permission to wipe again.
func (s Steps) WipeReplicas(context.Context) error {
	if asked, err := files.Exists(s.FS, string(device.Leaving)); !asked {
		return errors.Join(err, files.Sync(s.FS, device.VarLib))
	}
	if err := files.Empty(s.FS, device.Volumes+"/replicas"); err != nil {
		return fmt.Errorf("wipe the replicas: %w", err)
	}
	return s.Unmark(device.Leaving)
}
