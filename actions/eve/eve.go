// Package eve implements [actions.EVE] over an [actions.Host]. It knows an EVE
// node's markers, topics and programs.
package eve

import (
	"context"
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/addons"
	"github.com/nodefsm/nodefsm/actions/eve/internal/boot"
	"github.com/nodefsm/nodefsm/actions/eve/internal/cluster"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/eve/internal/maintenance"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/eve/internal/server"
	"github.com/nodefsm/nodefsm/actions/eve/internal/snapshot"
	"github.com/nodefsm/nodefsm/actions/eve/internal/upkeep"
	"github.com/nodefsm/nodefsm/actions/k3s"
)

// LogFile is the log whose last lines zedkube shows.
const LogFile = device.LogDir + "/k3s-install.log"

// Node is an EVE node's steps and daemons.
type Node struct {
	Steps actions.EVE
	// Programs are the daemons, named as the lifecycle's services are.
	Programs []actions.Program
	// K3s is those of the steps that are not EVE's own.
	K3s *k3s.Steps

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

// New returns the node's steps. It touches nothing.
func New(host actions.Host, settings actions.Settings, recall actions.Recall, log *zap.Logger) *Node {
	d := &device.Device{Host: host, Recall: recall, Settings: settings, Log: log}
	start, daemons, addOns := boot.Steps{Device: d}, server.New(d), addons.New(d)
	shared := daemons.K3s
	addOns.Share(shared.Watched)
	member, chores, snapshots := cluster.Steps{Device: d, K3s: shared}, upkeep.Steps{Device: d}, snapshot.Steps{Device: d, K3s: shared}
	maintainer := &maintenance.Steps{Device: d}
	return &Node{
		K3s: shared, device: d, addOns: addOns,
		Steps: actions.EVE{
			Host:     host,
			Observer: &observer{Device: d, k3s: shared, addOns: addOns, maintainer: maintainer},
			Booter:   start, Rebooter: start, Maintainer: maintainer, CPULender: &boot.Lender{Device: d},
			Adopter:   adopter{Device: d, k3s: shared},
			Restarter: shared, RuntimeHealer: shared, Follower: shared, Renamer: addOns,
			Installer: shared, Updater: shared, Overrider: shared, Referee: shared, Rewinder: shared, Healer: shared,
			TurnTaker: shared, SpaceKeeper: shared, TokenFollower: shared, BackupKeeper: shared, MemberHealer: shared,
			Snapshotter: snapshots, SnapshotKeeper: snapshots, AsideKeeper: asideKeeper{shared, d},
			AddOnInstaller: addOns, AddOnKeeper: addOns, AddOnMender: addOns, AddOnChores: addOns, ComponentUpdater: componentUpdater{addOns, shared}, TieBreaker: addOns,
			Monitor: monitor{shared, addOns}, AddOnRestorer: addOns,
			Converter: member, Founder: member, Joiner: member, Leaver: member, LeaveConfirmer: member, ClusterChores: member,
			NodeChores: nodeChores{Steps: chores, server: daemons},
		},
		Programs: []actions.Program{daemons.Containerd(), daemons.Server(), daemons.DHCP(), chores.VNC(), chores.StaleMounts()},
	}
}

// Inputs lists the paths whose changes the steps want to hear of, beside those
// that wake chores.
func (n *Node) Inputs() []string {
	inputs := append(n.K3s.Inputs(),
		pillar.NodeInfoTopic, pillar.LaterNodeInfoTopic, device.ReleaseFile, device.BreakpointDir,
		string(device.StopFlag), string(device.LaterStopFlag), string(device.StartFlag),
		string(device.RestartFlag), string(device.ProxyOffFlag),
	)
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

type monitor struct {
	k3s    *k3s.Steps
	addOns *addons.Steps
}

func (m monitor) WatchNode(ctx context.Context) error {
	return m.k3s.WatchNodeWith(ctx, m.addOns.Inspector())
}

type nodeChores struct {
	upkeep.Steps
	server *server.Steps
}

func (c nodeChores) KeepCNI(ctx context.Context) error { return c.server.KeepCNI(ctx) }

func (c nodeChores) KeepNodePassword(ctx context.Context) error {
	return c.server.K3s.KeepNodePassword(ctx)
}

func (c nodeChores) RotateLogs(ctx context.Context) error {
	return errors.Join(c.server.K3s.RotateLogs(ctx), c.Steps.RotateLogs(ctx))
}

type componentUpdater struct {
	actions.ComponentUpdater
	k3s *k3s.Steps
}

func (u componentUpdater) BeginComponentUpdate(ctx context.Context) error {
	if err := u.ComponentUpdater.BeginComponentUpdate(ctx); err != nil {
		return err
	}
	u.k3s.BackUpBefore(ctx, "an update of the add-ons")
	return nil
}

type asideKeeper struct {
	*k3s.Steps
	device *device.Device
}

func (k asideKeeper) KeepStandalone(ctx context.Context) error {
	return k.device.KeepStandaloneData(ctx, actions.AsideBaseMode, "the standalone node's objects and volumes from before base mode")
}
