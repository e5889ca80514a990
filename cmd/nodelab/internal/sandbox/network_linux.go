package sandbox

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
)

const bridgeName = "switch"

// Port is one Ethernet interface of a node, cabled to the switch.
type Port struct {
	Name string
	MAC  net.HardwareAddr
	// Address and Gateway may be zero.
	Address netip.Prefix
	Gateway netip.Addr
}

// CreateSwitch makes the caller's network namespace the switch: a bridge with
// the given address, no uplink and no forwarding. It refuses to touch the
// namespace of the caller's parent.
func CreateSwitch(address netip.Prefix) error {
	own, err := os.Readlink("/proc/self/ns/net")
	parent, parentErr := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", os.Getppid()))
	if err = errors.Join(err, parentErr); err != nil {
		return err
	}
	if own == parent {
		return errors.New("the switch needs a network namespace of its own")
	}
	if err := os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("0"), 0); err != nil {
		return err
	}
	// Left to itself a bridge takes a port's MAC, and loses it when that node is cut.
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.HardwareAddr = bridgeName, net.HardwareAddr{2, 0, 0, 0, 0, 1}
	if err := netlink.LinkAdd(&netlink.Bridge{LinkAttrs: attrs}); err != nil {
		return fmt.Errorf("create the bridge: %w", err)
	}
	return Port{Name: bridgeName, Address: address}.raise()
}

// plug cables the port, in the network namespace of pid, to the switch.
func (p Port) plug(node string, pid int) error {
	bridge, err := netlink.LinkByName(bridgeName)
	if err != nil {
		return fmt.Errorf("find the switch: %w", err)
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MasterIndex, attrs.Flags = node+"-"+p.Name, bridge.Attrs().Index, net.FlagUp
	if stale, err := netlink.LinkByName(attrs.Name); err == nil {
		_ = netlink.LinkDel(stale) // the kernel may get there first, tearing down the last boot
	}
	cable := &netlink.Veth{LinkAttrs: attrs, PeerName: p.Name, PeerHardwareAddr: p.MAC, PeerNamespace: netlink.NsPid(pid)}
	if err := netlink.LinkAdd(cable); err != nil {
		return fmt.Errorf("create link %s: %w", attrs.Name, err)
	}
	return nil
}

// raise configures the port from inside its namespace.
func (p Port) raise() error {
	link, err := netlink.LinkByName(p.Name)
	if err == nil {
		err = netlink.LinkSetUp(link)
	}
	if err == nil && p.Address.IsValid() {
		network := &net.IPNet{IP: p.Address.Addr().AsSlice(), Mask: net.CIDRMask(p.Address.Bits(), p.Address.Addr().BitLen())}
		err = netlink.AddrAdd(link, &netlink.Addr{IPNet: network})
	}
	if err == nil && p.Gateway.IsValid() {
		err = netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Gw: p.Gateway.AsSlice()})
	}
	if err != nil {
		return fmt.Errorf("configure %s: %w", p.Name, err)
	}
	return nil
}

func raisePorts(ports []Port) error {
	// The ports share a switch, so each must answer ARP for its own address only.
	if err := os.WriteFile("/proc/sys/net/ipv4/conf/all/arp_ignore", []byte("1"), 0); err != nil {
		return err
	}
	for _, port := range append([]Port{{Name: "lo"}}, ports...) {
		if err := port.raise(); err != nil {
			return err
		}
	}
	return nil
}
