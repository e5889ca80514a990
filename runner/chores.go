package runner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

// A failing chore is retried after these pauses.
const choreRetryFirst, choreRetryMax = time.Second, 2 * time.Minute

// chore is the progress of one [fsm.ChoreSpec]. Its times are uptimes.
type chore struct {
	spec     fsm.ChoreSpec
	task     *task
	dropped  bool // the task was cancelled, so its result says nothing
	dueAt    time.Duration
	stamps   []stamp // of spec.Files, when the last run began
	ran      bool
	err      error
	failures int
}

// stamp tells two versions of a file apart. A missing file has the zero stamp.
type stamp struct{ size, modified int64 }

func (c *chore) hurry() {
	if c.err != nil {
		c.dueAt = 0
	}
}

// tendChores starts and cancels chores. It returns the uptime at which to look again.
func (r *Runner[E]) tendChores(ctx context.Context) time.Duration {
	alarm := actions.Forever
	for _, c := range r.chores {
		if c.task != nil && c.task.finished() {
			r.finishChore(c)
		}
		switch {
		case !c.spec.If.Holds(r.facts):
			if c.dueAt = 0; c.task != nil {
				c.dropped = true
				c.task.cancel(errors.New("its guard no longer holds"))
			}
		case c.task != nil:
		default:
			if stamps := r.stamps(c.spec.Files); r.cfg.Clock.Uptime() >= c.dueAt || !slices.Equal(stamps, c.stamps) {
				t := r.start(ctx, zap.String("chore", c.spec.Name), r.choreAction(c.spec))
				r.update(func() { c.task, c.stamps, c.dropped = t, stamps, false })
			} else {
				alarm = min(alarm, c.dueAt)
			}
		}
	}
	return alarm
}

func (r *Runner[E]) choreAction(spec fsm.ChoreSpec) fsm.Action[E] {
	action := r.cfg.Machine.ChoreAction(spec.Name)
	if spec.Deadline == 0 {
		return action
	}
	return func(env E, ctx context.Context) error {
		ctx, cancel := actions.WithTimeout(ctx, r.cfg.Clock, spec.Deadline)
		defer cancel()
		return action(env, ctx)
	}
}

func (r *Runner[E]) finishChore(c *chore) {
	err, now := c.task.err, r.cfg.Clock.Uptime()
	if what := c.task.waitingFor(); what != nil && errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("waiting for %w: %w", what, err)
	}
	if c.dropped {
		r.update(func() { c.task = nil })
		return
	}
	if name := zap.String("chore", c.spec.Name); err == nil && c.err != nil {
		r.cfg.Log.Info("chore recovered", name)
	} else if errorText(err) != errorText(c.err) {
		r.cfg.Log.Warn("chore failed, will retry", name, zap.Error(err))
	}
	r.update(func() {
		c.task, c.ran, c.err = nil, true, err
		switch {
		case err != nil:
			c.failures++
			c.dueAt = now + fsm.Backoff{First: choreRetryFirst, Max: choreRetryMax}.Delay(c.failures)
		case c.spec.Every > 0:
			// On the grid of its period, so that chores share their wake-ups.
			c.failures, c.dueAt = 0, now.Truncate(c.spec.Every)+c.spec.Every
		default:
			c.failures, c.dueAt = 0, actions.Forever
		}
	})
}

func (r *Runner[E]) stopChores(cause error) {
	for _, c := range r.chores {
		if c.task != nil {
			c.task.stop(cause)
		}
	}
}

func (r *Runner[E]) stamps(paths []string) []stamp {
	if r.cfg.FS == nil {
		return nil
	}
	stamps := make([]stamp, len(paths))
	for i, path := range paths {
		if info, err := r.cfg.FS.Stat(path); err == nil {
			stamps[i] = stamp{size: info.Size(), modified: info.ModTime().UnixNano()}
		}
	}
	return stamps
}
