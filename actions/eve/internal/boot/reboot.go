package boot

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
)

// Nodeagent reads these at the next boot, and reports them to the controller.
const (
	bootReasonFile   = "/persist/boot-reason"
	rebootReasonFile = "/persist/reboot-reason"
	bootReason       = "BootReasonKubeTransition"
)

const shutdownLimit = 10 * time.Minute

// ErrNoBootID keeps a node from rebooting.
var ErrNoBootID = errors.New("cannot read the boot ID, so a reboot could repeat for ever")

// Rebooted reports whether this is a later boot than the one that decided on a reboot.
func (s Steps) Rebooted() (bool, error) {
	id := s.BootID()
	if id == "" {
		return false, ErrNoBootID
	}
	return id != s.Memory().BootID, nil
}

// Reboot implements [actions.Rebooter].
func (s Steps) Reboot(ctx context.Context) error {
	if rebooted, err := s.Rebooted(); rebooted || err != nil {
		return err
	}
	memory := s.Memory()
	reason := "return from a cluster to a single node"
	if memory.Restoring != "" {
		reason = "restore of " + memory.Restoring
	} else if memory.Stage == actions.StageJoining {
		reason = fmt.Sprintf("retry %d of joining a cluster", memory.Reboots)
		if err := s.NoteTransition(memory.Reboots); err != nil {
			return err
		}
	}
	return s.RebootFor(ctx, reason)
}

// RebootFor records a reason where EVE looks for it, and reboots. It returns
// only with an error.
func (s Steps) RebootFor(ctx context.Context, reason string) error {
	if s.Text(bootReasonFile) == "" {
		if err := files.Write(s.FS, bootReasonFile, []byte(bootReason+"\n"), 0o644); err != nil {
			return err
		}
	}
	line := fmt.Sprintf(" [%s]: %s, %s\n", s.Clock.Now().Format(time.DateTime), bootReason, reason)
	if err := errors.Join(files.Append(s.FS, rebootReasonFile, line), s.Sync(), s.FS.SyncAll(device.LogDir)); err != nil {
		return err
	}
	if err := s.run(ctx, "reboot"); err != nil {
		return err
	}
	actions.Waiting(ctx, "the node to go down")
	if err := actions.Sleep(ctx, s.Clock, shutdownLimit); err != nil {
		return err
	}
	return fmt.Errorf("the node is still up %v after asking for a reboot", shutdownLimit)
}
