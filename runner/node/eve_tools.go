package node

import (
	"errors"
	"fmt"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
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
			return t, t.CheckVault()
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

// CheckRestore implements [AsideControl].
func (t eveTools) CheckRestore(state fsm.State, name string) (actions.Aside, error) {
	seen, err := t.ObserveRestore(name)
	if err != nil {
		return actions.Aside{}, err
	}
	s := lifecycle.Situation{Observation: seen, Memory: t.env.Store.Memory(), State: fsm.Spec{Name: state}}
	if refusal := s.RestoreRefusal(); refusal != "" {
		return actions.Aside{}, fmt.Errorf("will not restore %s: %s", name, refusal)
	}
	return seen.Restore.Entry, nil
}

// Restoring implements [AsideControl].
func (t eveTools) Restoring() string {
	record, _ := runner.ReadRecord[actions.Memory](t.env.FS, EVEStoreDir) // what cannot be read has not begun
	return record.Payload.Restoring
}
