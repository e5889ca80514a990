package runner

import (
	"cmp"
	"errors"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

// Status is where a machine is, and why.
type Status struct {
	State fsm.State `json:"state"`
	// In lists the state's ancestors, nearest first.
	In    []fsm.State `json:"in"`
	Doc   string      `json:"doc"`
	Since time.Time   `json:"since"`
	// WaitingFor completes the words "waiting for". It is empty if the action is
	// at work, or if there is nothing to do.
	WaitingFor string `json:"waitingFor"`
	LastError  string `json:"lastError"`
	// Remedy is that of the wait or else of the error, if either has one.
	Remedy actions.Remedy `json:"remedy,omitempty"`
	// Stalled says that the loop itself has not turned for five minutes, as when
	// a disk hangs. All else is then as old as that.
	Stalled bool `json:"stalled,omitempty"`
	// Held says that the state's action may not start, nor its deadline run.
	Held bool `json:"held,omitempty"`
	// Overdue says that the state has been past its deadline, and is still not left.
	Overdue bool `json:"overdue,omitempty"`
	// Failures counts the failed attempts in this state.
	Failures int `json:"failures,omitempty"`
	// NextRetry is set during a back-off.
	NextRetry time.Time `json:"nextRetry,omitzero"`
	Facts     fsm.Facts `json:"facts"`
	// Exits lists the ways out, with the facts that hold each back.
	Exits  []fsm.Exit             `json:"exits"`
	Chores map[string]ChoreStatus `json:"chores"`
}

// ChoreStatus is how a chore last went.
type ChoreStatus struct {
	// OK is false if the last run failed.
	OK        bool   `json:"ok"`
	LastError string `json:"lastError"`
	// Remedy is that of the error, if it has one.
	Remedy actions.Remedy `json:"remedy,omitempty"`
	// Ran is false until the first run has ended.
	Ran        bool   `json:"ran"`
	Running    bool   `json:"running,omitempty"`
	WaitingFor string `json:"waitingFor,omitempty"`
	// HeldBy lists the facts that keep the chore from running.
	HeldBy []fsm.Unmet `json:"heldBy,omitempty"`
}

// State returns the current state. It may be called at any time.
func (r *Runner[E]) State() fsm.State {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.visit.spec.Name
}

// Status describes the machine. It may be called at any time.
func (r *Runner[E]) Status() Status {
	r.mu.Lock()
	v, facts, observedAt, chores := r.visit, r.facts, r.observedAt, map[string]ChoreStatus{}
	lastError := errors.Join(r.unobserved, v.err)
	for _, c := range r.chores {
		status := ChoreStatus{Ran: c.ran, Running: c.task != nil, WaitingFor: errorText(c.task.waitingFor()), HeldBy: c.spec.If.Unmet(facts)}
		if status.OK = c.err == nil || len(status.HeldBy) > 0; !status.OK {
			status.LastError, status.Remedy = c.err.Error(), actions.RemedyOf(c.err)
		}
		chores[c.spec.Name] = status
	}
	r.mu.Unlock()

	// Wall times are worked out now, so that they stay right after a clock jump.
	now, uptime := r.cfg.Clock.Now(), r.cfg.Clock.Uptime()
	status := Status{
		State: v.spec.Name, In: append([]fsm.State{}, v.spec.In...), Doc: v.spec.Doc, Since: now.Add(v.since - uptime),
		LastError: errorText(lastError), Failures: v.failures, Held: v.held, Overdue: v.overdue,
		Facts: facts, Exits: r.cfg.Machine.Explain(v.spec.Name, facts), Chores: chores,
	}
	if v.task == nil && v.retryAt > uptime {
		status.NextRetry = now.Add(v.retryAt - uptime)
	}
	if status.Stalled = uptime-observedAt > stallAfter; status.Stalled {
		status.WaitingFor = "a stalled runner: a disk, or an action that was cancelled, does not return"
	} else {
		wait := r.waitingFor(v) // which may look at the disk
		status.WaitingFor, status.Remedy = errorText(wait), cmp.Or(actions.RemedyOf(wait), actions.RemedyOf(lastError))
	}
	return status
}

func (r *Runner[E]) waitingFor(v visit) error {
	if what := r.holding(v.spec); what != nil {
		return what
	}
	if v.unsaved && v.failures > 0 {
		return errors.New("the store to become writable")
	}
	if what := r.unmet(v.spec); what != nil {
		return what
	}
	return v.task.waitingFor()
}
