package k3s

import (
	"bytes"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

// strikesEach is how many failed starts an untried override gets in a conversion,
// and how many the good one then gets to show that it does better.
const strikesEach = 2

// suspicion is what speaks against an override that a conversion has used untried.
// Once the node runs, the override gets a trial like any other.
type suspicion struct {
	override string // its digest
	strikes  int
}

// passesOver reports whether the good override is used in place of the wanted one.
func (s *Steps) passesOver(wanted []byte) bool {
	doubt := s.last().suspicion
	return doubt.override == digest(wanted) && doubt.strikes/strikesEach == 1
}

// suspectOverride counts a failed start that has no other explanation.
func (s *Steps) suspectOverride() {
	wanted, wantedErr := s.wantedOverride()
	good, goodErr := files.Read(s.FS, s.Layout.GoodOverride, ConfigLimit)
	c := s.last().cause
	explained := c.lasting || c.keyless || len(c.stale) > 0 || c.circumstantial()
	if explained || wantedErr != nil || goodErr != nil || bytes.Equal(wanted, good) || !s.converting() {
		return
	}
	s.noteStart(func(last *start) {
		if last.suspicion.override != digest(wanted) {
			last.suspicion = suspicion{override: digest(wanted)}
		}
		last.suspicion.strikes++
	})
}

// Crashes less than crashGap apart are one series. The longest back-off is shorter.
const crashGap, crashesEnough = 15 * time.Minute, 5

// crashes is a series of them for which neither the host nor the cluster is to blame.
type crashes struct {
	release actions.K3sVersion
	count   int
	last    time.Duration // uptime
}

func (s *Steps) countCrash() {
	now, release := s.Clock.Uptime(), s.installed().version
	s.noteStart(func(last *start) {
		if c := last.cause; c.text == "" || c.lasting || c.circumstantial() || release != last.crashes.release || now-last.crashes.last > crashGap {
			last.crashes.count = 0
		}
		last.crashes = crashes{release, last.crashes.count + 1, now}
	})
}

func (s *Steps) keepsCrashing() bool {
	c := s.last().crashes
	return c.count >= crashesEnough && s.Clock.Uptime()-c.last <= crashGap && c.release == s.installed().version
}

// acquit ends the use of the good override, which keeps the node out of the cluster.
func (s *suspicion) acquit() {
	if s.strikes >= strikesEach {
		s.strikes = 2 * strikesEach
	}
}
