package node

import (
	"cmp"
	"slices"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

// Plan is what a runner would do on a node if every action succeeded.
type Plan struct {
	// State is the stored one if the markers agree with it, else the one that
	// the node would be adopted into.
	State fsm.State `json:"state"`
	Facts fsm.Facts `json:"facts"`
	// Path lists the states to pass, and last the one to rest in. It is empty for
	// a node at rest.
	Path []PlannedState `json:"path"`
	// K3s is the wanted release. A plan runs no program, so it knows the installed
	// one only if a runner has noted it. An update is on the path once it is staged.
	K3s string `json:"k3s"`
	// WishWaitsFor completes "waiting for" while the cluster wish is unknown.
	WishWaitsFor string            `json:"wishWaitsFor,omitempty"`
	Problems     []actions.Problem `json:"problems"`
}

// PlannedState is one state on a [Plan]'s path.
type PlannedState struct {
	State       fsm.State   `json:"state"`
	In          []fsm.State `json:"in"`
	Doc         string      `json:"doc"`
	Destructive bool        `json:"destructive"`
}

// Plan says what a runner would do. It changes nothing and runs no program.
func (o *Offline) Plan() (Plan, error) {
	if o.flaw != nil {
		return Plan{}, o.flaw
	}
	p := Plan{Path: []PlannedState{}, Problems: slices.Clone(o.problems)}
	at, world, err := o.Forecast(&p)
	if err != nil {
		return Plan{}, err
	}
	visits, err := o.n.table.Forecast(at, world)
	if len(visits) == 0 {
		return Plan{}, err
	}
	// The steps of every start are no part of a plan, nor is a state that would be passed without work.
	visits = visits[max(0, slices.IndexFunc(visits, func(v fsm.Visit) bool { return v.Resumable })):]
	if p.State, p.Facts = visits[0].Name, visits[0].Facts; !visits[0].Works {
		visits = visits[1:]
	}
	for _, v := range visits {
		p.Path = append(p.Path, PlannedState{State: v.Name, In: append([]fsm.State{}, v.In...), Doc: v.Doc, Destructive: v.Destructive})
	}
	p.Problems = append([]actions.Problem{}, p.Problems...)
	return p, err
}

// forecaster returns the profile's [Tools.Forecast] or the default, with the facts of the extensions.
func (p Profile[E, M]) forecaster(env Env[M], own Tools) func(*Plan) (fsm.Position, fsm.World, error) {
	return func(plan *Plan) (fsm.Position, fsm.World, error) {
		if own.Forecast != nil {
			at, world, err := own.Forecast(plan)
			added := fsm.Facts{}
			p.observeExtensions(env.Host, added)
			return at, extendedWorld{world, added}, err
		}
		parts, err := p.open(env)
		if err != nil {
			return fsm.Position{}, nil, err
		}
		stored, _ := env.Machine.Spec(env.Store.State())
		return fsm.Position{State: cmp.Or(stored.Name, env.Machine.Initial()), Stored: stored.Name, Interrupted: env.Store.Interrupted()}, parts.facts(), nil
	}
}

type extendedWorld struct {
	fsm.World
	added fsm.Facts
}

func (w extendedWorld) Observe() fsm.Facts {
	facts := fsm.Facts{}
	facts.Add(w.World.Observe())
	facts.Add(w.added)
	return facts
}
