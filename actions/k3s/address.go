package k3s

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	// addressNote holds the address on which a standalone k3s was started, if that is the
	// runner's to follow.
	addressNote = actions.RunDir + "/k3s-address"
	// loneLink stands in for the uplink while there is no default route.
	loneLink = "nodefsm0"

	// uplinkPatience is how long an installed node waits for a network before it does without.
	uplinkPatience = 30 * time.Second
	// A new address is followed once it has lasted settleFirst. Each move within the last
	// flapMemory doubles that, up to settleMax.
	settleFirst, settleMax, flapMemory = 5 * time.Second, 10 * time.Minute, time.Hour

	noNetwork actions.Remedy = `No network: check the device's cable, its DHCP server and its network configuration. ` +
		`The node goes on as soon as it has the address.`
)

// loneAddress is reserved for documentation, so no network has it. The API takes no
// loopback or link-local address for an endpoint.
func loneAddress() netip.Addr { return netip.AddrFrom4([4]byte{203, 0, 113, 254}) }

// NodeAddress returns the address of a standalone node: the one that k3s was started on, or
// else that of the default route.
func NodeAddress(host actions.Host) (netip.Addr, error) {
	if address, err := netip.ParseAddr(text(host.FS, addressNote)); err == nil {
		return address, nil
	}
	return host.Network.DefaultAddress()
}

// chooseAddress returns the address on which a start is to be, or zero if the cluster or
// the operator chooses that. Its error completes "waiting for". With no default route, k3s
// and flannel die unless they are told an address and a link.
func (s *Steps) chooseAddress(patient bool) (none netip.Addr, err error) {
	if s.Memory().Stage.Clustered() {
		if join, err := s.Cluster.Join(); err == nil && !s.holds(join.Address.Addr()) {
			return none, noNetwork.Errorf("the network: no link has the cluster address %v", join.Address.Addr())
		}
		return none, nil
	}
	override, _ := s.override() // what cannot be read fails the start by itself
	m, _ := s.merge(dropIns{clusterDropIn: nil, takenDropIn: nil, overrideDropIn: override})
	if len(m["flannel-iface"]) > 0 {
		return none, nil
	}
	// etcd knows a member by its address.
	fixed := len(m["node-ip"])+len(m["cluster-init"])+len(m["server"]) > 0 || files.Present(s.FS, EtcdWAL)
	onlyIPv4 := !strings.Contains(strings.Join(m["cluster-cidr"], ""), ":")
	switch uplink, err := s.Network.DefaultAddress(); {
	case err == nil && fixed:
		return none, nil
	case err == nil:
		return uplink, nil
	case patient || fixed || s.isAgent() || !onlyIPv4 || !s.Past.PastFirstBoot():
		return none, noNetwork.Errorf("the network: %w", err)
	}
	return loneAddress(), nil
}

// networkWait is the part of one start's wait that is for the network.
type networkWait struct {
	*Steps
	// address is what chooseAddress has last returned.
	address netip.Addr
	// since is the uptime at which the wait began, if watching.
	since    time.Duration
	watching bool
}

// missing completes "waiting for". From when it first does, routes wake the wait, until ctx ends.
func (w *networkWait) missing(ctx context.Context) (err error) {
	firstStart := w.last().at.IsZero() // later, FollowNetwork has waited
	w.address, err = w.chooseAddress(firstStart && (!w.watching || w.Clock.Uptime()-w.since < uplinkPatience))
	if err != nil && !w.watching {
		w.since, w.watching = w.Clock.Uptime(), true
		w.tolerate("a watch on the routes", w.Network.WatchRoutes(ctx, w.Changes))
	}
	return err
}

// takeAddress makes an address of [Steps.chooseAddress] the one to follow.
func (s *Steps) takeAddress(address netip.Addr) error {
	if !address.IsValid() {
		return files.Remove(s.FS, addressNote)
	}
	if err := files.Update(s.FS, addressNote, []byte(address.String()), 0o644); err != nil || address != loneAddress() {
		return err
	}
	return s.tendLoneLink(address)
}

// holds takes an address that cannot be looked for to be there.
func (s *Steps) holds(address netip.Addr) bool {
	held, err := s.Network.HasAddress(address)
	return held || err != nil
}

// tendLoneLink keeps the link for as long as k3s is on it, or there is no default route. The
// kernel wants a route for a Service's address before kube-proxy's rules see the packet.
func (s *Steps) tendLoneLink(inUse netip.Addr) error {
	if _, err := s.Network.DefaultAddress(); err == nil && inUse != loneAddress() {
		if !s.holds(loneAddress()) {
			return nil
		}
		return s.Network.DeleteLink(loneLink)
	}
	m, err := s.merge(nil)
	if err != nil {
		return err
	}
	first, _, _ := strings.Cut(m.shared()["service-cidr"], ",")
	services, _ := netip.ParsePrefix(first) // k3s names a bad one
	return s.Network.EnsureDeadEnd(loneLink, loneAddress(), services)
}

// destination returns the address to which k3s must move, or zero. One that still works
// is kept, wherever the default route goes.
func (s *Steps) destination(inUse netip.Addr) netip.Addr {
	if !inUse.IsValid() || inUse != loneAddress() && s.holds(inUse) || s.last().outdated {
		return netip.Addr{}
	}
	uplink, _ := s.Network.DefaultAddress()
	if to := cmp.Or(uplink, loneAddress()); to != inUse {
		return to
	}
	return netip.Addr{}
}

// FollowNetwork implements [actions.Follower].
func (s *Steps) FollowNetwork(ctx context.Context) error {
	if err := s.Network.WatchRoutes(ctx, &s.routes); err != nil {
		return err
	}
	var settling damper
	for ctx.Err() == nil {
		wake := s.routes.Next()
		inUse, _ := netip.ParseAddr(text(s.FS, addressNote)) // with no note, there is nothing to follow
		if err := s.tendLoneLink(inUse); err != nil {
			return err
		}
		to := s.destination(inUse)
		left := settling.left(to, s.Clock.Uptime())
		switch {
		case left <= 0:
			s.outdate(fmt.Sprintf("the node's address was %v, and is now %v", inUse, to))
			continue
		case to.IsValid():
			actions.Waiting(ctx, fmt.Sprintf("the network to settle, before k3s moves from %v to %v", inUse, to))
		case inUse == loneAddress():
			actions.Waiting(ctx, actions.Obstacle(ctx, noNetwork.Errorf("the network, without which k3s runs on %v", inUse)))
		default:
			actions.Waiting(ctx, "")
		}
		s.Clock.Wait(ctx, left, wake)
	}
	return context.Cause(ctx)
}

// damper keeps an address that flaps from restarting k3s each time. Its times are uptimes.
type damper struct {
	to    netip.Addr
	since time.Duration
	moves []time.Duration
}

// left returns how much longer a destination must last. Once that is nothing, the move
// counts as made.
func (d *damper) left(to netip.Addr, now time.Duration) time.Duration {
	if to != d.to {
		d.to, d.since = to, now
	}
	if !to.IsValid() {
		return actions.Forever
	}
	d.moves = slices.DeleteFunc(d.moves, func(at time.Duration) bool { return now-at > flapMemory })
	settle := min(settleFirst<<len(d.moves), settleMax)
	if to == loneAddress() {
		settle = max(settle, uplinkPatience)
	}
	left := d.since + settle - now
	if left <= 0 {
		d.to, d.moves = netip.Addr{}, append(d.moves, now)
	}
	return left
}
