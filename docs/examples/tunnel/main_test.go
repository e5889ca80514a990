//go:build linux

package main

import (
	"fmt"
	"testing"

	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/runner/sim"
)

// Each simulated node gets the daemon's program, and the file that asks for a tunnel.
var daemon, configured = sim.Daemon(program), sim.Files{config: "peer 192.0.2.1\n"}

func hasTunnel(want bool) sim.Check {
	return func(n *sim.Node) error {
		if n.Serves(namespace) != want || n.Runs(daemon) != want {
			return fmt.Errorf("namespace: %v, daemon: %v", n.Serves(namespace), n.Runs(daemon))
		}
		return nil
	}
}

func TestSurvivesPowerCutsInFirstBoot(t *testing.T) {
	sim.Sweep(t, "first-boot", node.EVE().With(tunnel), daemon, configured, hasTunnel(true), sim.Effort{Stride: 60})
}

func TestReachesAnInstalledNode(t *testing.T) {
	sim.Play(t, "reboot", node.EVE().With(tunnel), daemon, configured, hasTunnel(true))
}

func TestGoesInBaseMode(t *testing.T) {
	sim.Play(t, "base-mode", node.EVE().With(tunnel), daemon, configured, hasTunnel(false))
}
