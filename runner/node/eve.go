package node

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/states/lifecycle"
	"github.com/nodefsm/nodefsm/states/service"
)

// EVEStoreDir holds an EVE node's record and journal. It is outside /var/lib,
// which is mounted late and gets wiped, and outside the vault, so it holds no secret.
const EVEStoreDir = "/persist/nodefsm"

// failingAfter is how many failed starts in a row show that a change does not work.
const failingAfter = 3

// eveNode ties the lifecycle to the steps of package eve, and is their [actions.Recall].
type eveNode struct {
	*Node
	store *runner.Store[actions.Memory]
	// last is the situation that the latest facts were made from.
	last atomic.Pointer[lifecycle.Situation]
}

// NewEVE returns an EVE node. It touches nothing, and refuses a host that is not one.
func NewEVE(host actions.Host, opts Options) (*Node, error) {
	if err := eve.Check(host.FS); err != nil {
		return nil, err
	}
	machine, err := opts.lifecycle()
	if err != nil {
		return nil, err
	}
	n := &eveNode{Node: newNode(host, EVEStoreDir, opts)}
	n.last.Store(&lifecycle.Situation{})
	n.store = runner.NewStore(host.FS, EVEStoreDir, func(m actions.Memory, step fsm.Step) actions.Memory {
		s := *n.last.Load()
		s.Memory = m // a chore may have amended it since
		return lifecycle.Remember(s, step)
	})
	device := eve.New(host, opts.settings(), n, n.log)
	if opts.Replace != nil {
		opts.Replace(&device.Steps)
	}
	n.services = newSupervisor(n.Node, device.Programs)
	n.profile = profile{
		table: machine.Table, inputs: device.Inputs(), breakpoint: device.Breakpoint, redact: device.Steps.Redact,
		describe: func(s *Status) { n.describeCluster(s); s.Node = device.Name() }, forgive: n.forgiveTrials, needsConfig: holdsEVE,
		main: runner.New(runner.Config[actions.EVE]{
			Machine: machine, Env: device.Steps, Observe: n.observe, Clock: host.Clock, Changes: host.Changes, FS: host.FS,
			Log: n.log, Keeper: n.store, Data: []string{"/var/lib", "/persist/vault", "/persist"}, Services: n.services, Operator: operator{n.Node}, Observer: n.record, Skip: opts.BadConfig.skipsEVE,
		}),
	}
	if err := n.services.check(machine.Table); err != nil {
		return nil, err
	}
	return n.Node, nil
}

// A machine never changes and takes milliseconds to check, so nodes share the stock ones.
//
//nolint:gochecknoglobals // constants that Go cannot declare as such
var stockLifecycle, stockService = sync.OnceValue(lifecycle.Machine), sync.OnceValue(service.Machine)

func (o Options) lifecycle() (*fsm.Machine[actions.EVE], error) {
	if o.Extend == nil && len(o.Deadlines) == 0 {
		return stockLifecycle(), nil
	}
	b := lifecycle.Declare()
	if o.Extend != nil {
		o.Extend(b)
	}
	machine, err := build(b, o.Deadlines)
	if err != nil {
		return nil, err
	}
	for _, state := range machine.States() {
		if state.Leaf && !state.Resumable && !state.Is(lifecycle.EveryStart) {
			return nil, fmt.Errorf("state %q would be forgotten in a power cut: make it resumable, or put it in a resumable parent", state.Name)
		}
	}
	return machine, nil
}

func (o Options) settings() actions.Settings {
	if o.BadConfig != nil {
		return unknownSettings()
	}
	if o.Settings == nil {
		return actions.DefaultSettings()
	}
	return *o.Settings
}

func (n *eveNode) observe(steps actions.EVE) fsm.Facts {
	record := n.store.Record()
	s := lifecycle.Situation{Observation: steps.Observe(), Memory: record.Payload, K3s: n.k3sHealth()}
	s.State, _ = n.table.Spec(n.main.State())
	s.Stored, _ = n.table.Spec(record.State)
	n.last.Store(&s)
	return lifecycle.Facts(s)
}

func (n *eveNode) k3sHealth() lifecycle.K3sHealth {
	switch k3s := n.services.find(lifecycle.K3s); {
	case k3s.healthy():
		return lifecycle.K3sHealthy
	case k3s.daemon.Status().Failures >= failingAfter:
		return lifecycle.K3sFailing
	case k3s.daemon.Process().PID != 0:
		return lifecycle.K3sStarting
	}
	return lifecycle.K3sStopped
}

func (n *eveNode) describeCluster(status *Status) {
	s := *n.last.Load()
	if s.Stored.Name == "" { // the record is loaded only once the vault is open
		record, _ := runner.ReadRecord[actions.Memory](n.host.FS, EVEStoreDir)
		s.Memory = record.Payload
	}
	status.Mode, status.WishWaitsFor = s.Mode(), s.Wish.Why
	status.Degraded = append(status.Degraded, s.Degraded...)
	status.Problems = append(status.Problems, s.Problems...)
}

func (n *eveNode) forgiveTrials() error {
	if n.main.State() != lifecycle.Running {
		return nil
	}
	if m := n.Memory(); m.K3s.Rejected == "" && m.Override.Rejected == "" {
		return nil
	}
	return n.Amend(func(m actions.Memory) actions.Memory {
		m.K3s, m.Override = actions.Trial{Trying: m.K3s.Trying}, actions.Trial{Trying: m.Override.Trying}
		return m
	})
}

// Load implements [actions.Recall].
func (n *eveNode) Load() error {
	err := n.store.Load()
	if errors.Is(err, runner.ErrUnusable) {
		n.log.Warn("adopting the node afresh", zap.Error(err))
		n.record(runner.Entry{Time: n.host.Clock.Now(), Machine: n.table.Name(), Note: "the record is set aside", Error: err.Error()})
		return nil
	}
	return err
}

// Memory implements [actions.Recall].
func (n *eveNode) Memory() actions.Memory { return n.store.Record().Payload }

// Amend implements [actions.Recall].
func (n *eveNode) Amend(change func(actions.Memory) actions.Memory) error {
	return n.store.Amend(change)
}
