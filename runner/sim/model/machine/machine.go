package machine

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
)

// Writeback is how long the kernel leaves a change unsynced.
const Writeback = 30 * time.Second

// Spec is what a machine is built from.
type Spec struct {
	// Name is also the Kubernetes node name, and UUID the device's.
	Name, UUID string
	// Address is on the interface that has the default route. It is zero while there is none.
	Address netip.Addr
	Arch    string
	// ZFS puts /var/lib on a volume of its own, and not in the vault.
	ZFS bool
	// Image is a volatile volume. Each boot gets a copy as its root.
	Image *actionstest.Volume
}

// Machine is one computer.
type Machine struct {
	Spec
	Site  *Site
	Disks Disks
	// Boots counts the times that it was powered on.
	Boots int
	// Unplugged cuts it off from the other machines and the internet.
	Unplugged bool
	// Side is its part of a network that is split. It reaches only machines on the same.
	Side int
	// Boot is nil while the machine is off.
	*Boot

	skew time.Duration
}

// Boot is all that a machine loses with its power.
type Boot struct {
	Files
	ID    string
	Clock *actionstest.Clock
	// Changes is notified when a daemon's processes change.
	Changes actions.Signal
	// Addresses are those besides [Spec.Address].
	Addresses []netip.Addr
	// Links holds the virtual network links, with their addresses.
	Links map[string][]netip.Prefix

	routeWatches []routeWatch
	processes    []*Process
	daemons      map[string]*Daemon
	lastPID      int
	dirty        bool
}

// Add adds a machine with blank disks, switched off.
func (s *Site) Add(spec Spec) *Machine {
	m := &Machine{Spec: spec, Site: s, Disks: newDisks()}
	s.Machines = append(s.Machines, m)
	return m
}

// On reports whether the machine has power.
func (m *Machine) On() bool { return m.Boot != nil }

// PowerOn boots the machine, with /persist mounted and the vault sealed.
func (m *Machine) PowerOn() {
	m.Boots++
	b := &Boot{
		ID:      fmt.Sprintf("b007%04x%s", m.Boots, m.UUID[8:]),
		Clock:   m.Site.NewClock(m.Now()),
		Links:   map[string][]netip.Prefix{},
		daemons: map[string]*Daemon{},
		lastPID: 100,
	}
	m.Boot = b
	b.FS = actionstest.NewFS(b.Clock, m.Image.Clone()).WithHook(func(e actionstest.Effect) error {
		if !e.Volatile {
			m.Dirtied()
		}
		return nil
	})
	Must(b.MkdirAll("/persist", 0o755))
	Must(b.Mount("/persist", m.Disks.Persist))
	Must(b.Write("/proc/sys/kernel/random/boot_id", b.ID+"\n", 0o444))
	Must(b.Write("/proc/sys/kernel/hostname", m.UUID+"\n", 0o644))
}

// Dirtied tells the kernel that a disk has something to write back.
func (m *Machine) Dirtied() {
	if b := m.Boot; !b.dirty {
		b.dirty = true
		m.After(Writeback, func() {
			b.dirty = false
			m.Disks.Sync()
		})
	}
}

// PowerOff cuts the power.
func (m *Machine) PowerOff(loss actionstest.Loss) {
	b := m.Boot
	b.Clock.Stop()
	m.Boot = nil
	for _, disk := range m.Disks.All() {
		disk.Cut(loss)
	}
	for _, p := range b.processes {
		p.vanish()
	}
}

// After calls f when d has passed, unless this boot has ended by then.
func (m *Machine) After(d time.Duration, f func()) {
	b := m.Boot
	m.Site.After(d, func() {
		if m.Boot == b {
			f()
		}
	})
}

// Now returns the machine's wall time.
func (m *Machine) Now() time.Time { return m.Site.Now().Add(m.skew) }

// SetNow makes the wall clock jump. The error lasts through reboots.
func (m *Machine) SetNow(now time.Time) {
	m.skew = now.Sub(m.Site.Now())
	if m.On() {
		m.Clock.SetNow(now)
	}
}

// Step announces that a modelled program has just changed something. A sweep
// cuts the power at each one, so a program lets time pass before its next.
func (m *Machine) Step(what string) { m.Site.OnStep(m, what) }

// Must panics on an error that only a mistake in a model can cause.
func Must(err error) {
	if err != nil {
		panic(err)
	}
}
