package cluster

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/aside"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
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
	if err := s.noteFormerCluster(); err != nil {
		return err
	}
	return s.Mark(device.Leaving)
}

// ConfirmLeave implements [actions.LeaveConfirmer].
func (s Steps) ConfirmLeave(ctx context.Context) error {
	return s.Await(ctx, time.Minute, func() string {
		_, err := s.Wish()
		return cmp.Or(input.Missing("a usable cluster wish", err), "the withdrawal of the cluster to settle")
	})
}

// CancelLeave implements [actions.LeaveConfirmer].
func (s Steps) CancelLeave(context.Context) error {
	return errors.Join(s.Unmark(device.Leaving), files.Sync(s.FS, device.VarLib))
}

// WipeReplicas implements [actions.Leaver]. The marker goes last, and with it
// the permission to take the replicas away.
func (s Steps) WipeReplicas(ctx context.Context) error {
	entry, err := s.LeaveEntry()
	if errors.Is(err, fs.ErrNotExist) {
		return files.Sync(s.FS, device.VarLib)
	} else if err != nil {
		return err
	}
	entry.Holds = actions.HoldsNoDatastore // unless the restore has begun the entry
	if err := s.Aside().Put(ctx, aside.Order{Aside: entry, Move: []string{device.Replicas}}); err != nil {
		return err
	}
	return s.Unmark(device.Leaving)
}
