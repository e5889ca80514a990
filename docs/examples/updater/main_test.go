//go:build linux

package main

import (
	"errors"
	"fmt"
	"testing"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/runnertest"
)

// offer is a device that runs "good 1", is offered an image, and must end up running want.
func offer(image, want string) runnertest.Scenario {
	return runnertest.Scenario{
		Setup: func(disk actions.FS) error {
			return errors.Join(
				files.Write(disk, slot(0), []byte("good 1"), 0o644),
				files.Link(disk, slot(0), active),
				files.Write(disk, incoming, []byte(image), 0o644))
		},
		Check: func(disk actions.FS, _ fsm.State) error {
			if running, err := files.Read(disk, active, limit); string(running) != want {
				return errors.Join(fmt.Errorf("the device runs %q", running), err)
			}
			return nil
		},
	}
}

func TestGoodFirmwareIsKept(t *testing.T) { runnertest.Sweep(t, updater(), offer("good 2", "good 2")) }

func TestBadFirmwareIsRolledBack(t *testing.T) {
	runnertest.Sweep(t, updater(), offer("bad 2", "good 1"))
}
