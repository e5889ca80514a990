// Package runnertest proves that a [runner.Program] survives power cuts.
//
//	runnertest.Sweep(t, updater, runnertest.Scenario{
//		Setup: func(disk actions.FS) error { return files.Write(disk, "/incoming", image, 0o644) },
//		Check: func(disk actions.FS, rest fsm.State) error { ... },
//	})
//
// The program runs on a disk in memory and in virtual time, so a sweep takes
// moments, needs no root, and goes the same way each time. Its host has a file
// system, a clock, a watcher and an [actionstest.Launcher]. Give it any other edge
// in [Scenario.Host].
package runnertest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
)

const (
	// patience is how long a program has to come to rest, and quiet how long it must stay there.
	patience, quiet = 24 * time.Hour, 5 * time.Minute
	// shown is how many failed runs are reported in full.
	shown = 3
)

// Scenario is one thing that a program has to get done.
type Scenario struct {
	// Setup fills the blank disk. What it writes is durable.
	Setup func(disk actions.FS) error
	// Check says what is wrong once the machine has come to rest. It sees only
	// what would survive a further power cut.
	Check func(disk actions.FS, rest fsm.State) error
	// Always, if set, says what is wrong with the disk straight after a power cut.
	Always func(disk actions.FS) error
	// Host, if set, completes the host of each boot.
	Host func(*actions.Host)
}

// TB is the part of [testing.TB] that [Sweep] reports to.
type TB interface {
	// Helper is called first, so that a failure is reported at the caller's line.
	Helper()
	// Logf is given the summary of a sweep.
	Logf(format string, args ...any)
	// Errorf is given each run that went wrong. It marks the test as failed, and returns.
	Errorf(format string, args ...any)
}

// fault is what happens at one change to the disk.
type fault struct {
	name string
	// loss is nil if the change fails with an I/O error.
	loss func(at int) actionstest.Loss
}

func faults() []fault {
	return []fault{
		{"a power cut that loses all that is not synced", func(int) actionstest.Loss { return actionstest.LoseAll() }},
		{"a power cut that empties the files which are not synced", func(int) actionstest.Loss { return actionstest.LoseData() }},
		{"a power cut that tears what is not synced", func(at int) actionstest.Loss { return actionstest.LoseSome(uint64(at)) }},
		{"an I/O error", nil},
	}
}

// Sweep plays a scenario once undisturbed. It then plays it again for each change
// that the program made to the disk: three times with the power cut at that
// point, each with another loss, and once with that change failing. The test
// fails if a run does not come to rest in a resting state, or a check finds fault.
func Sweep[E, M any](t TB, p runner.Program[E, M], s Scenario) {
	t.Helper()
	SweepSubject(t, Subject{Machine: p.Machine.Table, Start: func(ctx context.Context, host actions.Host, observer func(runner.Entry)) (func() runner.Status, error) {
		r := p.New(ctx, host, nil, observer)
		host.Clock.Go(func() { r.Run(ctx) })
		return r.Status, nil
	}}, s)
}

// Subject is anything that runs a machine on a host.
type Subject struct {
	Machine *fsm.Table
	// Start starts it, with the host's clock, and returns how to ask for its status.
	Start func(ctx context.Context, host actions.Host, observer func(runner.Entry)) (status func() runner.Status, err error)
}

// SweepSubject is [Sweep] for what is more than a program.
func SweepSubject(t TB, p Subject, s Scenario) {
	t.Helper()
	effects, err := play(p, s, fault{}, 0)
	if err != nil {
		t.Errorf("with no fault: %v", err)
		return
	}
	failed := 0
	for i, effect := range effects {
		for _, f := range faults() {
			if _, err := play(p, s, f, i+1); err != nil {
				if failed++; failed <= shown {
					t.Errorf("after %s, at change %d (%s %s): %v", f.name, i+1, effect.Op, effect.Path, err)
				}
			}
		}
	}
	t.Logf("%s: %d changes to the disk, %d runs, %d failed", p.Machine.Name(), len(effects), 1+len(effects)*len(faults()), failed)
}

// run is one playing of a scenario.
type run struct {
	Subject
	Scenario
	scheduler actionstest.Scheduler
	disk      *actionstest.FS
	boots     int

	fault   fault
	at      int
	effects []actionstest.Effect
	path    []string
}

func play(p Subject, s Scenario, f fault, at int) ([]actionstest.Effect, error) {
	r := &run{Subject: p, Scenario: s, fault: f, at: at}
	defer r.scheduler.Close()
	r.disk = actionstest.NewFS(r.newClock(), actionstest.NewDisk())
	if err := r.play(); err != nil {
		return nil, fmt.Errorf("%w\n\tpath: %s", err, strings.Join(r.path[:min(len(r.path), 40)], " "))
	}
	return r.effects, nil
}

func (r *run) newClock() *actionstest.Clock {
	return r.scheduler.NewClock(time.Date(2026, time.March, 1, 12, 0, 0, 0, time.UTC).Add(r.scheduler.Elapsed()))
}

func (r *run) play() error {
	if r.Setup != nil {
		if err := errors.Join(r.Setup(r.disk), r.disk.SyncAll("/")); err != nil {
			return fmt.Errorf("set up: %w", err)
		}
	}
	rest, err := r.boot()
	if errors.Is(err, errCut) {
		r.disk.Cut(r.fault.loss(r.at))
		r.path = append(r.path, "[power cut]")
		if r.Always != nil {
			if err := r.Always(r.disk); err != nil {
				return err
			}
		}
		rest, err = r.boot()
	}
	if err != nil || r.Check == nil {
		return err
	}
	r.disk.Cut(actionstest.LoseAll())
	return r.Check(r.disk, rest)
}

var errCut = errors.New("the power is cut")

// boot runs the program until it rests, or the power is cut.
func (r *run) boot() (fsm.State, error) {
	clock := r.newClock()
	defer clock.Stop()
	r.boots++
	if err := files.Write(r.disk, actions.BootIDFile, fmt.Appendf(nil, "boot-%d\n", r.boots), 0o444); err != nil {
		return "", err
	}
	host := actions.Host{FS: r.disk.WithHook(r.hook(clock)), Clock: clock, Watcher: r.disk, Changes: new(actions.Signal)}
	host.Launcher = &actionstest.Launcher{Changes: host.Changes}
	if r.Host != nil {
		r.Host(&host)
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	steps := 0
	ask, err := r.Start(ctx, host, func(e runner.Entry) {
		if steps++; e.To != "" && !clock.Stopped() {
			r.path = append(r.path, string(e.To))
		}
	})
	if err != nil {
		return "", err
	}
	for clock.Uptime() < patience {
		before := steps
		if err := r.scheduler.Run(quiet, clock.Stopped); errors.Is(err, actionstest.ErrSpin) {
			return "", err
		} else if clock.Stopped() {
			return "", errCut
		}
		status := ask()
		if spec, _ := r.Machine.Spec(status.State); spec.Resting && steps == before && status.LastError == "" {
			return status.State, nil
		}
	}
	status := ask()
	return "", fmt.Errorf("not at rest after %v: in %s, waiting for %q, with the last error %q", patience, status.State, status.WaitingFor, status.LastError)
}

func (r *run) hook(clock *actionstest.Clock) func(actionstest.Effect) error {
	return func(e actionstest.Effect) error {
		if clock.Stopped() {
			return errCut
		}
		if r.effects = append(r.effects, e); len(r.effects) != r.at {
			return nil
		}
		if r.fault.loss == nil {
			return syscall.EIO
		}
		clock.Stop() // this change is still made, and is the last
		return nil
	}
}
