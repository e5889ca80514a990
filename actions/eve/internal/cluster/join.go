package cluster

import (
	"context"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
)

// AwaitPeer implements [actions.Joiner].
func (s Steps) AwaitPeer(ctx context.Context) error {
	return s.K3s.AwaitAdmission(ctx)
}

// DropIdentity implements [actions.Joiner]. The markers come first, so that
// a node which loses its record still knows that it has begun.
func (s Steps) DropIdentity(ctx context.Context) error {
	if err := s.KeepStandaloneData(ctx, actions.AsideJoin, "the standalone node's objects and volumes from before joining a cluster"); err != nil {
		return err
	}
	if err := s.Mark(device.ClusterMode); err != nil {
		return err
	}
	if err := s.NoteTransition(s.Memory().Reboots); err != nil {
		return err
	}
	if err := s.Unmark(device.LabelsDone, device.DebugUserDone, device.MultusDone); err != nil {
		return err
	}
	if err := s.K3s.DropIdentity(); err != nil {
		return err
	}
	return files.Remove(s.FS, device.KubeconfigCopy, actions.DebugKubeconfigFile, device.DebugKubeconfigCopy)
}

// AwaitJoin implements [actions.Joiner].
func (s Steps) AwaitJoin(ctx context.Context) error { return s.K3s.AwaitJoin(ctx) }
