package upkeep

import (
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strconv"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
)

// An object's name cannot be taken for an option of virtctl.
var vmiName = regexp.MustCompile(`^[A-Za-z0-9][-A-Za-z0-9._]*$`)

// VNCRequest is what zedkube or edgeview asks for. Neither writes it atomically.
type VNCRequest struct {
	VMIName   string
	VNCPort   uint16
	CallerPID int
}

// ReadVNCRequest is as [input.ReadJSON].
func ReadVNCRequest(fsys actions.FS) (VNCRequest, error) {
	r, err := input.ReadJSON[VNCRequest](fsys, actions.VNCRequestFile)
	if err == nil && (!vmiName.MatchString(r.VMIName) || len(r.VMIName) > 253 || r.VNCPort == 0) {
		return VNCRequest{}, input.Unusable(actions.VNCRequestFile, "needs a valid VMIName and VNCPort")
	}
	return r, err
}

// VNC is the proxy that runs for as long as there is a request.
func (s Steps) VNC() actions.Program {
	return actions.Program{
		Name:  "vnc",
		Grace: time.Second,
		Enabled: func() bool {
			_, err := ReadVNCRequest(s.FS)
			return err == nil || s.Launcher.Daemon("vnc").Process().Remains && files.Present(s.FS, actions.VNCRequestFile)
		},
		Config: func() string { return s.Text(actions.VNCRequestFile) },
		Prepare: func(context.Context) (actions.Command, error) {
			r, err := ReadVNCRequest(s.FS)
			return actions.Command{
				Path: "virtctl", Log: "/tmp/virtctl-vnc.log",
				Args: []string{"vnc", r.VMIName, "-n", "eve-kube-app", "--port", strconv.Itoa(int(r.VNCPort)), "--proxy-only"},
			}, err
		},
		// The proxy serves one connection, so it is looked at and not connected to.
		Health: func(context.Context) error {
			r, _ := ReadVNCRequest(s.FS) // without a request it is being stopped
			if listening, err := s.Network.Listening(r.VNCPort); !listening {
				return errors.Join(fmt.Errorf("nothing listens on port %d", r.VNCPort), err)
			}
			return nil
		},
		HealthOnce: true,
	}
}

// WatchVNCCaller implements [actions.NodeChores].
func (s Steps) WatchVNCCaller(ctx context.Context) error {
	if err := files.MakeDir(s.FS, path.Dir(actions.VNCRequestFile)); err != nil {
		return err
	}
	for {
		r, _ := ReadVNCRequest(s.FS) // its next change wakes the chore again
		if r.CallerPID <= 0 {
			return nil
		}
		if !s.Launcher.Alive(r.CallerPID) {
			return files.Remove(s.FS, actions.VNCRequestFile)
		}
		if err := actions.Sleep(ctx, s.Clock, 5*time.Second); err != nil {
			return err
		}
	}
}

// StaleMounts is the clean-up daemon that later releases of EVE ship.
func (s Steps) StaleMounts() actions.Program {
	const program = "/usr/bin/stale-mount-cleanup"
	return actions.Program{
		Name:    "stale-mounts",
		Enabled: func() bool { return files.Present(s.FS, program) },
		Prepare: func(context.Context) (actions.Command, error) {
			return actions.Command{Path: program, Log: device.LogDir + "/stale-mount-cleanup.log"}, nil
		},
	}
}
