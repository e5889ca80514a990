package runner

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

// resume goes back to the stored state. While the store cannot be read it waits,
// since to begin afresh would repeat work or skip it.
func (r *Runner[E]) resume(ctx context.Context) {
	keeper := r.cfg.Keeper
	if keeper == nil || r.cfg.Machine.ResumesItself() {
		return
	}
	err := keeper.Load()
	for ; err != nil && !errors.Is(err, ErrUnusable); err = keeper.Load() {
		r.backOff(fmt.Errorf("cannot read the stored state: %w", err), storeRetry())
		r.update(func() { r.observedAt = r.cfg.Clock.Uptime() })
		if actions.Sleep(ctx, r.cfg.Clock, r.visit.retryAt-r.cfg.Clock.Uptime()) != nil {
			return
		}
	}
	initial, _ := r.cfg.Machine.Spec(r.cfg.Machine.Initial())
	stored, known := r.cfg.Machine.Spec(keeper.Stored())
	switch {
	case known && stored.Leaf && stored.Resumable:
		r.enter(fsm.Step{From: initial.Name, On: fsm.Changed, To: stored.Name, Resumed: true})
		return
	case err != nil:
		r.note("beginning afresh: " + err.Error())
	case keeper.Stored() != "":
		r.note(fmt.Sprintf("beginning afresh: the stored state %q is none that this machine can resume", keeper.Stored()))
	}
	first := newVisit(initial, r.cfg.Clock.Uptime())
	if first.unsaved = initial.Resumable; first.unsaved {
		keeper.Enter(fsm.Step{To: initial.Name}, initial)
	}
	r.update(func() { r.visit = first })
}

func storeRetry() fsm.Backoff { return fsm.Backoff{First: time.Second, Max: 30 * time.Second} }
