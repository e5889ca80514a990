// Package machine models computers: their power, disks, wall clocks, processes
// and the network between them.
//
// A modelled program is not a task. It is a chain of timers that belong to a
// [Process], so that it costs no goroutine and ends with its process.
package machine

import (
	"net/netip"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions/actionstest"
)

// Site is some machines on one switch, in one virtual time.
type Site struct {
	actionstest.Scheduler
	Machines []*Machine
	// Programs gives the behaviour of each [Executable], by its name.
	Programs map[string]Program
	// OnStep hears each [Machine.Step].
	OnStep func(m *Machine, what string)

	epoch time.Time // the true time when the scheduler started
}

// NewSite returns a site with no machine.
func NewSite(now time.Time) *Site {
	return &Site{Programs: map[string]Program{}, OnStep: func(*Machine, string) {}, epoch: now}
}

// Now returns the true time, which a machine's own clock may not show.
func (s *Site) Now() time.Time { return s.epoch.Add(s.Elapsed()) }

// Leap moves the true time on, while nothing else happens.
func (s *Site) Leap(d time.Duration) { s.epoch = s.epoch.Add(d) }

// Clone copies a site whose machines are all off. The copy has no programs.
func (s *Site) Clone() *Site {
	c := NewSite(s.Now())
	for _, m := range s.Machines {
		c.Machines = append(c.Machines, &Machine{Spec: m.Spec, Site: c, Disks: m.Disks.clone(), Boots: m.Boots})
	}
	return c
}

// Reaches reports whether packets pass between two machines.
func (m *Machine) Reaches(other *Machine) bool {
	return m.On() && other.On() && (m == other || !m.Unplugged && !other.Unplugged && m.Side == other.Side)
}

// Dial returns the machine that answers at an address, or nil.
func (m *Machine) Dial(address netip.Addr) *Machine {
	if address.IsLoopback() {
		return m
	}
	for _, other := range m.Site.Machines {
		if m.Reaches(other) && other.Has(address) {
			return other
		}
	}
	return nil
}

// Has reports whether the running machine has an address.
func (m *Machine) Has(address netip.Addr) bool {
	for _, prefixes := range m.Links {
		if slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Addr() == address }) {
			return true
		}
	}
	return address.IsValid() && address == m.Address || slices.Contains(m.Addresses, address)
}
