package runner

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

// visit is one stay in a state. Its times are uptimes.
type visit struct {
	spec    fsm.Spec
	since   time.Duration
	unsaved bool // the state is resumable and not yet durable

	task    *task       // the running action
	outcome fsm.Trigger // how the action ended, until that is fired
	err     error       // the last failure

	failures int
	retryAt  time.Duration
	hurried  bool // Retry was called before the outcome's back-off began
	overdue  bool // the deadline has passed
	observed bool // so a change of the facts is not that of the entry itself
	spinning bool // retryAt holds the rules back too

	counted time.Duration // the deadline runs from here
	heldAt  time.Duration // when the loop last saw an operator's hold
	held    bool
}

func newVisit(spec fsm.Spec, now time.Duration) visit {
	return visit{spec: spec, since: now, counted: now}
}

// saved forgets the trouble that storing the state may have been.
func (v visit) saved(now time.Duration) visit {
	return visit{spec: v.spec, since: v.since, counted: now, observed: true, held: v.held, heldAt: now}
}

// collect turns the action's end, or the deadline's, into an outcome.
func (r *Runner[E]) collect() {
	v, now := &r.visit, r.cfg.Clock.Uptime()
	hold := r.holding(v.spec)
	r.noteHold(errorText(hold))
	progressedAt := r.servicesProgressedAt(v.spec)
	r.update(func() {
		if v.held {
			v.counted += now - v.heldAt
		}
		v.held, v.heldAt = hold != nil, now
		if v.task != nil {
			progressedAt = max(progressedAt, v.task.progressedAt())
		}
		v.counted = min(now, max(v.counted, progressedAt))
	})

	switch {
	case v.task != nil && v.task.finished() && errors.Is(v.task.err, errNotDurable):
		r.backOff(v.task.err, storeRetry())
		r.update(func() { v.task = nil })
	case v.task != nil && v.task.finished():
		r.update(func() {
			v.outcome, v.err, v.task = fsm.Done, v.task.err, nil
			if v.err != nil {
				v.outcome = fsm.Failed
			}
		})
	case v.outcome == "" && now >= v.deadline():
		err := fmt.Errorf("no progress in %v", v.spec.Deadline)
		if what := r.waitingFor(*v); what != nil {
			err = fmt.Errorf("%w, waiting for %w", err, what)
		} else if v.task == nil && v.err != nil {
			err = v.err // the failures are why
		}
		r.cancelAction(err)
		r.update(func() { v.outcome, v.err, v.counted, v.overdue = fsm.Timeout, err, r.cfg.Clock.Uptime(), true })
	}
}

// noteHold tells the observer when a hold begins, changes or ends.
func (r *Runner[E]) noteHold(hold string) {
	if hold == r.notedHold {
		return
	}
	r.notedHold = hold
	if hold == "" {
		r.note("no longer held")
	} else {
		r.note(fmt.Sprintf("held in %s: waiting for %s", r.visit.spec.Name, hold))
	}
}

// note tells the log and the observer of something other than a transition.
func (r *Runner[E]) note(text string) { r.tell(Entry{Note: text}) }

func (r *Runner[E]) tell(note Entry) {
	r.cfg.Log.Info(note.Note)
	if note.Time, note.Machine = r.cfg.Clock.Now(), r.cfg.Name; r.cfg.Observer != nil {
		r.cfg.Observer(note)
	}
}

func (v visit) deadline() time.Duration {
	if v.spec.Deadline == 0 || v.held || v.unsaved || v.outcome != "" {
		return actions.Forever
	}
	return v.counted + v.spec.Deadline
}

// backOff notes a failure and when to try again.
func (r *Runner[E]) backOff(err error, policy fsm.Backoff) {
	v := &r.visit
	if errorText(err) != r.loggedError {
		r.loggedError = errorText(err)
		r.cfg.Log.Warn("failed, will retry", zap.String("state", string(v.spec.Name)), zap.Error(err))
	}
	// The table has a rule for every outcome that has no retry, but with facts
	// missing none may hold; so there is always a pause.
	delay := max(policy.Delay(v.failures+1), 100*time.Millisecond)
	if v.hurried {
		delay = 0
	}
	r.update(func() {
		v.outcome, v.err, v.retryAt, v.hurried = "", err, r.cfg.Clock.Uptime()+delay, false
		v.failures++
	})
}

// tendAction starts the action if it may run and ends it if it may not. It
// returns the uptime at which to look again.
func (r *Runner[E]) tendAction(ctx context.Context) time.Duration {
	v := &r.visit
	action := r.cfg.Machine.Action(v.spec.Name)
	switch {
	case v.task == nil && r.cfg.Clock.Uptime() < v.retryAt:
		return min(v.retryAt, v.deadline())
	case action == nil || v.unsaved || v.outcome != "":
	case r.unmet(v.spec) != nil:
		r.cancelAction(errors.New("a service that it needs has changed"))
	case v.task == nil && !v.held:
		t := r.start(ctx, zap.String("state", string(v.spec.Name)), r.durably(v.spec, action))
		r.update(func() { v.task = t })
	}
	return v.deadline()
}

// cancelAction ends the action, if one runs, and waits for it. Its result is
// dropped: being idempotent, it can simply run again.
func (r *Runner[E]) cancelAction(cause error) {
	if t := r.visit.task; t != nil {
		t.stop(cause)
		r.update(func() { r.visit.task = nil })
	}
}

func (r *Runner[E]) unmet(spec fsm.Spec) error {
	if r.cfg.Services == nil {
		return nil
	}
	for _, need := range spec.Needs {
		if need.Demand == fsm.Wanted {
			continue
		}
		if what := r.cfg.Services.Unmet(need); what != nil {
			return what
		}
	}
	return nil
}

func (r *Runner[E]) servicesProgressedAt(spec fsm.Spec) (at time.Duration) {
	services, slow := r.cfg.Services.(SlowServices)
	for _, need := range spec.Needs {
		if slow && need.Demand != fsm.Stopped {
			at = max(at, services.ProgressedAt(need.Service))
		}
	}
	return at
}

func (r *Runner[E]) pausing(spec fsm.Spec) error {
	if r.cfg.Operator == nil {
		return nil
	}
	return r.cfg.Operator.Pausing(spec)
}

func (r *Runner[E]) holding(spec fsm.Spec) error {
	if what := r.pausing(spec); what != nil || r.cfg.Operator == nil {
		return what
	}
	return r.cfg.Operator.Holding(spec)
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
