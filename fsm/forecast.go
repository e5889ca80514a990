package fsm

import (
	"errors"
	"fmt"
	"maps"
)

// World is what a forecast is made in. [Facts] is the simplest one.
type World interface {
	// Observe returns the facts as they would be now.
	Observe() Facts
	// Succeed makes the world what the state's action would leave.
	Succeed(Spec)
	// Take tells of a step into a state.
	Take(Step, Spec)
}

// Observe implements [World].
func (f Facts) Observe() Facts { return f }

// Succeed implements [World]. Only what the state [Spec.Expects] comes about.
func (Facts) Succeed(Spec) {}

// Take implements [World].
func (Facts) Take(Step, Spec) {}

// Visit is one state of a forecast.
type Visit struct {
	Spec
	// Facts are those on arrival.
	Facts Facts
	// Works says that the state's action would run.
	Works bool
}

// Forecast returns the states that the machine would pass if every action
// succeeded, from the given one to the one that it comes to rest in. It runs no
// action. What a state [Spec.Expects] holds from then on, whatever the world says.
func (t *Table) Forecast(at Position, world World) ([]Visit, error) {
	brought := Facts{}
	observe := func() Facts {
		facts := maps.Clone(world.Observe())
		maps.Copy(facts, brought)
		return facts
	}
	var path []Visit
	for range 4 * len(t.states) { // enough to pass the longest flow several times
		spec, _ := t.Spec(at.State)
		visit := Visit{Spec: spec, Facts: observe()}
		step, err := t.Fire(at, Changed, visit.Facts)
		if visit.Works = errors.Is(err, ErrNoRule) && spec.Action != ""; visit.Works {
			world.Succeed(spec)
			if expected, _ := spec.Expects.witness(); !spec.Expects.Holds(observe()) {
				maps.Copy(brought, expected)
			}
			step, err = t.Fire(at, Done, observe())
		}
		path = append(path, visit)
		if errors.Is(err, ErrNoRule) || err == nil && step.To == step.From {
			return path, nil
		} else if err != nil {
			return path, err
		}
		next, _ := t.Spec(step.To)
		world.Take(step, next)
		at = at.Enter(next)
	}
	return path, fmt.Errorf("%s does not come to rest from %s", t.name, at.State)
}
