package machine

import (
	"context"
	"net/netip"
	"slices"

	"github.com/nodefsm/nodefsm/actions"
)

type routeWatch struct {
	ctx     context.Context
	changed *actions.Signal
}

// Routed reports whether the machine has a default route.
func (m *Machine) Routed() bool { return m.Address.IsValid() && !m.Unplugged }

// SetAddress is a DHCP server's giving the machine another address, or with zero none.
func (m *Machine) SetAddress(address netip.Addr) {
	m.Address = address
	m.announceRoutes()
}

// Unplug sets [Machine.Unplugged], which takes the default route but leaves the address.
func (m *Machine) Unplug(unplugged bool) {
	m.Unplugged = unplugged
	m.announceRoutes()
}

// WatchRoutes notifies changed of those two, until ctx or this boot ends.
func (m *Machine) WatchRoutes(ctx context.Context, changed *actions.Signal) {
	m.routeWatches = append(slices.DeleteFunc(m.routeWatches, func(w routeWatch) bool { return w.ctx.Err() != nil }), routeWatch{ctx, changed})
}

func (m *Machine) announceRoutes() {
	if !m.On() {
		return
	}
	for _, w := range m.routeWatches {
		if w.ctx.Err() == nil {
			w.changed.Notify()
		}
	}
}
