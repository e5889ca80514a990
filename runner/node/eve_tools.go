package node

import (
	"errors"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

// eveTools is what the commands do on an EVE node.
type eveTools struct {
	eve.Support
	env Env[actions.Memory]
}

func inspectEVE(env Env[actions.Memory]) Tools {
	t := eveTools{eve.NewSupport(env.Host, *env.Settings, env.Store), env}
	return Tools{
		Redact: t.Redact, Blind: t.CheckVault, Examine: t.Examine, Evidence: t.Evidence, Forecast: t.forecast,
		Describe: func(s *Status) { s.Mode = lifecycle.Situation{Memory: env.Store.Memory()}.Mode() },
		K3s:      func() (K3sControl, error) { return t, eve.Check(env.FS) },
		Aside: func() (AsideControl, error) {
			if err := eve.Check(env.FS); err != nil {
				return nil, err
			}
			return k3sAside{t.Shared(), t.refusal}, t.CheckVault()
		},
	}
}

// forecast takes the wish as settled and k3s as healthy, and on a copy the boot chain as passed.
func (t eveTools) forecast(p *Plan) (fsm.Position, fsm.World, error) {
	env := t.env
	s := lifecycle.Situation{Memory: env.Store.Memory()}
	if env.Copy {
		s.Observation = eve.ObserveCopy(env.Host, *env.Settings, env.Store)
	} else if err := eve.Check(env.FS); err != nil {
		return fsm.Position{}, nil, err
	} else {
		s.Observation = t.Observe()
	}
	if !s.Disk.Known {
		return fsm.Position{}, nil, errors.New("cannot plan: /var/lib is not mounted yet, or cannot be read")
	}
	s.Stored, _ = env.Machine.Spec(env.Store.State())
	s.Interrupted, _ = env.Machine.Spec(env.Store.Interrupted())
	s.Included = lifecycle.Included(env.Machine)
	s.WantedAddOns = wantedOn(env.Host, s.Included)
	p.K3s, p.WishWaitsFor, p.Problems = s.WantedK3s, s.Wish.Why, append(s.Problems, p.Problems...)
	at, world := lifecycle.Forecast(env.Machine, s)
	return at, world, nil
}

// refusal says why a runner in this state would not grant the wish.
func (t eveTools) refusal(state fsm.State, wish actions.RestoreWish) string {
	s := lifecycle.Situation{Observation: t.Observe(), Memory: t.env.Store.Memory(), State: fsm.Spec{Name: state}}
	s.Restore = wish
	return s.RestoreRefusal()
}
