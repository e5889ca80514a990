package maintconfig

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/nodefsm/nodefsm/states/maintenance"
)

// march returns a time in March 2026, whose 2nd is a Monday. It is not in UTC.
func march(day, hour, minute int) time.Time {
	return time.Date(2026, time.March, day, hour, minute, 0, 0, time.UTC).In(time.FixedZone("", -11*3600))
}

func TestTimeWindow(t *testing.T) {
	w := options(t, checkTypes(), "timeWindow", `{start: "8:00", end: "15:30", weekdays: [MON, tuesday], exclude: [mar 09]}`).(TimeWindow)
	for now, want := range map[time.Time]bool{
		march(2, 8, 0): false, march(2, 8, 1): true, march(3, 15, 29): true, march(3, 15, 30): false,
		march(4, 9, 0): false, march(9, 9, 0): false, march(16, 9, 0): true,
	} {
		assert.Equal(t, want, w.Open(now), now.UTC())
	}
}

func TestWait_StopsTheClockOnExcludedDays(t *testing.T) {
	w := options(t, checkTypes(), "waitExclude", "{duration: 1h, exclude: [sat, sun]}").(Wait)
	friday := march(6, 22, 0)
	for now, want := range map[time.Time]time.Duration{
		march(6, 21, 0): 0, march(6, 23, 0): time.Hour, march(7, 0, 1): 2 * time.Hour, march(8, 12, 0): 2 * time.Hour,
		march(9, 1, 0): 3 * time.Hour, march(23, 1, 0): 3*time.Hour + 10*day,
	} {
		assert.Equal(t, want, w.Elapsed(friday, now), now.UTC())
	}
	assert.Equal(t, time.Hour, w.Elapsed(march(7, 12, 0), march(9, 1, 0)), "begun on an excluded day")
	assert.Equal(t, 400*time.Hour, Wait{}.Elapsed(friday, friday.Add(400*time.Hour)))
}

func TestSchedules(t *testing.T) {
	noon, required := march(2, 12, 0), maintenance.Required
	ago := func(d time.Duration) time.Time { return noon.Add(-d) }
	const monday = `{instant: "12:00", weekdays: [mon]}`
	for name, c := range map[string]struct {
		kind, config string
		on           Occasion
		due          bool
	}{
		"periodic, new state":          {"periodic", "{}", Occasion{State: maintenance.Operational, First: true, LastSent: noon}, true},
		"periodic, operational":        {"periodic", "{}", Occasion{State: maintenance.Operational}, false},
		"periodic, too soon":           {"periodic", "{}", Occasion{State: required, LastSent: ago(59 * time.Minute)}, false},
		"periodic, an hour on":         {"periodic", "{}", Occasion{State: required, LastSent: ago(time.Hour)}, true},
		"periodic, the first was lost": {"periodic", "{}", Occasion{State: required, Since: ago(time.Minute), LastSent: ago(2 * time.Minute)}, true},
		"oneshot, too soon":            {"oneshot", "{}", Occasion{Since: ago(59 * time.Second)}, false},
		"oneshot, after a minute":      {"oneshot", "{}", Occasion{Since: ago(time.Minute), LastSent: ago(time.Hour)}, true},
		"oneshot, sent":                {"oneshot", "{delay: 0s}", Occasion{Since: ago(time.Hour), LastSent: ago(time.Minute)}, false},
		"scheduled, never sent":        {"scheduled", monday, Occasion{}, true},
		"scheduled, sent today":        {"scheduled", monday, Occasion{LastSent: ago(time.Hour)}, false},
		"scheduled, sent Feb 2":        {"scheduled", monday, Occasion{LastSent: ago(28 * day)}, true},
		"scheduled, too early":         {"scheduled", `{instant: "12:01", weekdays: [mon]}`, Occasion{}, false},
		"scheduled, wrong day":         {"scheduled", `{instant: "11:00", weekdays: [tue]}`, Occasion{}, false},
	} {
		c.on.Now = noon
		assert.Equal(t, c.due, options(t, scheduleTypes(), c.kind, c.config)(c.on), name)
	}
}
