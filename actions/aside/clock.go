package aside

import "time"

const (
	// clockSetAfter is the uptime by which a wrong clock has been set.
	clockSetAfter = time.Hour
	// clockStep is the least change of the clock that matters to a [Lifetime].
	clockStep = time.Hour
	// unsetBefore is a year that only a clock which was never set comes before.
	unsetBefore = 2025
)

// clockWatch judges the wall clock by the uptime.
type clockWatch struct {
	// epoch is the wall time of uptime zero, as of the last look.
	epoch time.Time
	// steppedTo is the wall time after the last step. doubtedUntil is an uptime.
	steppedTo    time.Time
	doubtedUntil time.Duration
}

// now returns the wall time. It is not trusted for a whole [Lifetime] after the clock has been
// stepped, since either side of the step may be wrong.
func (p *Place) now() (now time.Time, trusted bool) {
	now, uptime, w := p.Clock.Now().Round(0), p.Clock.Uptime(), &p.watch
	epoch := now.Add(-uptime)
	stepped := !w.epoch.IsZero() && epoch.Sub(w.epoch).Abs() > clockStep
	if firstSet := uptime < clockSetAfter && w.epoch.Year() < unsetBefore; stepped && !firstSet {
		w.steppedTo, w.doubtedUntil = now, uptime+Lifetime
	}
	w.epoch = epoch
	return now, uptime >= max(clockSetAfter, w.doubtedUntil) && now.Year() >= unsetBefore
}

// Expired reports whether a [Lifetime] has passed since then, by a clock that is not in doubt.
// It is for data that is kept outside the Place.
func (p *Place) Expired(then time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	now, trusted := p.now()
	return trusted && now.Sub(then) >= Lifetime
}
