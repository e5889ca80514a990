package node

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

// AnyProfile is a [Profile], whatever its types. The commands and the simulator take one.
type AnyProfile interface {
	// Kind returns the profile, ready for use.
	Kind() *Kind
}

// Kind is a profile with its defaults filled in. Its machine is checked once, when
// it is first needed, and shared by all nodes that are made from it.
type Kind struct {
	About
	table   func() (*fsm.Table, error)
	newNode func(actions.Host, Options) (*Node, error)
	inspect func(actions.Host, Options) *Offline
}

// Kind implements [AnyProfile].
func (k *Kind) Kind() *Kind { return k }

// Table returns the main machine, or what is wrong with its declaration.
func (k *Kind) Table() (*fsm.Table, error) { return k.table() }

// New returns a node. It touches nothing, and refuses a host that is not of this kind.
func (k *Kind) New(host actions.Host, opts Options) (*Node, error) {
	if k.Recognize != nil {
		if err := k.Recognize(host.FS); err != nil {
			return nil, err
		}
	}
	if host.Changes == nil {
		host.Changes = new(actions.Signal)
	}
	return k.newNode(host, opts.filled(k.Settings()))
}

// Offline returns what can be done on a node without its runner. It touches nothing.
func (k *Kind) Offline(host actions.Host, opts Options) *Offline {
	return k.inspect(host, opts.filled(k.Settings()))
}

// New is [Kind.New], for a program that makes one node.
func (p Profile[E, M]) New(host actions.Host, opts Options) (*Node, error) {
	return p.Kind().New(host, opts)
}

// Kind implements [AnyProfile].
func (p Profile[E, M]) Kind() *Kind {
	p.StoreDir, p.LogFile = cmp.Or(p.StoreDir, "/var/lib/nodefsm"), cmp.Or(p.LogFile, "/var/log/noderunner.log")
	p.System.RunDir = cmp.Or(p.System.RunDir, actions.RunDir)
	stock := sync.OnceValues(func() (*fsm.Machine[E], error) { return p.build(nil) })
	machine := func(opts Options) (*fsm.Machine[E], error) {
		if len(opts.Deadlines) == 0 {
			return stock()
		}
		return p.build(opts.Deadlines)
	}
	table := func() (*fsm.Table, error) {
		m, err := stock()
		if err != nil {
			return nil, err
		}
		return m.Table, nil
	}
	return &Kind{
		About: p.About, table: table,
		newNode: func(host actions.Host, opts Options) (*Node, error) {
			m, err := machine(opts)
			if err != nil {
				return nil, err
			}
			return p.assemble(m, host, opts)
		},
		inspect: func(host actions.Host, opts Options) *Offline { return p.offline(table, host, opts) },
	}
}

// build checks the declaration, with its extensions and with other deadlines.
func (p Profile[E, M]) build(deadlines map[fsm.State]time.Duration) (*fsm.Machine[E], error) {
	if p.Name == "" || p.Declare == nil || p.Open == nil {
		return nil, errors.New("a profile needs Name, Declare and Open")
	}
	b := p.Declare()
	for _, e := range p.extensions {
		if e.Extend != nil {
			e.Extend(b)
		}
	}
	m, err := b.Build()
	if err == nil && len(deadlines) > 0 {
		m, err = withDeadlines(b, m.Table, deadlines)
	}
	if err != nil {
		return nil, err
	}
	if running, _ := m.Spec(Running); !running.Resting {
		return nil, fmt.Errorf("the machine of profile %s needs a resting state called %q", p.Name, Running)
	}
	if p.Check != nil {
		err = p.Check(m.Table)
	}
	return m, err
}

func withDeadlines[E any](b *fsm.Builder[E], declared *fsm.Table, deadlines map[fsm.State]time.Duration) (*fsm.Machine[E], error) {
	for state, d := range deadlines {
		if spec, _ := declared.Spec(state); spec.Deadline == 0 || d <= 0 {
			return nil, fmt.Errorf("cannot give %q the deadline %v: it must be a state that has one, and be given a positive one", state, d)
		}
		b.State(state).Deadline(d)
	}
	return b.Build()
}
