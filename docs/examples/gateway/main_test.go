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
	"github.com/nodefsm/nodefsm/runner/sim"
)

func TestAnOfferComesIntoForce(t *testing.T) {
	sim.SweepBare(t, gateway, runnertest.Scenario{
		Setup: func(disk actions.FS) error { return files.Write(disk, offer, []byte("port 80"), 0o644) },
		Check: func(disk actions.FS, _ fsm.State) error {
			if text, err := files.Read(disk, config, 100); string(text) != "port 80" {
				return errors.Join(fmt.Errorf("the configuration is %q", text), err)
			}
			return nil
		},
	})
}
