// Package eve implements [actions.EVE] over an [actions.Host]. It knows an EVE
// node's markers, topics and programs.
package eve

import (
	"context"
	"fmt"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/addons"
	"github.com/nodefsm/nodefsm/actions/eve/internal/boot"
	"github.com/nodefsm/nodefsm/actions/eve/internal/cluster"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/eve/internal/k3s"
	"github.com/nodefsm/nodefsm/actions/eve/internal/maintenance"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/eve/internal/restore"
	"github.com/nodefsm/nodefsm/actions/eve/internal/snapshot"
	"github.com/nodefsm/nodefsm/actions/eve/internal/upkeep"
)

// LogFile is the log whose last lines zedkube shows.
const LogFile = device.LogDir + "/k3s-install.log"

// Node is an EVE node's steps and daemons.
type Node struct {
	Steps actions.EVE
	// Programs are the daemons, named as the lifecycle's services are.
	Programs []actions.Program

	device *device.Device
	addOns *addons.Steps
}

// Check returns an error unless the file system is that of EVE's kube container.
func Check(fsys actions.FS) error {
	for _, name := range []string{device.PersistTypeFile, pillar.Root, "/persist"} {
		if _, err := fsys.Stat(name); err != nil {
			return fmt.Errorf("this is not an EVE node: %w", err)
		}
	}
	return nil
}

// IsK3sVersion reports whether text is the tag of a release that a node can
// install, such as v1.34.2+k3s1.
func IsK3sVersion(text string) bool { return pillar.IsK3sVersion(text) }

// New returns the node's steps. It touches nothing.
func New(host actions.Host, settings actions.Settings, recall actions.Recall, log *zap.Logger) *Node {
	d := &device.Device{Host: host, Recall: recall, Settings: settings, Log: log}
	start, server, addOns := boot.Steps{Device: d}, k3s.New(d), addons.New(d)
	member, chores := cluster.Steps{Device: d}, upkeep.Steps{Device: d}
	maintainer := &maintenance.Steps{Device: d}
	return &Node{
		device: d, addOns: addOns,
		Steps: actions.EVE{
			Host:     host,
			Observer: &observer{Device: d, k3s: server, addOns: addOns, maintainer: maintainer},
			Booter:   start, Rebooter: start, Maintainer: maintainer, CPULender: &boot.Lender{Device: d},
			Adopter:   adopter{Device: d, k3s: server},
			Installer: server, Updater: server, Overrider: server, Referee: server, Rewinder: server,
			Snapshotter: snapshot.Steps{Device: d}, SnapshotKeeper: snapshot.Steps{Device: d}, AsideKeeper: restore.Steps{Device: d},
			AddOnInstaller: addOns, AddOnKeeper: addOns, AddOnMender: addOns, AddOnChores: addOns, ComponentUpdater: addOns, TieBreaker: addOns,
			Converter: member, Founder: member, Joiner: member, Leaver: member, LeaveConfirmer: member, ClusterChores: member,
			NodeChores: nodeChores{Steps: chores, k3s: server},
		},
		Programs: []actions.Program{server.Containerd(), server.Server(), server.DHCP(), chores.VNC(), chores.StaleMounts()},
	}
}

// Inputs lists the paths whose changes the steps want to hear of, beside those
// that wake chores.
func (n *Node) Inputs() []string {
	inputs := []string{
		pillar.NodeInfoTopic, pillar.LaterNodeInfoTopic, device.ReleaseFile, device.OverrideFile, device.BreakpointDir,
		string(device.StopFlag), string(device.LaterStopFlag), string(device.StartFlag), device.K3sDir + "/data", device.RestoreRequest,
		string(device.RestartFlag), string(device.ProxyOffFlag),
	}
	if m := n.device.Settings.Maintenance; m.Reboot {
		inputs = append(inputs, m.Sentinel)
	}
	return inputs
}

// Name returns the name of the Kubernetes Node, or "" until the device has one.
func (n *Node) Name() string { return n.device.Identity().Node }

// Breakpoint returns nil, or what the node waits for while an operator's
// breakpoint of this name is set.
func (n *Node) Breakpoint(name string) error { return n.device.Breakpoint(name) }

// Hurry ends the pause after a component update or a tie-breaker that has failed.
func (n *Node) Hurry() { n.addOns.Hurry() }

type nodeChores struct {
	upkeep.Steps
	k3s *k3s.Steps
}

func (c nodeChores) KeepCNI(ctx context.Context) error          { return c.k3s.KeepCNI(ctx) }
func (c nodeChores) KeepNodePassword(ctx context.Context) error { return c.k3s.KeepNodePassword(ctx) }
