package node

import (
	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

// AddOn is an [actions.AddOn] to give to [Profile.With] of [EVE]. The node then
// applies it at first boot and awaits it with the others, adds it if it is installed
// already, once it has entered a cluster and when its revision is raised, applies it anew
// whenever it is missing, and removes it for base mode. [lifecycle.Include] names its states.
//
// Its fields are described at [actions.AddOn].
type AddOn actions.AddOn

// Extension implements [Extender].
func (a AddOn) Extension() Extension[actions.EVE] {
	addOn := actions.AddOn(a)
	e := Extension[actions.EVE]{
		Extend:  func(b *fsm.Builder[actions.EVE]) { lifecycle.Include(b, addOn) },
		Replace: func(steps *actions.EVE) { steps.IncludeAddOn(addOn) },
		Inputs:  a.Inputs,
	}
	if a.Daemon != nil {
		e.Programs = func(host actions.Host) []actions.Program { return []actions.Program{eve.AddOnDaemon(host, addOn)} }
	}
	if len(a.Files) > 0 {
		e.Examine = func(host actions.Host) []actions.Finding { return eve.ExamineAddOn(host, addOn) }
	}
	return e
}

// wantedOn returns the names of the add-ons that a host is to have.
func wantedOn(host actions.Host, addOns []actions.AddOn) (names []string) {
	for _, a := range addOns {
		if a.Wanted == nil || a.Wanted(host) {
			names = append(names, a.Name)
		}
	}
	return names
}
