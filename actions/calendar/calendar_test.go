package calendar

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// march returns a time in March 2026, whose 2nd is a Monday. It is not in UTC.
func march(day, hour, minute int) time.Time {
	return time.Date(2026, time.March, day, hour, minute, 0, 0, time.UTC).In(time.FixedZone("", 9*3600))
}

func TestOpen_PastMidnight(t *testing.T) {
	night := Setting{Start: "22:00", End: "2:00", Weekdays: []string{"MON"}, Exclude: []string{"mar 09"}}
	for now, want := range map[time.Time]bool{
		march(2, 1, 0): false, march(2, 21, 59): false, march(2, 22, 1): true, march(3, 1, 59): true,
		march(3, 2, 0): false, march(3, 23, 0): false, march(9, 23, 0): false, march(10, 1, 0): false, march(17, 1, 0): true,
	} {
		assert.Equal(t, want, night.Open(now), now.UTC())
	}
}

func TestOpen_WithLessSet(t *testing.T) {
	assert.True(t, Setting{}.Open(march(2, 0, 0)))
	assert.True(t, Setting{Start: "8:00", End: "9:00"}.Open(march(7, 8, 30)), "on any day")
	assert.False(t, Setting{Start: "8:00", End: "9:00", Exclude: []string{"soon"}}.Open(march(7, 8, 30)), "with a mistake")
}

func TestParse_NamesEachMistake(t *testing.T) {
	var keys []string
	note := func(key, _ string) { keys = append(keys, key) }
	Setting{End: "24:00", Weekdays: []string{"mon", "mo"}, Exclude: []string{"Feb 30"}}.Parse(note)
	Setting{Start: "3:00", End: "03:00"}.Parse(note)
	assert.Equal(t, []string{"start", "end", "weekdays.1", "exclude.0", "end"}, keys)
}
