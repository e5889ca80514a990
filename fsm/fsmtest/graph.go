package fsmtest

import (
	"fmt"
	"slices"

	"github.com/nodefsm/nodefsm/fsm"
)

// graph holds, for each state, those that can come next.
type graph map[fsm.State]map[fsm.State]bool

// checkPaths judges the graph that the cases make.
func (e *exhaustion) checkPaths() {
	specs, all, fresh := map[fsm.State]fsm.Spec{}, graph{}, graph{}
	for _, s := range e.leaves {
		specs[s.Name], all[s.Name], fresh[s.Name] = s, map[fsm.State]bool{}, map[fsm.State]bool{}
	}
	for _, c := range e.cases {
		if c.To == "" || !canHappen(specs[c.At.State], c.On) {
			continue
		}
		all[c.At.State][c.To] = true
		if c.At.Stored == "" { // a state is stored only once it has been reached
			fresh[c.At.State][c.To] = true
		}
	}

	reachable := fresh.from(e.table.Initial())
	for _, s := range e.leaves {
		if !slices.Contains(reachable, s.Name) {
			e.fail(fsm.Unreachable, s.Name, fmt.Sprintf("no case leads from %s to %s", e.table.Initial(), s.Name))
		}
		switch ahead := all.from(s.Name); {
		case slices.ContainsFunc(ahead, func(s fsm.State) bool { return specs[s].Resting }):
		case len(ahead) == 1:
			e.fail(fsm.DeadEnd, s.Name, fmt.Sprintf("no case leads out of %s", s.Name))
		default:
			e.fail(fsm.Restless, s.Name, fmt.Sprintf("no case leads from %s to a resting state", s.Name))
		}
	}
}

// from returns start and every state that can follow it.
func (g graph) from(start fsm.State) []fsm.State {
	found := []fsm.State{start}
	for i := 0; i < len(found); i++ {
		for next := range g[found[i]] {
			if !slices.Contains(found, next) {
				found = append(found, next)
			}
		}
	}
	return found
}
