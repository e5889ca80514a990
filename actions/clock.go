package actions

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"
)

// Forever is a time limit that never passes.
const Forever = time.Duration(math.MaxInt64)

// Clock is time and concurrency. Code that runs over a Clock starts no
// goroutine and blocks on no channel or timer of its own, and holds no lock
// while it waits. A simulator can then run one task at a time, repeatably.
type Clock interface {
	// Now is the wall clock. It can jump, so it is for display and for
	// certificates, never for measuring.
	Now() time.Time
	// Uptime is a monotonic clock.
	Uptime() time.Duration
	// Go runs task concurrently.
	Go(task func())
	// Wait returns when ctx ends, the limit passes or wake is closed. A nil
	// wake is never closed.
	Wait(ctx context.Context, limit time.Duration, wake <-chan struct{})
}

// SystemClock is the real [Clock].
type SystemClock struct{ start time.Time }

// NewSystemClock returns a clock whose uptime starts now.
func NewSystemClock() SystemClock { return SystemClock{start: time.Now()} }

// Now implements [Clock].
func (SystemClock) Now() time.Time { return time.Now().Round(0) }

// Uptime implements [Clock].
func (c SystemClock) Uptime() time.Duration { return time.Since(c.start) }

// Go implements [Clock].
func (SystemClock) Go(task func()) { go task() }

// Wait implements [Clock].
func (SystemClock) Wait(ctx context.Context, limit time.Duration, wake <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(limit):
	}
}

// Sleep waits for d. If ctx ends first, it returns the cause.
func Sleep(ctx context.Context, clock Clock, d time.Duration) error {
	clock.Wait(ctx, d, nil)
	return context.Cause(ctx)
}

// WithTimeout is [context.WithTimeout] on a [Clock].
func WithTimeout(ctx context.Context, clock Clock, d time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	clock.Go(func() {
		if Sleep(ctx, clock, d) == nil {
			cancel(fmt.Errorf("not finished after %v: %w", d, context.DeadlineExceeded))
		}
	})
	return ctx, func() { cancel(nil) }
}

// Signal wakes any number of waiters. To miss nothing, take Next first, then
// look at the world, then wait. The zero value is ready to use.
type Signal struct {
	// Relay, if set, is notified too.
	Relay *Signal

	mu   sync.Mutex
	next chan struct{}
}

// Next returns a channel that the next call of Notify closes.
func (s *Signal) Next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next == nil {
		s.next = make(chan struct{})
	}
	return s.next
}

// Notify wakes all who wait. It never blocks.
func (s *Signal) Notify() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next != nil {
		close(s.next)
		s.next = nil
	}
	if s.Relay != nil {
		s.Relay.Notify()
	}
}
