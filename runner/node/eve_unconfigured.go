package node

import (
	"slices"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/k3sflow"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

func eveUnconfigured() Unconfigured[actions.EVE] {
	return Unconfigured[actions.EVE]{
		Holds: func(_ actions.EVE, state fsm.Spec) bool { return holdsEVE(state) }, Pauses: pausesEVE, Skips: skipsEVE,
	}
}

// holdsEVE reports whether a state's action waits for the configuration. An EVE node
// goes as far as the first state in which k3s runs, so what a power cut has left
// half done is finished, and it installs no k3s.
func holdsEVE(state fsm.Spec) bool {
	return state.Is(k3sflow.K3sInstall) ||
		slices.ContainsFunc(state.Needs, func(n fsm.Need) bool { return n.Service == lifecycle.K3s && n.Demand != fsm.Stopped })
}

// pausesEVE reports whether the state's rules wait too. Those of a trial do not,
// since they are the way back to a k3s that works.
func pausesEVE(state fsm.Spec) bool {
	return holdsEVE(state) && !state.Is(k3sflow.K3sUpdate) && !state.Is(k3sflow.OverrideTrial)
}

func skipsEVE(chore fsm.ChoreSpec) bool {
	_, runs := fsm.Nearest[k3sflow.NeedsNoSettings](chore.Traits)
	return !runs
}
