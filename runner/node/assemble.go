package node

import (
	"errors"
	"slices"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/redact"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
)

// assemble puts a profile's parts together with a store, a journal and a supervisor.
func (p Profile[E, M]) assemble(machine *fsm.Machine[E], host actions.Host, opts Options) (*Node, error) {
	n := newNode(host, p.StoreDir, machine.Table, opts)
	opts.Log = n.log
	var parts Parts[E, M]
	store := runner.NewStore(host.FS, p.StoreDir, func(m M, step fsm.Step) M {
		if parts.Remember == nil {
			return m
		}
		return parts.Remember(m, step)
	})
	parts, err := p.open(Env[M]{Host: host, Options: opts, Machine: machine.Table, Store: liveStore[M]{store, n}, Node: n})
	if err != nil {
		return nil, err
	}
	n.inputs, n.breakpoint, n.describe, n.forgive = parts.Inputs, parts.Breakpoint, parts.Describe, parts.Forgive
	if parts.Redact != nil {
		n.redact = func(text string) string { return redact.Keys(parts.Redact(parts.Steps, text)) }
	}
	n.services = newSupervisor(n, parts.Programs)
	config := runner.Config[E]{
		Machine: machine, Env: parts.Steps, Observe: func(E) fsm.Facts { return parts.facts() },
		Clock: host.Clock, Changes: host.Changes, FS: host.FS, Data: p.Data,
		Log: n.log, Services: n.services, Operator: operator{n}, Observer: n.record,
	}
	if slices.ContainsFunc(machine.States(), func(s fsm.Spec) bool { return s.Resumable }) {
		config.Keeper = store
	}
	if u := parts.Unconfigured; opts.BadConfig != nil {
		config.Skip, n.pausedUnconfigured = u.Skips, u.Pauses
		n.heldUnconfigured = func(state fsm.Spec) bool { return u.Holds != nil && u.Holds(parts.Steps, state) }
	}
	n.main = runner.New(config)
	return n, n.services.check(machine.Table)
}

// open returns the profile's parts with those of its extensions.
func (p Profile[E, M]) open(env Env[M]) (Parts[E, M], error) {
	parts, err := p.Open(env)
	if err != nil {
		return parts, err
	}
	for _, e := range p.extensions {
		if e.Replace != nil {
			e.Replace(&parts.Steps)
		}
		if e.Programs != nil {
			parts.Programs = slices.Concat(parts.Programs, e.Programs(env.Host))
		}
		parts.Inputs = slices.Concat(parts.Inputs, e.Inputs)
	}
	own := parts.Observe
	parts.Observe = func(steps E, facts fsm.Facts) {
		if own != nil {
			own(steps, facts)
		}
		p.observeExtensions(env.Host, facts)
	}
	return parts, nil
}

func (p Profile[E, M]) observeExtensions(host actions.Host, facts fsm.Facts) {
	for _, e := range p.extensions {
		if e.Observe != nil {
			e.Observe(host, facts)
		}
	}
}

func (p Parts[E, M]) facts() fsm.Facts {
	facts := fsm.Facts{}
	p.Observe(p.Steps, facts)
	return facts
}

// liveStore is the [Store] of a running node.
type liveStore[M any] struct {
	*runner.Store[M]
	node *Node
}

func (s liveStore[M]) Load() error {
	err := s.Store.Load()
	if n := s.node; errors.Is(err, runner.ErrUnusable) {
		n.log.Warn("adopting the node afresh", zap.Error(err))
		n.record(runner.Entry{Time: n.host.Clock.Now(), Machine: n.table.Name(), Note: "the record is set aside", Error: err.Error()})
		return nil
	}
	return err
}

func (s liveStore[M]) State() fsm.State { return s.Stored() }
func (s liveStore[M]) Memory() M        { return s.Record().Payload }
