package page

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/status"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/maintenance"
)

// A profile's diagram is always three boxes in a row, so it needs no Graphviz. An arrow
// to the right arches over them, and one to the left under them.
const (
	boxWidth, boxHeight = 170, 56
	boxPitch            = 195
	boxTop              = 58
)

// profile is a profile's diagram, with the nodes in each state and why they wait.
type profile struct {
	Name, Held string
	Nodes      int
	States     []state
	Arrows     []arrow
}

type state struct {
	Name        fsm.State
	X, Nodes    int
	Causes      tally
	Enter       []*maintconfig.Trigger
	Transitions []transition
}

// transition has the label that its arrow shows.
type transition struct {
	maintconfig.Transition
	Label string
}

type arrow struct {
	Path, Label string
	// X and Y are the middle of the label.
	X, Y int
}

// newProfile draws no arrows without a config.
func newProfile(name string, config *maintconfig.Config) *profile {
	defined := &maintconfig.Profile{}
	if config != nil && config.Profiles[name] != nil {
		defined = config.Profiles[name]
	}
	p, number := &profile{Name: name, Held: defined.Held}, 0
	for from, name := range maintenance.States() {
		s := state{Name: name, X: from * boxPitch, Causes: tally{}, Enter: defined.States[name].Enter}
		labels := make([][]string, len(maintenance.States()))
		for _, t := range defined.States[name].Transitions {
			number++
			label := fmt.Sprint("#", number)
			s.Transitions = append(s.Transitions, transition{t, label})
			to := slices.Index(maintenance.States(), t.Next)
			labels[to] = append(labels[to], label)
		}
		for to, shared := range labels {
			if to != from && len(shared) > 0 {
				p.Arrows = append(p.Arrows, newArrow(from, to, shared))
			}
		}
		p.States = append(p.States, s)
	}
	return p
}

func newArrow(from, to int, shared []string) arrow {
	if len(shared) > 3 {
		shared = []string{shared[0], "…", shared[len(shared)-1]}
	}
	// An arrow between neighbours is lower, and ends further in, than one that passes a box.
	inset, rise := 40, 30
	if from+to == 2 {
		inset, rise = 0, 64
	}
	y := boxTop
	if to < from {
		y, inset, rise = boxTop+boxHeight, -inset, -rise
	}
	start, end := from*boxPitch+boxWidth/2+inset, to*boxPitch+boxWidth/2-inset
	return arrow{
		Path:  fmt.Sprintf("M%d %d C%d %d %d %d %d %d", start, y, start, y-rise, end, y-rise, end, y),
		Label: strings.Join(shared, " "), X: (start + end) / 2, Y: y - rise*3/4,
	}
}

func (p *profile) add(node status.Profile) {
	s := &p.States[slices.Index(maintenance.States(), node.Current)]
	p.Nodes++
	s.Nodes++
	if s.Name != maintenance.Operational {
		s.Causes.add(profileCauses(node))
	}
}
