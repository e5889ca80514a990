package system

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Listening binds the port and does not listen on it, which keeps no server from doing so. To read
// /proc/net/tcp instead would walk a hash table that grows with the machine's memory.
func (network) Listening(port uint16) (bool, error) {
	err := tryBind(unix.AF_INET, &unix.SockaddrInet4{Port: int(port)})
	if err == nil {
		err = tryBind(unix.AF_INET6, &unix.SockaddrInet6{Port: int(port)})
	}
	if taken := errors.Is(err, unix.EADDRINUSE); taken || err == nil || errors.Is(err, unix.EAFNOSUPPORT) { // a kernel may lack IPv6
		return taken, nil
	}
	return false, fmt.Errorf("try port %d: %w", port, err)
}

func tryBind(family int, address unix.Sockaddr) error {
	socket, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	if err := unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err != nil {
		return err
	}
	return unix.Bind(socket, address)
}

func (network) DefaultAddress() (netip.Addr, error) {
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		links, err := defaultLinks(family)
		if err != nil {
			return netip.Addr{}, fmt.Errorf("list routes: %w", err)
		}
		for _, index := range links {
			addresses, err := netlink.AddrList(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}, family)
			if err != nil {
				return netip.Addr{}, fmt.Errorf("list addresses: %w", err)
			}
			for _, address := range addresses {
				if ip, ok := netip.AddrFromSlice(address.IP); ok && ip.IsGlobalUnicast() {
					return ip.Unmap(), nil
				}
			}
		}
	}
	return netip.Addr{}, errors.New("no interface has both a default route and an address")
}

// defaultLinks returns the indexes of the links with a default route, best first.
func defaultLinks(family int) ([]int, error) {
	routes, err := netlink.RouteList(nil, family)
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(routes, func(a, b netlink.Route) int { return cmp.Compare(a.Priority, b.Priority) })
	var links []int
	for _, route := range routes {
		if route.Type != unix.RTN_UNICAST || !isDefault(route.Dst) {
			continue
		}
		if route.LinkIndex != 0 {
			links = append(links, route.LinkIndex)
		}
		for _, hop := range route.MultiPath {
			links = append(links, hop.LinkIndex)
		}
	}
	return links, nil
}

func isDefault(destination *net.IPNet) bool {
	if destination == nil {
		return true
	}
	ones, _ := destination.Mask.Size()
	return ones == 0
}

func (network) EnsureAddress(name string, address netip.Prefix) error {
	link, err := netlink.LinkByName(name)
	if err == nil {
		err = netlink.AddrAdd(link, &netlink.Addr{IPNet: ipNet(address)})
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("add address %v to %s: %w", address, name, err)
	}
	return nil
}

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

func (network) DeleteLink(name string) error {
	link, err := netlink.LinkByName(name)
	if err == nil {
		err = netlink.LinkDel(link)
	}
	if err == nil || errors.As(err, new(netlink.LinkNotFoundError)) || errors.Is(err, unix.ENODEV) {
		return nil
	}
	return fmt.Errorf("delete link %s: %w", name, err)
}
