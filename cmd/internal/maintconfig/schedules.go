package maintconfig

import (
	"time"

	"github.com/nodefsm/nodefsm/actions/calendar"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/maintenance"
)

// Occasion is a pass on which a message might be sent.
type Occasion struct {
	State fsm.State
	// First marks the first complete pass after a transition, and any later one that still owes its message.
	First bool
	// Since is the time of that transition, and LastSent is zero for never.
	Since, LastSent, Now time.Time
}

// Schedule reports whether a message is due.
type Schedule func(Occasion) bool

func scheduleTypes() types[Schedule] {
	return types[Schedule]{"periodic": periodic, "oneshot": oneshot, "scheduled": scheduled}
}

func periodic(m *mapping) Schedule {
	interval := m.get("interval").duration(time.Hour)
	return func(o Occasion) bool {
		// Storing a send causes a pass, so without a floor 0s would never stop.
		again := o.Now.Sub(o.LastSent) >= max(interval, time.Second)
		return o.First || o.State != maintenance.Operational && (again || o.LastSent.Before(o.Since))
	}
}

func oneshot(m *mapping) Schedule {
	delay := m.get("delay").duration(time.Minute)
	return func(o Occasion) bool {
		return !o.Since.IsZero() && o.Now.After(o.Since) && !o.LastSent.After(o.Since) && o.Now.Sub(o.Since) >= delay
	}
}

func scheduled(m *mapping) Schedule {
	instant, weekdays := m.need("instant").clock(), m.need("weekdays").weekdays()
	return func(o Occasion) bool {
		today := calendar.Midnight(o.Now)
		return weekdays.Has(o.Now) && o.Now.Sub(today) >= instant && o.LastSent.Before(today)
	}
}
