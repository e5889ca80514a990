// Package daemon implements [actions.Service] for a declared [actions.Program].
package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nodefsm/nodefsm/actions"
)

const (
	// After a first failure a daemon restarts at once, then after these pauses.
	pauseFirst, pauseMax = 5 * time.Second, 10 * time.Minute
	// stableAfter is how long a daemon must be healthy for its failures to be forgiven.
	stableAfter = time.Minute
	// A healthy daemon is probed this often, and may miss so many probes in a row.
	probeEvery, probesMissed = 15 * time.Second, 3
	// clockJump is the step of the wall clock that can make certificates valid.
	clockJump    = 5 * time.Minute
	defaultGrace = 5 * time.Second
)

// Daemon starts, watches and stops one program. Its [actions.Service] methods
// are called one at a time, the others at any time.
type Daemon struct {
	host    actions.Host
	program actions.Program
	process actions.Daemon

	mu        sync.Mutex
	status    Status
	launch    launch
	healthyAt time.Duration // uptime; zero if the last start has not been healthy
	overruns  int           // how many starts in a row were at work past their limit
}

// launch describes the last start by this runner.
type launch struct {
	made    bool
	config  string
	epoch   time.Time // the wall time at uptime zero
	failure error     // why the program could not be run
}

// Status is a daemon's recent history.
type Status struct {
	// Restarts counts the failures since the runner started, and Failures those
	// since the daemon was last stable.
	Restarts, Failures int
	// Cause says why the daemon last failed, or why it hangs, until it is healthy.
	Cause error
	// Missed is the error of the last probe, while the daemon still counts as healthy.
	Missed error
	// RetryAt is the uptime at which a back-off ends.
	RetryAt time.Duration
	// ProgressedAt is the uptime at which a slow start was last seen at work. Those of a
	// daemon that keeps failing do not count.
	ProgressedAt time.Duration
}

// New returns the daemon, which an earlier runner may have started.
func New(host actions.Host, p actions.Program) *Daemon {
	return &Daemon{host: host, program: p, process: host.Launcher.Daemon(p.Name)}
}

// Process returns what there is of the last start.
func (d *Daemon) Process() actions.Process { return d.process.Process() }

// Status returns the daemon's recent history.
func (d *Daemon) Status() Status {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.status
}

// Forgive forgets the failures so far, which ends a back-off.
func (d *Daemon) Forgive() {
	d.locked(func() { d.status.Failures, d.status.RetryAt = 0, 0 })
	d.host.Changes.Notify()
}

// Outdated reports whether the configuration or the wall clock has changed
// since the last start.
func (d *Daemon) Outdated() bool {
	d.mu.Lock()
	last := d.launch
	d.mu.Unlock()
	return last.made && (last.config != ask(d.program.Config) || d.epoch().Sub(last.epoch).Abs() > clockJump)
}

// Launch implements [actions.Service].
func (d *Daemon) Launch(ctx context.Context) error {
	if d.Process().Remains {
		return nil
	}
	config := ask(d.program.Config)
	command, err := d.program.Prepare(ctx)
	if err = cmp.Or(err, context.Cause(ctx)); err != nil {
		return err
	}
	d.locked(func() { d.launch, d.healthyAt = launch{made: true, config: config, epoch: d.epoch()}, 0 })
	if err := d.process.Start(command); err != nil {
		// The next state finds no process, so this counts as any other failed start.
		d.locked(func() { d.launch.failure = err })
	}
	return nil
}

// AwaitHealth implements [actions.Service]. It asks often at first, so that a
// quick start is seen at once and a hung one costs little. One that is at work makes progress.
func (d *Daemon) AwaitHealth(ctx context.Context) error {
	began := d.host.Clock.Uptime()
	for work := d.newEffort(); d.program.Health != nil; {
		err := d.program.Health(ctx)
		if err == nil {
			break
		}
		waited := d.host.Clock.Uptime() - began
		work.follow(ctx, waited)
		if waited > stableAfter/2 && ctx.Err() == nil {
			cause := cmp.Or(ask(d.program.Diagnose), err)
			d.locked(func() { d.status.Cause = cause })
		}
		pause := max(20*time.Millisecond, min(waited/10, 100*time.Millisecond), min(waited/100, 5*time.Second))
		if err := actions.Sleep(ctx, d.host.Clock, pause); err != nil {
			return err
		}
	}
	d.locked(func() { d.status.Cause, d.healthyAt, d.overruns = nil, max(d.host.Clock.Uptime(), 1), 0 })
	return nil
}

