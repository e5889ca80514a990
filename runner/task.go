package runner

import (
	"context"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

// task is one run of an action, and its [actions.Reporter].
type task struct {
	clock  actions.Clock
	log    *zap.Logger
	owner  zap.Field
	tell   func(Entry)
	cancel context.CancelCauseFunc
	done   chan struct{}
	err    error // valid once done is closed

	mu      sync.Mutex
	waiting string
	// remedy is that of the present wait, and advice that of the next.
	remedy, advice actions.Remedy
	progress       time.Duration
}

func (r *Runner[E]) start(ctx context.Context, owner zap.Field, action fsm.Action[E]) *task {
	ctx, cancel := context.WithCancelCause(ctx)
	t := &task{clock: r.cfg.Clock, log: r.cfg.Log, owner: owner, tell: r.tell, cancel: cancel, done: make(chan struct{})}
	r.cfg.Clock.Go(func() {
		t.err = protect(t.log, func() error { return action(r.cfg.Env, actions.WithReporter(ctx, t)) })
		cancel(nil)
		close(t.done)
		r.cfg.Changes.Notify()
	})
	return t
}

func (t *task) finished() bool {
	select {
	case <-t.done:
		return true
	default:
		return false
	}
}

// stop cancels the action and waits for it to return.
func (t *task) stop(cause error) {
	t.cancel(cause)
	t.clock.Wait(context.Background(), actions.Forever, t.done)
}

// Waiting implements [actions.Reporter].
func (t *task) Waiting(what string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if what != "" && what != t.waiting {
		t.log.Info("waiting", t.owner, zap.String("for", what))
	}
	t.waiting, t.remedy, t.advice = what, t.advice, ""
}

// Advise implements [actions.Adviser].
func (t *task) Advise(r actions.Remedy) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.advice = r
}

// Announce implements [actions.Announcer].
func (t *task) Announce(deed actions.Deed, text string) { t.tell(Entry{Deed: deed, Note: text}) }

// Progressed implements [actions.Reporter].
func (t *task) Progressed() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.progress = t.clock.Uptime()
}

// waitingFor returns nil unless the action has said that it waits.
func (t *task) waitingFor() error {
	if t == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.waiting == "" {
		return nil
	}
	return t.remedy.Errorf("%s", t.waiting)
}

func (t *task) progressedAt() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.progress
}

// protect turns a panic into an error, and logs where it happened.
func protect(log *zap.Logger, f func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			log.Error("panic", zap.Stack("stack"))
			err = fmt.Errorf("panic: %v", p)
		}
	}()
	return f()
}
