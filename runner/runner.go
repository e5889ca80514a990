package runner

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

const (
	// resync is how often the facts are observed even though nothing was notified.
	resync = time.Minute
	// stallAfter is how long the loop may go without a turn before status says so.
	stallAfter = 5 * resync
)

// Config is what a [Runner] runs, and on what.
type Config[E any] struct {
	Machine *fsm.Machine[E]
	// Env is passed to the machine's actions.
	Env E
	// Observe returns every fact that the machine reads. It must be quick.
	Observe func(E) fsm.Facts
	Clock   actions.Clock

	// The rest is optional.

	// Changes wakes the runner, which in turn notifies it of each transition.
	Changes *actions.Signal
	// Name tells instances of one machine apart. It defaults to the machine's.
	Name string
	// FS holds the files that wake chores, and those that the actions write. With
	// a [Store] for a Keeper, it defaults to the store's.
	FS actions.FS
	// Data names a directory on each file system that the actions write to, be it
	// through another program. These are synced before a stored state is left. Nil
	// stands for every file system that is mounted.
	Data []string
	Log  *zap.Logger
	// Keeper makes resumable states durable. The runner begins in the stored one,
	// unless the machine [fsm.Table.ResumesItself].
	Keeper Keeper
	// Services meets the states' needs.
	Services Services
	// Operator can hold the machine back.
	Operator Operator
	// Skip leaves out the chores for which it returns true.
	Skip func(fsm.ChoreSpec) bool
	// Observer hears of every transition and hold, on the runner's own goroutine, and
	// of what an action has to [actions.Announce], on that action's.
	Observer func(Entry)
}

// Keeper stores a machine's place. [Store] is one.
type Keeper interface {
	// Load reads what an earlier run has stored. After [ErrUnusable] nothing is
	// stored; after any other error it is called again.
	Load() error
	// Stored returns the state that a restart would come back to, if any.
	Stored() fsm.State
	// Interrupted returns the state that was stored before it, if that one is a detour.
	Interrupted() fsm.State
	// Enter notes a step into a resumable state, without touching the disk.
	Enter(step fsm.Step, to fsm.Spec)
	// Flush makes the last step durable. It is called until it succeeds.
	Flush() error
}

// Services runs what states need. Its methods may be called concurrently.
type Services interface {
	// Demand starts or stops a service, without waiting for that.
	Demand(fsm.Need)
	// Unmet says what the need still waits for, in words that follow
	// "waiting for", or is nil if the need is met.
	Unmet(fsm.Need) error
}

// SlowServices are [Services] that can tell a slow start from one that hangs.
type SlowServices interface {
	// ProgressedAt returns the uptime at which the service last got further with a start.
	// The deadline of a state that needs it runs from then.
	ProgressedAt(fsm.Service) time.Duration
}

// Operator is a person's say in a machine. Each method returns nil or what the
// machine waits for, and may be called concurrently. While either holds, no
// action starts and the deadline stands still.
type Operator interface {
	// Holding keeps the state's action from starting.
	Holding(fsm.Spec) error
	// Pausing also keeps the machine in the state.
	Pausing(fsm.Spec) error
}

// Runner runs one machine.
type Runner[E any] struct {
	cfg    Config[E]
	chores []*chore
	// loggedError keeps a failure that repeats from filling the log.
	loggedError string
	notedHold   string
	laps        laps
	// at lets a machine with no Keeper come back from a detour.
	at fsm.Position

	// mu guards what Status reads: visit, facts and the chores. Only the loop
	// writes them, so it reads them without the lock.
	mu         sync.Mutex
	visit      visit
	facts      fsm.Facts
	unobserved error         // what is wrong with the facts
	observedAt time.Duration // uptime
	waiting    bool          // the loop is between two turns
	turnBegan  time.Duration // uptime
	hurry      bool          // Retry was called
}