// WatchHealth implements [actions.Service].
func (d *Daemon) WatchHealth(ctx context.Context) error {
	if d.program.Health == nil || d.program.HealthOnce {
		return actions.Sleep(ctx, d.host.Clock, actions.Forever)
	}
	defer d.locked(func() { d.status.Missed = nil })
	for missed := 0; ; {
		if err := actions.Sleep(ctx, d.host.Clock, probeEvery); err != nil {
			return err
		}
		err := d.program.Health(ctx)
		if ctx.Err() == nil && (err != nil || missed > 0) {
			d.locked(func() { d.status.Missed = err })
			d.host.Changes.Notify()
		}
		if err == nil {
			missed = 0
		} else if missed++; missed == probesMissed {
			return err
		}
	}
}

// Stop implements [actions.Service].
func (d *Daemon) Stop(ctx context.Context) error {
	d.locked(func() { d.status.Failures, d.status.RetryAt, d.launch.made = 0, 0, false })
	err := d.end(ctx)
	if err == nil && d.program.Stopped != nil {
		d.program.Stopped()
	}
	return err
}

// Recover implements [actions.Service]. A corrected input ends the pause.
func (d *Daemon) Recover(ctx context.Context) error {
	hint, hung := ask(d.program.Hint), d.Process().PID != 0
	if err := d.end(ctx); err != nil {
		return err
	}
	status := d.noteFailure(hung)
	if d.program.Crashed != nil {
		d.program.Crashed(status.Restarts)
	}
	for ctx.Err() == nil {
		wake := d.host.Changes.Next()
		if d.Outdated() || hint != ask(d.program.Hint) {
			d.Forgive()
		}
		left := d.Status().RetryAt - d.host.Clock.Uptime()
		if left <= 0 {
			break
		}
		d.host.Clock.Wait(ctx, min(left, probeEvery), wake) // nothing announces a jump of the clock
	}
	return context.Cause(ctx)
}

func (d *Daemon) noteFailure(hung bool) Status {
	cause, now := ask(d.program.Diagnose), d.host.Clock.Uptime()
	if exit := d.Process().Exit; hung {
		cause = cmp.Or(cause, errors.New("it did not become healthy"))
	} else if exit != "" {
		cause = cmp.Or(cause, errors.New(exit))
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	s := &d.status
	if d.healthyAt != 0 && now-d.healthyAt >= stableAfter {
		s.Failures = 0
	}
	s.RetryAt = now
	if s.Failures > 0 {
		s.RetryAt += min(pauseFirst<<min(s.Failures-1, 10), pauseMax)
	}
	s.Restarts, s.Failures, s.Cause = s.Restarts+1, s.Failures+1, cmp.Or(d.launch.failure, cause, s.Cause, errors.New("it exited"))
	return *s
}

// end sends one SIGTERM, since a second makes k3s exit at once, and then kills.
func (d *Daemon) end(ctx context.Context) error {
	grace := cmp.Or(d.program.Grace, defaultGrace)
	var err error
	for _, signal := range []func() error{d.process.Terminate, d.process.Kill} {
		if !d.Process().Remains {
			return nil
		}
		err = errors.Join(signal(), d.awaitGone(ctx, grace))
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	if d.Process().Remains {
		return fmt.Errorf("%s survives SIGKILL: %w", d.program.Name, err)
	}
	return nil
}

func (d *Daemon) awaitGone(ctx context.Context, limit time.Duration) error {
	ctx, cancel := actions.WithTimeout(ctx, d.host.Clock, limit)
	defer cancel()
	return actions.Await(ctx, d.host.Clock, d.host.Changes, time.Second, func() string {
		if d.Process().Remains {
			return "its processes to end"
		}
		return ""
	})
}

func (d *Daemon) epoch() time.Time { return d.host.Clock.Now().Add(-d.host.Clock.Uptime()) }

func (d *Daemon) locked(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
}

func ask[T any](question func() T) (none T) {
	if question == nil {
		return none
	}
	return question()
}
