// Package eve models what surrounds the runner on an EVE device: the kube
// container's image and its programs, pillar, the controller that pillar
// follows, and the servers that releases come from.
package eve

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

// ClusterType is EVE's number for a kind of cluster.
type ClusterType int

// The kinds of cluster that a controller asks for.
const (
	Unspecified ClusterType = iota
	Base
	Replicated
)

// Cluster is a controller's wish. It is never changed once given to a device.
type Cluster struct {
	ID, Token string
	Type      ClusterType
	// Founder is the cluster address of the bootstrap node.
	Founder netip.Addr
	// TieBreaker is a device's UUID, or empty.
	TieBreaker string
	// Registers says that the founder is given a registration manifest.
	Registers bool
}

// Controller is the controller and the devices that it manages.
type Controller struct {
	Devices []*Device
	// Clusters are all that NewCluster has made.
	Clusters []*Cluster
	// Components says how each add-on, by its name for update-component, takes an update.
	Components map[string]Update
	// OnPublish hears each change of the cluster that a device's pillar
	// publishes as its configuration. Nil is none.
	OnPublish func(d *Device, c *Cluster)
	// OnGap hears when a device's cluster topics vanish or return.
	OnGap func(d *Device)
	// OnReboot is what the reboot program does.
	OnReboot func(d *Device)

	fleet *k3s.Fleet
}

// NewController installs the programs of EVE's image at a site.
func NewController(site *machine.Site, fleet *k3s.Fleet) *Controller {
	c := &Controller{Components: map[string]Update{}, fleet: fleet}
	c.install(site)
	return c
}

// Clone copies the controller of a site that is switched off to a clone of the site.
func (c *Controller) Clone(site *machine.Site, fleet *k3s.Fleet) *Controller {
	copied := NewController(site, fleet)
	copied.Clusters, copied.Components = slices.Clip(c.Clusters), maps.Clone(c.Components)
	for i, d := range c.Devices {
		device := *d
		device.Machine, device.controller = site.Machines[i], copied
		copied.Devices = append(copied.Devices, &device)
	}
	return copied
}

// Onboard adds a device. Its name at the controller is the machine's, but
// capitalised, as people write them.
func (c *Controller) Onboard(m *machine.Machine, clusterAddress netip.Prefix) *Device {
	d := &Device{Machine: m, ClusterAddress: clusterAddress, controller: c}
	c.Devices = append(c.Devices, d)
	return d
}

// NewCluster returns a wish with an ID and a token of its own.
func (c *Controller) NewCluster(kind ClusterType, founder *Device) *Cluster {
	n := len(c.Clusters) + 1
	cluster := &Cluster{
		ID: fmt.Sprintf("c1c1c1c1-0000-4000-8000-%012d", n), Token: fmt.Sprintf("simulatedClusterToken%04d", n),
		Type: kind, Founder: founder.ClusterAddress.Addr(), Registers: kind == Base,
	}
	c.Clusters = append(c.Clusters, cluster)
	return cluster
}

func (c *Controller) device(m *machine.Machine) *Device {
	return c.Devices[slices.IndexFunc(c.Devices, func(d *Device) bool { return d.Machine == m })]
}