// New returns a runner in the machine's initial state.
func New[E any](cfg Config[E]) *Runner[E] {
	if cfg.Name == "" {
		cfg.Name = cfg.Machine.Name()
	}
	if cfg.Log == nil {
		cfg.Log = zap.NewNop()
	}
	if cfg.Changes == nil {
		cfg.Changes = new(actions.Signal)
	}
	if store, ok := cfg.Keeper.(interface{ files() actions.FS }); ok && cfg.FS == nil {
		cfg.FS = store.files()
	}
	cfg.Log = cfg.Log.Named(cfg.Name)
	r := &Runner[E]{cfg: cfg, observedAt: cfg.Clock.Uptime(), waiting: true}
	for _, spec := range cfg.Machine.Chores() {
		if cfg.Skip == nil || !cfg.Skip(spec) {
			r.chores = append(r.chores, &chore{spec: spec})
		}
	}
	initial, _ := cfg.Machine.Spec(cfg.Machine.Initial())
	r.visit, r.at = newVisit(initial, cfg.Clock.Uptime()), r.at.Enter(initial)
	return r
}

// Run runs the machine until ctx ends, then stores its last step and waits for its
// action and chores to return. It leaves the services as they are. Call it once.
func (r *Runner[E]) Run(ctx context.Context) {
	defer r.pace(true)
	if r.resume(ctx); !r.visit.unsaved || r.visit.spec.Resting {
		r.demand()
	}
	for r.pace(false); ctx.Err() == nil; r.pace(false) {
		wake := r.cfg.Changes.Next()
		r.collect() // before observing, so that the facts show what the action did
		r.observe()
		stored := r.persist()
		if ctx.Err() != nil { // a failure or a fact may be the stop's own doing
			break
		}
		if stored && r.fire() {
			continue
		}
		alarm := min(r.tendAction(ctx), r.tendChores(ctx), r.cfg.Clock.Uptime()+resync)
		r.pace(true)
		r.cfg.Clock.Wait(ctx, alarm-r.cfg.Clock.Uptime(), wake)
	}
	if r.visit.unsaved { // the status and the journal already show the step
		if err := r.cfg.Keeper.Flush(); err != nil {
			r.cfg.Log.Warn("cannot store the state", zap.Error(err))
		}
	}
	r.cancelAction(context.Cause(ctx))
	r.stopChores(context.Cause(ctx))
}

// pace notes that a turn of the loop ends or begins.
func (r *Runner[E]) pace(waiting bool) {
	r.update(func() { r.waiting, r.turnBegan = waiting, r.cfg.Clock.Uptime() })
}

// Busy returns for how long the loop has been at its present turn, or zero between
// two. It may be called at any time.
func (r *Runner[E]) Busy() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiting {
		return 0
	}
	return r.cfg.Clock.Uptime() - r.turnBegan
}

// Retry ends every back-off now, of the state's action and of the chores.
func (r *Runner[E]) Retry() {
	r.update(func() { r.hurry = true })
	r.cfg.Changes.Notify()
}

// observe takes new facts. Any difference may be the cure for a failure, so it
// ends the action's back-off.
func (r *Runner[E]) observe() {
	var facts fsm.Facts
	err := protect(r.cfg.Log, func() error {
		if r.cfg.Observe != nil {
			facts = r.cfg.Observe(r.cfg.Env)
		}
		return r.cfg.Machine.CheckObserved(facts)
	})
	if err != nil && errorText(err) != errorText(r.unobserved) {
		r.cfg.Log.Error("cannot observe", zap.Error(err)) // no guard holds that reads what is missing
	}
	r.update(func() {
		r.unobserved = err
		if r.hurry || r.visit.outcome == "" && r.visit.observed && !maps.Equal(facts, r.facts) {
			r.visit.retryAt = 0
		}
		r.visit.observed = true
		if r.hurry {
			r.visit.hurried = r.visit.outcome != ""
			for _, c := range r.chores {
				c.hurry()
			}
		}
		r.facts, r.observedAt, r.hurry = facts, r.cfg.Clock.Uptime(), false
	})
}

// persist reports whether the current state is as durable as it needs to be.
func (r *Runner[E]) persist() bool {
	v := &r.visit
	if !v.unsaved || r.cfg.Clock.Uptime() < v.retryAt { // one that spins is not written at full speed either
		return !v.unsaved
	}
	if err := r.cfg.Keeper.Flush(); err != nil {
		r.backOff(fmt.Errorf("cannot store the state: %w", err), storeRetry())
		return false
	}
	r.update(func() { *v = v.saved(r.cfg.Clock.Uptime()) })
	r.demand()
	r.observe() // the facts may depend on what was stored
	return true
}

