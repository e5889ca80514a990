package system

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/nodefsm/nodefsm/actions"
)

func (network) HasAddress(address netip.Addr) (bool, error) {
	all, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return false, fmt.Errorf("list addresses: %w", err)
	}
	return slices.ContainsFunc(all, func(a netlink.Addr) bool { return a.IP.Equal(address.AsSlice()) }), nil
}

// EnsureDeadEnd makes a bridge without ports, since any kernel that runs pods has those.
func (n network) EnsureDeadEnd(name string, address netip.Addr, routed netip.Prefix) error {
	const lastResort = 1 << 30 // the route's metric
	link := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs()}
	link.Name, link.Flags = name, net.FlagUp
	if err := netlink.LinkAdd(link); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("add link %s: %w", name, err)
	}
	if err := n.EnsureAddress(name, netip.PrefixFrom(address, address.BitLen())); err != nil || !routed.IsValid() {
		return err
	}
	made, err := netlink.LinkByName(name)
	if err == nil {
		err = netlink.RouteAdd(&netlink.Route{LinkIndex: made.Attrs().Index, Dst: ipNet(routed), Scope: netlink.SCOPE_LINK, Priority: lastResort})
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("route %v to %s: %w", routed, name, err)
	}
	return nil
}

// WatchRoutes hears of links too, since one that goes down loses its routes unannounced.
func (network) WatchRoutes(ctx context.Context, changed *actions.Signal) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return fmt.Errorf("watch the routes: %w", err)
	}
	socket := os.NewFile(uintptr(fd), "netlink")
	const groups = unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_IFADDR | unix.RTMGRP_IPV6_ROUTE
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}); err != nil {
		return errors.Join(fmt.Errorf("watch the routes: %w", err), socket.Close())
	}
	context.AfterFunc(ctx, func() { _ = socket.Close() })
	go func() {
		var head [1]byte // only the arrival of a message counts, or the loss of some
		for {
			if _, err := socket.Read(head[:]); err != nil && !errors.Is(err, unix.ENOBUFS) {
				return
			}
			changed.Notify()
		}
	}()
	return nil
}
