package system

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

func (network) Listening(port uint16) (bool, error) {
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		found, err := listensIn(table, port)
		if found || err != nil && !errors.Is(err, fs.ErrNotExist) { // a kernel may lack IPv6
			return found, err
		}
	}
	return false, nil
}

// listensIn reads no further than the listeners, which the kernel lists first.
// For the rest it would walk a hash table that grows with the machine's memory.
func listensIn(table string, port uint16) (bool, error) {
	const listenState, lineSize = "0A", 256
	file, err := os.Open(table)
	if err != nil {
		return false, err
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	lines.Buffer(make([]byte, lineSize), bufio.MaxScanTokenSize)
	lines.Scan() // the heading
	for suffix := fmt.Sprintf(":%04X", port); lines.Scan(); {
		// The columns are number, local address, remote address and state.
		if f := strings.Fields(lines.Text()); len(f) < 4 || f[3] != listenState {
			break
		} else if strings.HasSuffix(f[1], suffix) {
			return true, nil
		}
	}
	return false, lines.Err()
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
