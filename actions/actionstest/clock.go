package actionstest

import (
	"context"
	"runtime"
	"time"
)

// Clock is an [actions.Clock] in virtual time: one boot's, or one process's,
// view of a [Scheduler].
type Clock struct {
	scheduler *Scheduler
	started   time.Duration // the scheduler's time at uptime zero
	epoch     time.Time     // the wall time at uptime zero
	stopped   bool
}

// NewClock returns a clock whose uptime is zero and whose wall time is now.
func (s *Scheduler) NewClock(now time.Time) *Clock {
	return &Clock{scheduler: s, started: s.elapsed, epoch: now}
}

// Now implements [actions.Clock].
func (c *Clock) Now() time.Time { return c.epoch.Add(c.Uptime()) }

// SetNow makes the wall clock jump. Uptime and waits do not notice.
func (c *Clock) SetNow(now time.Time) { c.epoch = now.Add(-c.Uptime()) }

// Uptime implements [actions.Clock].
func (c *Clock) Uptime() time.Duration { return c.scheduler.elapsed - c.started }

// Go implements [actions.Clock]. The task starts once the caller waits.
func (c *Clock) Go(body func()) {
	if c.stopped {
		return
	}
	s, t := c.scheduler, new(task)
	if last := len(s.idle) - 1; last >= 0 {
		t, s.idle = s.idle[last], s.idle[:last]
	}
	t.clock, t.body, t.until = c, body, 0
	s.waiting = append(s.waiting, t)
}

// Wait implements [actions.Clock]. Only a task may call it.
func (c *Clock) Wait(ctx context.Context, limit time.Duration, wake <-chan struct{}) {
	s := c.scheduler
	t := s.running
	switch {
	case t == nil && c.stopped:
		runtime.Goexit() // a deferred call of a task that is being ended
	case t == nil:
		panic("actionstest: Wait outside a task; use Run or Clock.Go")
	}
	t.until, t.done, t.wake = s.deadline(limit), ctx.Done(), wake
	s.reap = s.reap || t.clock.stopped
	t.pause()
}

// Stop ends the clock's tasks, as a power cut would: none returns from a Wait
// again. Their deferred calls still run, and a task that calls Stop goes on
// until it waits, so the edges that they use must refuse them once
// [Clock.Stopped] is true.
func (c *Clock) Stop() {
	c.stopped = true
	c.scheduler.reap = true
}

// Stopped reports whether Stop has been called.
func (c *Clock) Stopped() bool { return c.stopped }

// TB is the part of [testing.TB] that [Run] uses.
type TB interface {
	// Helper is called first, so that a failure is reported at the caller's line.
	Helper()
	// Fatal is called if the run fails, and must not return.
	Fatal(args ...any)
}

// Run runs test as a task, to its end, and then ends the tasks that it left.
// The wall clock starts at noon UTC on 1 March 2026. Run fails t if a task
// spins, or if test takes more than 30 virtual days.
func Run(t TB, test func(ctx context.Context, clock *Clock)) {
	t.Helper()
	var s Scheduler
	defer s.Close()
	clock := s.NewClock(time.Date(2026, time.March, 1, 12, 0, 0, 0, time.UTC))
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	finished := false
	clock.Go(func() {
		test(ctx, clock)
		finished = true
	})
	if err := s.Run(30*24*time.Hour, func() bool { return finished }); err != nil {
		t.Fatal(err)
	}
}
