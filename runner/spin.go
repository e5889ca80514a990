package runner

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/fsm"
)

// A machine spins if it comes back to a state so often, each time within quickLap
// and with the same facts.
const spinLaps, quickLap = 3, time.Second

// laps finds the cycles that no check of the table can: those through actions
// which succeed and change nothing.
type laps struct {
	// trail has the last entry into each state, oldest first.
	trail []lap
	// imposed is the sum of the pauses so far, which do not count as a lap's time.
	imposed time.Duration
}

type lap struct {
	state fsm.State
	facts fsm.Facts
	at    time.Duration
	count int
}

// enter notes an entry into a state. If the machine spins, it returns why and how long to pause.
func (l *laps) enter(state fsm.State, facts fsm.Facts, now time.Duration) (pause time.Duration, err error) {
	this := lap{state: state, facts: facts, at: now - l.imposed}
	if i := slices.IndexFunc(l.trail, func(earlier lap) bool { return earlier.state == state }); i >= 0 {
		if last := l.trail[i]; this.at-last.at < quickLap && maps.Equal(facts, last.facts) {
			this.count = last.count + 1
		}
		if this.count >= spinLaps {
			pause = fsm.Backoff{First: time.Second, Max: time.Minute}.Delay(this.count - spinLaps + 1)
			err = spinError(append(slices.Clone(l.trail[i:]), this))
		}
		l.trail = slices.Delete(l.trail, i, i+1)
	}
	l.trail = append(l.trail, this)
	l.imposed += pause
	return pause, err
}

func spinError(cycle []lap) error {
	names := make([]string, len(cycle))
	for i, l := range cycle {
		names[i] = string(l.state)
	}
	return fmt.Errorf("the machine spins: it passes %s again and again, and no fact changes", strings.Join(names, " > "))
}
