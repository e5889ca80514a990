//go:build linux

package main

import (
	"errors"
	"testing"

	"github.com/nodefsm/nodefsm/runner/sim"
)

func TestPlant(t *testing.T) {
	sim.Sweep(t, "first-boot", plant, sim.Files{offer: "bread"}, sim.Effort{
		Stride: 3,
		Only:   func(p sim.Point) bool { return p.State == "plant-namespace" || p.State == "take-recipe" },
	}, sim.Check(func(n *sim.Node) error {
		if !n.Serves(namespace) || n.Text(recipe) != "bread" {
			return errors.New("it lacks its namespace or its recipe")
		}
		return nil
	}))
}
