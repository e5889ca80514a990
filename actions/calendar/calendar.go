// Package calendar says when work may begin. All of its times are in UTC.
package calendar

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Day is the length of one.
const Day = 24 * time.Hour

// What each of the parsers wants, for a message.
const (
	AWeekday = "a weekday such as mon or Monday"
	AClock   = "a time of day from 00:00 to 23:59"
	ADate    = "a date such as Dec 24"
)

const dateLayout = "Jan 2"

// Weekdays is a set of days of the week.
type Weekdays [7]bool

// Has reports whether t falls on one of the days.
func (w Weekdays) Has(t time.Time) bool { return w[t.UTC().Weekday()] }

// ParseWeekday reads a day's name, or its first three letters.
func ParseWeekday(text string) (day time.Weekday, ok bool) {
	for day := range time.Saturday + 1 {
		if name := day.String(); strings.EqualFold(text, name) || strings.EqualFold(text, name[:3]) {
			return day, true
		}
	}
	return 0, false
}

// ParseClock reads HH:MM as the time since midnight.
func ParseClock(text string) (sinceMidnight time.Duration, ok bool) {
	t, err := time.Parse("15:04", text)
	return time.Duration(t.Hour())*time.Hour + time.Duration(t.Minute())*time.Minute, err == nil
}

// ParseDate reads a month and a day, and spells them as [Window.Exclude] does.
func ParseDate(text string) (date string, ok bool) {
	t, err := time.Parse(dateLayout, text)
	return t.Format(dateLayout), err == nil
}

// Midnight returns the start of t's day.
func Midnight(t time.Time) time.Time { return t.Truncate(Day) }

// Window is a time of day on some days. One that ends before it starts goes on past
// midnight, and belongs to the day on which it opens.
type Window struct {
	// Start and End are counted from midnight.
	Start, End time.Duration
	Weekdays   Weekdays
	// Exclude lists the dates on which it does not open.
	Exclude []string
}

// Open reports whether now is inside the window.
func (w Window) Open(now time.Time) bool {
	day := Midnight(now.Add(-w.Start))
	length := (w.End - w.Start + Day) % Day
	since := now.Sub(day) - w.Start
	return 0 < since && since < length && w.Weekdays.Has(day) && !slices.Contains(w.Exclude, day.UTC().Format(dateLayout))
}

// Setting is a [Window] as a configuration file has it. The zero value is always open.
type Setting struct {
	Start string `yaml:"start,omitempty"`
	End   string `yaml:"end,omitempty"`
	// Weekdays defaults to all.
	Weekdays []string `yaml:"weekdays,omitempty"`
	Exclude  []string `yaml:"exclude,omitempty"`
}

// IsZero reports whether nothing is set.
func (s Setting) IsZero() bool { return s.Start+s.End == "" && len(s.Weekdays)+len(s.Exclude) == 0 }

// Parse returns the window. It tells fail of each mistake, by its key and list index.
func (s Setting) Parse(fail func(key, want string)) (w Window) {
	var starts, ends bool
	if w.Start, starts = ParseClock(s.Start); !starts {
		fail("start", AClock)
	}
	if w.End, ends = ParseClock(s.End); !ends {
		fail("end", AClock)
	} else if starts && w.Start == w.End {
		fail("end", "another time than start")
	}
	for day := range w.Weekdays {
		w.Weekdays[day] = len(s.Weekdays) == 0
	}
	for i, text := range s.Weekdays {
		if day, ok := ParseWeekday(text); ok {
			w.Weekdays[day] = true
		} else {
			fail(fmt.Sprint("weekdays.", i), AWeekday)
		}
	}
	for i, text := range s.Exclude {
		if date, ok := ParseDate(text); ok {
			w.Exclude = append(w.Exclude, date)
		} else {
			fail(fmt.Sprint("exclude.", i), ADate)
		}
	}
	return w
}

// Open reports whether now is inside the window. One with a mistake never opens.
func (s Setting) Open(now time.Time) bool {
	if s.IsZero() {
		return true
	}
	valid := true
	return s.Parse(func(_, _ string) { valid = false }).Open(now) && valid
}

func (s Setting) String() string {
	text := s.Start + " to " + s.End + " UTC"
	if len(s.Weekdays) > 0 {
		text += " on " + strings.Join(s.Weekdays, ", ")
	}
	return text
}
