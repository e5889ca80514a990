package actionstest

import (
	"fmt"
	"iter"
	"runtime"
	"runtime/debug"
	"time"
)

// task is a coroutine, and what it waits for.
type task struct {
	clock *Clock
	body  func()

	// These outlast the body. A finished task is given another, so that its stack
	// does not have to grow again.
	resume func() (waits, _ bool)
	stop   func()
	yield  func(waits bool) bool

	until      time.Duration
	done, wake <-chan struct{}
}

func (t *task) ready(now time.Duration) bool {
	return t.until <= now || closed(t.wake) || closed(t.done)
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// turn runs the task until it waits or ends, and reports whether it waits.
func (t *task) turn() bool {
	if t.resume == nil {
		t.resume, t.stop = iter.Pull(t.run)
	}
	waits, _ := t.resume()
	return waits
}

func (t *task) run(yield func(bool) bool) {
	defer func() {
		// The panic goes on in the scheduler's goroutine, without this stack.
		if cause := recover(); cause != nil && !t.clock.stopped {
			panic(fmt.Sprintf("%v\n\n%s", cause, debug.Stack()))
		}
	}()
	t.yield = yield
	for t.body(); yield(false); {
		t.body()
	}
}

// pause gives the turn back. Goexit ends a task because, unlike a panic, it
// cannot be recovered from.
func (t *task) pause() {
	if !t.yield(true) {
		runtime.Goexit()
	}
}

// end unwinds a paused task. The Goexit spreads to the caller of stop, which
// therefore gets a goroutine of its own.
func (t *task) end() {
	if t.stop == nil {
		return
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		t.stop()
	}()
	<-ended
}
