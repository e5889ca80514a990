package maintconfig

import (
	"time"

	"github.com/nodefsm/nodefsm/actions/calendar"
)

const day = calendar.Day

func (v value) weekdays() (days calendar.Weekdays) {
	for _, item := range v.list() {
		days[parse(item, calendar.AWeekday, calendar.ParseWeekday)] = true
	}
	return days
}

func (v value) clock() time.Duration { return parse(v, calendar.AClock, calendar.ParseClock) }

func (v value) date() string { return parse(v, calendar.ADate, calendar.ParseDate) }

// Elapsed returns the time between since and now that counts toward the wait.
func (w Wait) Elapsed(since, now time.Time) time.Duration {
	const week = 7 * day
	span := max(now.Sub(since), 0)
	var elapsed time.Duration
	for _, excluded := range w.Exclude {
		if !excluded {
			elapsed += span / week * day
		}
	}
	for t := now.Add(-(span % week)); t.Before(now); t = calendar.Midnight(t).Add(day) {
		if !w.Exclude.Has(t) {
			elapsed += min(calendar.Midnight(t).Add(day).Sub(t), now.Sub(t))
		}
	}
	return elapsed
}
