package daemon

import (
	"context"
	"time"

	"github.com/nodefsm/nodefsm/actions"
)

const (
	// A start is at work if, over effortSpan, it takes a quarter of a processor or moves
	// so much data. One that hangs and retries does far less, and a slow card far more.
	effortSpan         = 30 * time.Second
	busyCPU, busyBytes = effortSpan / 4, 256 << 10 * uint64(effortSpan/time.Second)
	// Work counts as progress for so long, since a program can also spin. Each start that
	// is ended for that gives the next one twice as long.
	effortLimit = 2 * time.Hour
)

// effort tells a start that is slow from one that hangs. Its times count from that start.
type effort struct {
	*Daemon
	// meter is nil if the launcher has none, or the limit has passed.
	meter  actions.Meter
	limit  time.Duration
	last   actions.Work
	lastAt time.Duration
}

func (d *Daemon) newEffort() *effort {
	e := &effort{Daemon: d}
	e.meter, _ = d.process.(actions.Meter)
	d.locked(func() { e.limit = effortLimit << min(d.overruns, 8) })
	return e
}

// follow reports progress, at most once in each effortSpan, if the daemon has been at work.
func (e *effort) follow(ctx context.Context, waited time.Duration) {
	if e.meter == nil || waited-e.lastAt < effortSpan {
		return
	}
	before := e.last
	e.last, e.lastAt = e.meter.Work(), waited
	switch {
	case e.last.CPU < before.CPU+busyCPU && e.last.Bytes < before.Bytes+busyBytes:
		actions.Waiting(ctx, "")
	case waited > e.limit:
		actions.Waiting(ctx, "")
		e.locked(func() { e.meter, e.overruns = nil, e.overruns+1 })
	default:
		actions.Progressed(ctx)
		actions.Waiting(ctx, "a slow start and still at work")
		e.locked(func() {
			if e.healthyAt == 0 && e.status.Failures < 2 {
				e.status.ProgressedAt = e.host.Clock.Uptime()
			}
		})
	}
}
