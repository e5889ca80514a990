package server

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/k3s"
)

const (
	// signature is the content of a stop flag that holds on any EVE. The script's are empty.
	signature = "set by noderunner"

	hookDir   = "/etc/k3s-supervisor/hooks.d"
	hookLimit = 5 * time.Minute
)

// operatorHold says what k3s waits for while an operator has stopped it, or is nil.
func (s *Steps) operatorHold() error {
	if flag := s.StopFlag(); flag != "" {
		return k3s.Stopped.Errorf("an operator to start k3s again (%s is set)", flag)
	}
	return nil
}

// StopFlag returns the one that holds k3s, or "". A later EVE neither reads nor
// deletes what an earlier one has left.
func (s *Steps) StopFlag() device.Marker {
	for _, flag := range []device.Marker{device.StopFlag, device.LaterStopFlag} {
		if s.Has(flag) && (s.Text(string(flag)) == signature || flag == s.ObeyedStopFlag()) {
			return flag
		}
	}
	return ""
}

// SetStopFlag sets the one that outlasts a reboot if this EVE's does, and if it can be written.
func (s *Steps) SetStopFlag() error {
	if s.Mounted() && s.ObeyedStopFlag() == device.StopFlag && s.Note(device.StopFlag, signature) == nil {
		return nil
	}
	return s.Note(device.LaterStopFlag, signature)
}

// noteStopped makes the next start a restart, unless it is the first of this boot.
func (s *Steps) noteStopped() {
	if files.Present(s.FS, startedFlag) {
		s.Tolerate("a note of the restart", files.Update(s.FS, string(device.RestartFlag), nil, 0o644))
	}
}

// Admit implements [k3s.Platform]. It runs the image's programs for a restart that was meant: not at boot,
// and not after a crash.
func (s *Steps) Admit(ctx context.Context) error {
	if !files.Present(s.FS, startedFlag) || !s.Has(device.RestartFlag) && !s.Has(device.StartFlag) {
		return nil
	}
	required, err := s.hooks(hookDir + "/required")
	for _, hook := range required {
		err = errors.Join(err, s.runHook(ctx, hook))
	}
	// As on EVE, half a conversion is worse than a start without them.
	if stage := s.Memory().Stage; err != nil && stage != actions.StageFounding && stage != actions.StageJoining {
		return err
	}
	s.Tolerate("a required hook", err)

	others, err := s.hooks(hookDir)
	s.Tolerate("the hooks", err)
	for _, hook := range others {
		s.Tolerate("a hook", s.runHook(ctx, hook))
	}
	return context.Cause(ctx)
}

// hooks lists the executable files in a directory, by name.
func (s *Steps) hooks(dir string) (programs []string, err error) {
	names, err := files.List(s.FS, dir)
	for _, name := range names {
		if info, err := s.FS.Stat(name); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			programs = append(programs, name)
		}
	}
	return programs, err
}

func (s *Steps) runHook(ctx context.Context, hook string) error {
	actions.Waiting(ctx, "the hook "+hook)
	defer actions.Waiting(ctx, "")
	if _, err := s.Run(ctx, hookLimit, actions.Command{Path: hook, Env: []string{"KUBECONFIG=" + actions.KubeconfigFile}}); err != nil {
		return fmt.Errorf("the hook %s failed: %w", hook, err)
	}
	return nil
}
