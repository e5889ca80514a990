package actionstest

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
)

// ErrTimeLimit says that a [Scheduler.Run] used up its virtual time.
var ErrTimeLimit = errors.New("virtual time limit reached")

// ErrSpin says that tasks keep running while no virtual time passes, which on
// a real machine is a busy loop.
var ErrSpin = errors.New("a task spins without time passing")

// maxTurns is how many turns may be taken at one instant before that is a spin.
const maxTurns = 50_000

// Scheduler runs the tasks of its clocks one at a time. Virtual time passes
// only when every task waits. The zero value is ready to use.
type Scheduler struct {
	// Shuffle, if set, picks which of several ready tasks runs next. Otherwise
	// the one that has waited longest does.
	Shuffle *rand.Rand

	elapsed time.Duration
	turns   int
	waiting []*task // longest waiting first
	idle    []*task
	running *task
	timers  []timer // soonest first
	reap    bool    // a clock has stopped since its tasks were last looked for
}

type timer struct {
	at   time.Duration
	fire func()
}

// Elapsed returns the virtual time that has passed.
func (s *Scheduler) Elapsed() time.Duration { return s.elapsed }

// After calls fire when d has passed. It is cheaper than a task, and must not wait.
func (s *Scheduler) After(d time.Duration, fire func()) {
	at := s.deadline(d)
	i, _ := slices.BinarySearchFunc(s.timers, at, func(t timer, at time.Duration) int {
		return cmp.Or(cmp.Compare(t.at, at), -1)
	})
	s.timers = slices.Insert(s.timers, i, timer{at, fire})
}

// Run runs tasks until done returns true. It asks whenever all tasks wait. It
// gives [ErrTimeLimit] once limit has passed, or [ErrSpin]. A task's panic
// passes through Run.
func (s *Scheduler) Run(limit time.Duration, done func() bool) error {
	end := s.deadline(limit)
	for {
		if err := s.drain(); err != nil {
			return err
		}
		if done() {
			return nil
		}
		next := s.nextEvent()
		if next > end || next == actions.Forever {
			s.elapsed, s.turns = end, 0
			return fmt.Errorf("%w after %v", ErrTimeLimit, limit)
		}
		if next > s.elapsed {
			s.elapsed, s.turns = next, 0
		}
	}
}

// Close ends every task, as [Clock.Stop] does.
func (s *Scheduler) Close() {
	for _, t := range s.waiting {
		t.clock.Stop()
	}
	s.endStopped()
	for _, t := range s.idle {
		t.stop()
	}
	s.timers, s.idle = nil, nil
}

// drain runs everything that is ready at this instant.
func (s *Scheduler) drain() error {
	for {
		s.endStopped()
		if s.turns++; s.turns > maxTurns {
			return fmt.Errorf("%w, at %v", ErrSpin, s.elapsed)
		}
		if len(s.timers) > 0 && s.timers[0].at <= s.elapsed {
			due := s.timers[0]
			s.timers = slices.Delete(s.timers, 0, 1)
			due.fire()
			continue
		}
		t := s.takeReady()
		if t == nil {
			return nil
		}
		s.running = t
		waits := t.turn()
		s.running = nil
		if waits {
			s.waiting = append(s.waiting, t)
		} else {
			s.idle = append(s.idle, t)
		}
	}
}

func (s *Scheduler) takeReady() *task {
	first := 0
	if s.Shuffle != nil && len(s.waiting) > 0 {
		first = s.Shuffle.IntN(len(s.waiting))
	}
	for n := range s.waiting {
		i := (first + n) % len(s.waiting)
		if t := s.waiting[i]; t.ready(s.elapsed) {
			s.waiting = slices.Delete(s.waiting, i, i+1)
			return t
		}
	}
	return nil
}

func (s *Scheduler) nextEvent() time.Duration {
	next := actions.Forever
	if len(s.timers) > 0 {
		next = s.timers[0].at
	}
	for _, t := range s.waiting {
		if t.ready(s.elapsed) {
			return s.elapsed
		}
		next = min(next, t.until)
	}
	return next
}

func (s *Scheduler) endStopped() {
	for s.reap {
		s.reap = false
		var stopped []*task
		s.waiting = slices.DeleteFunc(s.waiting, func(t *task) bool {
			if t.clock.stopped {
				stopped = append(stopped, t)
			}
			return t.clock.stopped
		})
		for _, t := range stopped {
			t.end()
		}
	}
}

func (s *Scheduler) deadline(d time.Duration) time.Duration {
	return s.elapsed + min(max(d, 0), actions.Forever-s.elapsed)
}
