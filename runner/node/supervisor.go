package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/daemon"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/states/service"
)

// supervisor runs a service machine for each program, and implements
// [runner.Services]. A demand stands until a state makes another.
type supervisor struct {
	host     actions.Host
	services []*supervised
}

type supervised struct {
	program actions.Program
	daemon  *daemon.Daemon
	runner  *runner.Runner[actions.Service]
	demand  atomic.Pointer[service.Demand]
}

// A machine never changes and takes a millisecond to check, so all services share theirs.
//
//nolint:gochecknoglobals // a constant that Go cannot declare as such
var stockService = sync.OnceValue(service.Machine)

func newSupervisor(n *Node, programs []actions.Program) *supervisor {
	sup, machine := &supervisor{host: n.host}, stockService()
	for _, program := range programs {
		s := &supervised{program: program, daemon: daemon.New(n.host, program)}
		s.demand.Store(new(service.DemandNone))
		s.runner = runner.New(runner.Config[actions.Service]{
			Machine: machine, Env: s.daemon, Observe: s.observe, Name: program.Name,
			Clock: n.host.Clock, Changes: n.host.Changes, Log: n.log,
			Observer: func(e runner.Entry) {
				if e.From == service.BackOff {
					e.Error = cmp.Or(e.Error, words(s.daemon.Status().Cause))
				}
				n.record(e)
			},
		})
		sup.services = append(sup.services, s)
	}
	return sup
}

// start returns channels that are closed when the machines have ended.
func (sup *supervisor) start(ctx context.Context) []chan struct{} {
	var stopped []chan struct{}
	for _, s := range sup.services {
		done := make(chan struct{})
		stopped = append(stopped, done)
		sup.host.Clock.Go(func() {
			defer close(done)
			s.runner.Run(ctx)
		})
	}
	return stopped
}

func (s *supervised) observe(actions.Service) fsm.Facts {
	demand := *s.demand.Load()
	switch {
	case demand == service.DemandStop:
	case s.hold() != nil:
		demand = service.DemandHold
	case s.program.Enabled != nil && !s.program.Enabled():
		demand = service.DemandStop
	}
	// Without a demand, what is stopped would not be started again.
	stale := demand == service.DemandRun && s.program.Stale != nil && s.program.Stale()
	return service.Facts(demand, s.daemon.Process(), stale || s.runner.State() == service.Starting && s.daemon.Outdated())
}

func (s *supervised) hold() error {
	if s.program.Hold == nil {
		return nil
	}
	return s.program.Hold()
}

// find returns nil for a service that the profile lacks.
func (sup *supervisor) find(name fsm.Service) *supervised {
	for _, s := range sup.services {
		if s.program.Name == string(name) {
			return s
		}
	}
	return nil
}

// check refuses a machine that asks for a service which nothing runs.
func (sup *supervisor) check(table *fsm.Table) error {
	for _, s := range sup.services {
		if name := s.program.Name; sup.find(fsm.Service(name)) != s {
			return fmt.Errorf("two daemons are called %q", name)
		}
	}
	for _, state := range table.States() {
		for _, need := range state.Needs {
			if sup.find(need.Service) == nil {
				return fmt.Errorf("state %s asks for the unknown service %q", state.Name, need.Service)
			}
		}
	}
	return nil
}

// Demand implements [runner.Services].
func (sup *supervisor) Demand(need fsm.Need) {
	demand := service.DemandRun
	if need.Demand == fsm.Stopped {
		demand = service.DemandStop
	}
	if old := sup.find(need.Service).demand.Swap(&demand); *old != demand {
		sup.host.Changes.Notify()
	}
}

// Unmet implements [runner.Services].
func (sup *supervisor) Unmet(need fsm.Need) error {
	s := sup.find(need.Service)
	switch {
	case need.Demand == fsm.Stopped && s.stopped(), need.Demand != fsm.Stopped && s.healthy():
		return nil
	case need.Demand == fsm.Stopped:
		return errors.New(s.program.Name + " to stop")
	}
	return cmp.Or(s.trouble(), errors.New(s.program.Name+" to start"))
}

// ProgressedAt implements [runner.SlowServices].
func (sup *supervisor) ProgressedAt(name fsm.Service) time.Duration {
	return sup.find(name).daemon.Status().ProgressedAt
}

func (s *supervised) stopped() bool {
	state := s.runner.State()
	return (state == service.Stopped || state == service.Held) && !s.daemon.Process().Remains
}

func (s *supervised) healthy() bool {
	return s.runner.State() == service.Healthy && s.daemon.Process().PID != 0
}

// trouble completes "waiting for" if the service is not simply starting or well.
func (s *supervised) trouble() error {
	name, history := s.program.Name, s.daemon.Status()
	switch status := s.runner.Status(); {
	case status.State == service.Held:
		return s.hold()
	case status.State == service.Preparing && status.WaitingFor != "":
		return status.Remedy.Errorf("%s, which waits for %s", name, status.WaitingFor)
	case status.State == service.Starting && status.WaitingFor != "":
		return fmt.Errorf("%s, which is in %s", name, status.WaitingFor)
	case status.State == service.Preparing && status.LastError != "":
		return status.Remedy.Errorf("%s, which cannot be started: %s", name, status.LastError)
	case status.State == service.Healthy || history.Cause == nil:
		return nil
	case history.Failures > 1:
		return crashLoop.Errorf("%s, which is in a crash loop after %d failed starts: %w", name, history.Failures, history.Cause)
	}
	return fmt.Errorf("%s, which is not healthy: %w", name, history.Cause)
}

// fault is a sentence on a service that should answer and does not, or nil. One that an
// operator holds, or that is asked only as it starts, has none.
func (s *supervised) fault() error {
	if s.program.HealthOnce || s.runner.State() == service.Held || s.runner.State() == service.Stopped {
		return nil
	}
	if missed := s.daemon.Status().Missed; missed != nil {
		return fmt.Errorf("%s does not answer: %w", s.program.Name, missed)
	}
	if trouble := s.trouble(); trouble != nil {
		return fmt.Errorf("%s %w", "The node is without", trouble)
	}
	return nil
}

// holding says what an operator holds down one of the wanted services for, or is nil.
func (sup *supervisor) holding(needs []fsm.Need) error {
	for _, need := range needs {
		if what := sup.find(need.Service).hold(); what != nil && need.Demand != fsm.Stopped {
			return what
		}
	}
	return nil
}

func (sup *supervisor) retry() {
	for _, s := range sup.services {
		s.daemon.Forgive()
		s.runner.Retry()
	}
}
