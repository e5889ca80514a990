package k3s

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	apinet "k8s.io/apimachinery/pkg/util/net"
)

// nodeAddress returns the configured address, else that of flannel's configured
// interface, else that of the interface with the default route.
func (c config) nodeAddress() (netip.Addr, error) {
	if configured := c.get("node-ip"); configured != "" {
		ip, err := netip.ParseAddr(configured)
		if err != nil {
			return ip, fmt.Errorf("invalid node-ip: %w", err)
		}
		return ip, nil
	}
	if c.get("flannel-iface") != "" {
		_, ip, err := c.flannelInterface()
		return ip, err
	}
	chosen, err := apinet.ChooseHostInterface()
	ip, _ := netip.AddrFromSlice(chosen)
	return ip.Unmap(), err
}

// flannelInterface returns the configured interface, else the one with the
// default route, and its first IPv4 address.
func (c config) flannelInterface() (netlink.Link, netip.Addr, error) {
	var link netlink.Link
	var err error
	if name := c.get("flannel-iface"); name == "" {
		if link, err = defaultInterface(); err != nil {
			return nil, netip.Addr{}, fmt.Errorf("failed to get default interface: %w", err)
		}
	} else if link, err = netlink.LinkByName(name); err != nil {
		return nil, netip.Addr{}, fmt.Errorf("unable to find interface %s: %w", name, err)
	}
	addresses, err := netlink.AddrList(link, netlink.FAMILY_V4)
	for _, address := range addresses {
		if ip, _ := netip.AddrFromSlice(address.IP.To4()); ip.IsGlobalUnicast() || ip.IsLinkLocalUnicast() {
			return link, ip, nil
		}
	}
	return nil, netip.Addr{}, errors.Join(fmt.Errorf("failed to find IPv4 address for interface %s", link.Attrs().Name), err)
}

func defaultInterface() (netlink.Link, error) {
	routes, err := netlink.RouteList(nil, netlink.FAMILY_V4)
	for _, route := range routes {
		if route.Dst == nil || route.Dst.IP.Equal(net.IPv4zero) {
			return netlink.LinkByIndex(route.LinkIndex)
		}
	}
	return nil, errors.Join(errors.New("unable to find default route"), err)
}
