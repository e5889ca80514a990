package draw

import (
	"slices"

	"github.com/nodefsm/nodefsm/fsm"
)

const (
	ink       = "#1f2328"
	grey      = "#6e7781"
	blue      = "#0b5cad"
	red       = "#b42318"
	green     = "#1a7f37"
	highlight = "#d97706"
)

// look is the colouring of one kind of state. The plain kind has no name.
type look struct{ name, fill, stroke string }

func plainLook() look       { return look{"", "#ffffff", ink} }
func restingLook() look     { return look{"resting", "#d3f5dc", green} }
func destructiveLook() look { return look{"destructive", "#ffdcd7", red} }
func visitedLook() look     { return look{"visited", "#ffe9a8", highlight} }
func outsideLook() look     { return look{"elsewhere", "#eaeef2", grey} }

func (n *node) look() look {
	switch {
	case n.visited:
		return visitedLook()
	case n.outside || !n.Leaf && n.listed == nil:
		return outsideLook()
	case n.Destructive:
		return destructiveLook()
	case n.Resting:
		return restingLook()
	}
	return plainLook()
}

func (e *edge) on(trigger fsm.Trigger) bool {
	return slices.ContainsFunc(e.rules, func(r fsm.Rule) bool { return r.On == trigger })
}

// colour tells the happy path from a change of facts and from trouble.
func (e *edge) colour() string {
	switch {
	case e.on(fsm.Done):
		return ink
	case e.on(fsm.Changed):
		return blue
	}
	return red
}
