package daemon_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/daemon"
)

// rig is a launcher with one process, which only SIGKILL ends if it is stubborn.
type rig struct {
	actions.Launcher
	t       *testing.T
	ctx     context.Context
	clock   *actionstest.Clock
	changes actions.Signal
	daemon  *daemon.Daemon

	process       actions.Process
	stubborn      bool
	health, start error
	config, hint  string
	signals       []string
}

func (r *rig) Daemon(string) actions.Daemon { return r }
func (r *rig) Process() actions.Process     { return r.process }
func (r *rig) Terminate() error             { return r.signal("TERM", !r.stubborn) }
func (r *rig) Kill() error                  { return r.signal("KILL", true) }

func (r *rig) Start(actions.Command) error {
	if r.start == nil {
		r.process = actions.Process{PID: 7, Remains: true}
	}
	return r.start
}

func (r *rig) signal(name string, fatal bool) error {
	if r.signals = append(r.signals, name); fatal {
		r.process = actions.Process{}
	}
	return nil
}

func withRig(t *testing.T, test func(*rig)) {
	actionstest.Run(t, func(ctx context.Context, clock *actionstest.Clock) {
		r := &rig{t: t, ctx: ctx, clock: clock}
		r.daemon = daemon.New(actions.Host{Clock: clock, Launcher: r, Changes: &r.changes}, actions.Program{
			Name: "d", Grace: 15 * time.Second,
			Prepare: func(context.Context) (actions.Command, error) { return actions.Command{}, nil },
			Health:  func(context.Context) error { return r.health },
			Config:  func() string { return r.config }, Hint: func() string { return r.hint },
		})
		test(r)
	})
}

// crash starts the daemon, lets it be healthy for a while, and returns the pause that follows its end.
func (r *rig) crash(after time.Duration) time.Duration {
	require.NoError(r.t, errors.Join(r.daemon.Launch(r.ctx), r.daemon.AwaitHealth(r.ctx), actions.Sleep(r.ctx, r.clock, after)))
	r.process = actions.Process{Exit: "signal: killed"}
	began := r.clock.Uptime()
	require.NoError(r.t, r.daemon.Recover(r.ctx))
	return r.clock.Uptime() - began
}

func TestRecover_BacksOffUntilTheDaemonHasBeenStable(t *testing.T) {
	withRig(t, func(r *rig) {
		for _, seconds := range []time.Duration{0, 5, 10, 20, 40, 80, 160, 320, 600, 600} {
			require.Equal(t, seconds*time.Second, r.crash(time.Second))
		}
		assert.Zero(t, r.crash(2*time.Minute))
		status := r.daemon.Status()
		assert.Equal(t, daemon.Status{Restarts: 11, Failures: 1, Cause: errors.New("signal: killed"), RetryAt: status.RetryAt}, status)
	})
}

func TestRecover_AProgramThatCannotBeRunIsTheCause(t *testing.T) {
	withRig(t, func(r *rig) {
		r.crash(0)
		r.start = errors.New("executable file not found")
		require.NoError(t, errors.Join(r.daemon.Launch(r.ctx), r.daemon.Recover(r.ctx)))
		assert.EqualError(t, r.daemon.Status().Cause, "executable file not found")
		r.start = nil
		r.crash(0)
		assert.EqualError(t, r.daemon.Status().Cause, "signal: killed")
	})
}

func TestRecover_ACorrectionEndsThePause(t *testing.T) {
	for name, correct := range map[string]func(*rig){
		"configuration": func(r *rig) { r.config = "new" },
		"hint":          func(r *rig) { r.hint = "new" },
		"clock":         func(r *rig) { r.clock.SetNow(r.clock.Now().AddDate(1, 0, 0)) },
		"operator":      func(r *rig) { r.daemon.Forgive() },
	} {
		withRig(t, func(r *rig) {
			r.crash(0)
			r.clock.Go(func() {
				r.clock.Wait(r.ctx, time.Second, nil)
				correct(r)
				r.changes.Notify()
			})
			assert.Equal(t, time.Second, r.crash(0), name)
		})
	}
}

func TestStop_SendsOneSIGTERMAndThenKills(t *testing.T) {
	withRig(t, func(r *rig) {
		r.stubborn = true
		require.NoError(t, errors.Join(r.daemon.Launch(r.ctx), r.daemon.Stop(r.ctx), r.daemon.Stop(r.ctx)))
		assert.Equal(t, []string{"TERM", "KILL"}, r.signals)
		assert.Equal(t, 15*time.Second, r.clock.Uptime())
	})
}

func TestHealth_AliveIsNotEnough(t *testing.T) {
	withRig(t, func(r *rig) {
		require.NoError(t, r.daemon.Launch(r.ctx))
		r.health = errors.New("no answer")
		require.EqualError(t, r.daemon.WatchHealth(r.ctx), "no answer")
		assert.Equal(t, 45*time.Second, r.clock.Uptime(), "three probes")

		ctx, cancel := actions.WithTimeout(r.ctx, r.clock, time.Minute)
		defer cancel()
		require.ErrorIs(t, r.daemon.AwaitHealth(ctx), context.DeadlineExceeded)
		assert.EqualError(t, r.daemon.Status().Cause, "no answer")
	})
}
