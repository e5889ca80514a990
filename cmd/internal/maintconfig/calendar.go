package maintconfig

import (
	"slices"
	"strings"
	"time"
)

const day = 24 * time.Hour

// Weekdays is a set of days of the week, in UTC.
type Weekdays [7]bool

// Has reports whether t falls on one of the days.
func (w Weekdays) Has(t time.Time) bool { return w[t.UTC().Weekday()] }

func (v value) weekdays() (days Weekdays) {
	for _, item := range v.list() {
		parse(item, "a weekday such as mon or Monday", func(text string) (_ struct{}, ok bool) {
			for d := range days {
				if name := time.Weekday(d).String(); strings.EqualFold(text, name) || strings.EqualFold(text, name[:3]) {
					days[d], ok = true, true
				}
			}
			return struct{}{}, ok
		})
	}
	return days
}

// clock reads HH:MM as the time since midnight.
func (v value) clock() time.Duration {
	return parse(v, "a time of day from 00:00 to 23:59", func(text string) (time.Duration, bool) {
		t, err := time.Parse("15:04", text)
		return time.Duration(t.Hour())*time.Hour + time.Duration(t.Minute())*time.Minute, err == nil
	})
}

const dateLayout = "Jan 2"

func (v value) date() string {
	return parse(v, "a date such as Dec 24", func(text string) (string, bool) {
		t, err := time.Parse(dateLayout, text)
		return t.Format(dateLayout), err == nil
	})
}

func midnight(t time.Time) time.Time { return t.Truncate(day) }

// Open reports whether now is inside the window.
func (w TimeWindow) Open(now time.Time) bool {
	clock := now.Sub(midnight(now))
	return w.Start < clock && clock < w.End && w.Weekdays.Has(now) && !slices.Contains(w.Exclude, now.UTC().Format(dateLayout))
}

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
	for t := now.Add(-(span % week)); t.Before(now); t = midnight(t).Add(day) {
		if !w.Exclude.Has(t) {
			elapsed += min(midnight(t).Add(day).Sub(t), now.Sub(t))
		}
	}
	return elapsed
}