// fire takes a transition, or ends the action to make way for one. It reports
// whether the loop has to look again.
func (r *Runner[E]) fire() bool {
	if r.pausing(r.visit.spec) != nil || r.visit.spinning && r.cfg.Clock.Uptime() < r.visit.retryAt {
		return false
	}
	step, ok := r.try(fsm.Changed)
	if ok && r.visit.task != nil {
		r.cancelAction(fmt.Errorf("leaving for %s", step.To))
		return true // that took time, so the facts may be stale
	}
	if !ok && r.visit.outcome != "" {
		r.checkExpected()
		// An action that has succeeded is not run again for want of a fact.
		if step, ok = r.try(r.visit.outcome); !ok && (r.visit.outcome != fsm.Done || r.unobserved == nil) {
			r.backOff(r.visit.err, r.visit.spec.Retry)
		}
	}
	if ok {
		r.enter(step)
	}
	return ok
}

// checkExpected turns a success into a failure if it has not brought about what the state expects.
func (r *Runner[E]) checkExpected() {
	if unmet := r.visit.spec.Expects.Unmet(r.facts); r.visit.outcome == fsm.Done && len(unmet) > 0 && r.unobserved == nil {
		r.update(func() {
			r.visit.outcome, r.visit.err = fsm.Failed, fmt.Errorf("the action has succeeded, yet %v", unmet[0])
		})
	}
}

func (r *Runner[E]) try(trigger fsm.Trigger) (fsm.Step, bool) {
	at := r.at
	if at.State = r.visit.spec.Name; r.cfg.Keeper != nil {
		at.Stored, at.Interrupted = r.cfg.Keeper.Stored(), r.cfg.Keeper.Interrupted()
	}
	step, err := r.cfg.Machine.Fire(at, trigger, r.facts)
	if err != nil && !errors.Is(err, fsm.ErrNoRule) {
		r.update(func() { r.visit.err = err })
	}
	return step, err == nil
}

func (r *Runner[E]) enter(step fsm.Step) {
	now := r.cfg.Clock.Uptime()
	entry := Entry{Time: r.cfg.Clock.Now(), Machine: r.cfg.Name, Step: step, Took: now - r.visit.since}
	if step.On != fsm.Done {
		entry.Error = errorText(r.visit.err)
	}
	r.logEntry(entry)
	r.loggedError = ""

	spec, _ := r.cfg.Machine.Spec(step.To)
	r.at = r.at.Enter(spec)
	next := newVisit(spec, now)
	next.overdue = r.visit.overdue && step.To == step.From
	if pause, spins := r.laps.enter(step.To, r.facts, now); spins != nil {
		r.cfg.Log.Warn("pausing", zap.Error(spins))
		next.spinning, next.err, next.retryAt = true, spins, now+pause
	}
	if next.unsaved = spec.Resumable && !step.Resumed && r.cfg.Keeper != nil; next.unsaved {
		r.cfg.Keeper.Enter(step, spec)
	}
	r.update(func() { r.visit = next })
	if r.cfg.Observer != nil {
		r.cfg.Observer(entry)
	}
	// A resting state is safe to be in, stored or not: a full disk must not keep
	// its services down.
	if !next.unsaved || spec.Resting {
		r.demand()
	}
	r.cfg.Changes.Notify()
}

func (r *Runner[E]) demand() {
	if r.cfg.Services == nil {
		return
	}
	for _, need := range r.visit.spec.Needs {
		r.cfg.Services.Demand(need)
	}
}

func (r *Runner[E]) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

func (r *Runner[E]) logEntry(e Entry) {
	fields := []zap.Field{
		zap.String("from", string(e.From)), zap.String("on", string(e.On)), zap.String("to", string(e.To)),
		zap.Duration("took", e.Took.Round(time.Millisecond)),
	}
	if len(e.Because) > 0 {
		fields = append(fields, zap.Stringer("because", e.Because))
	}
	if e.Error != "" {
		fields = append(fields, zap.String("error", e.Error))
	}
	r.cfg.Log.Info("transition", fields...)
}
