package eve

import (
	"context"
	"errors"

	"github.com/nodefsm/nodefsm/actions/eve/internal/boot"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/k3s"
)

// adopter implements [actions.Adopter].
type adopter struct {
	*device.Device
	k3s *k3s.Steps
}

func (a adopter) LoadRecord(context.Context) error {
	if _, err := readDisk(a.Device); err != nil {
		return err
	}
	a.Tolerate("a note of the initial k3s version", (boot.Steps{Device: a.Device}).NoteInitialVersion())
	a.Tolerate("mending", a.k3s.Mend())
	return a.Load()
}

// TakeOver mends the markers that another program has left at odds with k3s's data.
func (a adopter) TakeOver(context.Context) error {
	switch disk, err := readDisk(a.Device); {
	case err != nil, disk.Leaving:
		return err
	case disk.Etcd && (!disk.Initialized || !disk.Cluster):
		if err := a.Mark(device.Initialized, device.ClusterMode); err != nil {
			return err
		}
	case disk.Initialized && !disk.Cluster && disk.Base:
		if err := a.Unmark(device.BaseMode, device.LaterBaseMode); err != nil { // a restore over the live tree has left it
			return err
		}
	case !disk.Initialized:
		stale := a.Unmark(device.ClusterMode, device.Transition, device.BaseMode, device.LaterBaseMode)
		if err := errors.Join(stale, files.Remove(a.FS, string(device.JoinedID), device.JoinFile)); err != nil {
			return err
		}
	}
	a.k3s.AdoptOverride()
	return nil
}
