package k3s

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"syscall"

	"github.com/vishvananda/netlink"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/kube"
)

const (
	cniConfig = cniConfigDir + "/10-flannel.conflist"
	vxlanName = "flannel.1"
	podMTU    = 1450
)

// overlay does flannel's job: a bridge for the node's pods, and a vxlan to the
// other nodes' pods.
type overlay struct {
	node string
	link *netlink.Vxlan
	// routed holds the address last set up for each range of pod addresses.
	routed map[netip.Prefix]string
}

func (s *server) newOverlay() (*overlay, error) {
	device, ip, err := s.config.flannelInterface()
	if err != nil {
		return nil, fmt.Errorf("failed to find the interface: %w", err)
	}
	link := &netlink.Vxlan{LinkAttrs: netlink.NewLinkAttrs(), VxlanId: 1, Port: 8472, VtepDevIndex: device.Attrs().Index, SrcAddr: ip.AsSlice()}
	link.Name, link.MTU = vxlanName, podMTU
	if old, err := netlink.LinkByName(vxlanName); err == nil {
		if err := netlink.LinkDel(old); err != nil {
			return nil, err
		}
	}
	if err := netlink.LinkAdd(link); err != nil {
		return nil, fmt.Errorf("add %s: %w", vxlanName, err)
	}
	return &overlay{s.node, link, map[netip.Prefix]string{}}, errors.Join(
		os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0o644), masquerade(s.config.get("cluster-cidr")))
}

func masquerade(pods string) error {
	iptables := func(verb string) *exec.Cmd {
		return exec.Command("iptables", "-w", "-t", "nat", verb, "POSTROUTING", "-s", pods, "!", "-d", pods, "-j", "MASQUERADE")
	}
	if iptables("-C").Run() == nil {
		return nil
	}
	if out, err := iptables("-A").CombinedOutput(); err != nil {
		return fmt.Errorf("iptables: %w: %s", err, out)
	}
	return nil
}

// configurePods tells the flannel plugin the node's range, and containerd to use that plugin.
func (o *overlay) configurePods(node kube.Object) error {
	if node.Spec.PodCIDR == "" {
		return errors.New("the node has no pod CIDR yet")
	}
	for _, file := range []struct{ name, content string }{
		{subnetFile, "FLANNEL_SUBNET=" + node.Spec.PodCIDR + "\n"},
		{cniConfig, `{"name": "cbr0", "cniVersion": "0.4.0", "plugins": [{"type": "flannel"}, {"type": "portmap", "capabilities": {"portMappings": true}}]}` + "\n"},
	} {
		if old, _ := os.ReadFile(file.name); string(old) != file.content {
			if err := writeDurably(file.name, []byte(file.content)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (o *overlay) sync(nodes []kube.Object) error {
	var errs []error
	for _, node := range nodes {
		own := node.Metadata.Name == o.node
		if own {
			errs = append(errs, o.configurePods(node))
		}
		pods, err := netip.ParsePrefix(node.Spec.PodCIDR)
		address := internalIP(node)
		if err != nil || address == "" || o.routed[pods] == address {
			continue
		}
		if own {
			err = o.claim(pods)
		} else {
			err = o.route(pods, net.ParseIP(address))
		}
		if errs = append(errs, err); err == nil {
			o.routed[pods] = address
		}
	}
	return errors.Join(errs...)
}

func internalIP(node kube.Object) string {
	for _, address := range node.Status.Addresses {
		if address.Type == "InternalIP" {
			return address.Address
		}
	}
	return ""
}

// endpoint derives a node's addresses on the vxlan from its range, so that
// nodes need not tell each other.
func endpoint(pods netip.Prefix) (net.IP, net.HardwareAddr) {
	ip := pods.Addr().AsSlice()
	return ip, append(net.HardwareAddr{0x02, 0xf1}, ip[:4]...)
}

func (o *overlay) claim(pods netip.Prefix) error {
	ip, mac := endpoint(pods)
	// A new hardware address flushes the neighbours.
	clear(o.routed)
	return errors.Join(netlink.LinkSetHardwareAddr(o.link, mac),
		netlink.AddrReplace(o.link, &netlink.Addr{IPNet: netlink.NewIPNet(ip)}), netlink.LinkSetUp(o.link))
}

func (o *overlay) route(pods netip.Prefix, node net.IP) error {
	ip, mac := endpoint(pods)
	index := o.link.Index
	return errors.Join(
		netlink.NeighSet(&netlink.Neigh{LinkIndex: index, State: netlink.NUD_PERMANENT, IP: ip, HardwareAddr: mac}),
		netlink.NeighSet(&netlink.Neigh{LinkIndex: index, State: netlink.NUD_PERMANENT, IP: node, HardwareAddr: mac, Family: syscall.AF_BRIDGE, Flags: netlink.NTF_SELF}),
		netlink.RouteReplace(&netlink.Route{
			LinkIndex: index, Gw: ip, Flags: int(netlink.FLAG_ONLINK),
			Dst: &net.IPNet{IP: ip, Mask: net.CIDRMask(pods.Bits(), pods.Addr().BitLen())},
		}))
}
