package server

import (
	"cmp"
	"context"
	"net/netip"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/k3s"
)

// cluster implements [k3s.Cluster] with what pillar publishes.
type cluster struct{ *device.Device }

func (c cluster) Join() (k3s.Join, error) {
	join, err := c.Device.Join()
	return k3s.Join{Cluster: join.Cluster, Interface: join.Interface, Token: join.Token, DeviceID: c.Identity().UUID}, err
}

func (c cluster) Wanted() bool {
	wish, _ := c.Wish() // an unknown one has no ID
	return wish.ID != "" && wish.ID == cmp.Or(c.Memory().Cluster.ID, wish.ID)
}

// WantedToken implements [k3s.TokenKeeper].
func (c cluster) WantedToken() k3s.Token {
	if wish, _ := c.Wish(); wish.ID != "" && wish.ID == c.Memory().Cluster.ID { // an unknown one has no ID
		return wish.Token
	}
	return ""
}

// KeepToken implements [k3s.TokenKeeper].
func (c cluster) KeepToken(token k3s.Token) error {
	join, err := c.Device.Join()
	if err != nil {
		return err
	}
	join.Token = token
	return c.SaveJoin(join)
}

func (c cluster) Serves(ctx context.Context, member netip.Addr) bool {
	return c.AskPeer(ctx, member, c.Memory().Cluster.ID).Serves
}

// controller implements [k3s.Controller].
type controller struct{ *device.Device }

// Report lets a failed download stand while it is tried again, and ends no update of an add-on.
func (c controller) Report(ctx context.Context, p k3s.Progress, failure string) error {
	last, _ := pillar.ReadUpdateStatus(c.FS) // what cannot be read has told nothing
	if p == k3s.Downloading && last.Progress == pillar.DownloadFailed || p == k3s.Idle && last.Component != pillar.K3s {
		return nil
	}
	return c.Device.Report(ctx, pillar.K3s, map[k3s.Progress]pillar.Progress{
		k3s.Downloading: pillar.Downloading, k3s.DownloadFailed: pillar.DownloadFailed, k3s.Switching: pillar.InProgress,
		k3s.Completed: pillar.Completed, k3s.Idle: pillar.Completed, k3s.Failed: pillar.Failed,
	}[p], failure)
}

// Delegated is true in base mode, where the cluster upgrades k3s by itself.
func (c controller) Delegated(ctx context.Context, due bool) (bool, error) {
	if !due || c.InBaseMode() || !c.Memory().Stage.Clustered() {
		return c.InBaseMode(), nil
	}
	join, err := c.Join()
	if err != nil || join.Type != actions.UnspecifiedCluster {
		return join.Type != actions.ReplicatedCluster, err
	}
	registered, err := c.Registered(ctx)
	return registered || err != nil, err
}

func (c controller) SeemsDelegated() bool {
	if c.InBaseMode() || !c.Memory().Stage.Clustered() {
		return c.InBaseMode()
	}
	join, _ := c.Join() // without them, a registration decides
	return join.Type == actions.BaseCluster || join.Type == actions.UnspecifiedCluster && files.Present(c.FS, actions.RegistrationFile)
}
