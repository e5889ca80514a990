//go:build linux && soak

package main

import (
	"testing"

	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/runner/sim"
)

func TestSurvivesEveryPowerCutInFirstBoot(t *testing.T) {
	sim.Sweep(t, "first-boot", node.EVE().With(tunnel), daemon, configured, hasTunnel(true))
}
