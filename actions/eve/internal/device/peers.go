package device

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/internal/input"
)

// Each member's zedkube says on this port which cluster it serves.
const statusPort = 12346

// After searchAfter with no server, a node also asks the other addresses of its cluster's
// prefix, if that has at most searchBits for hosts. The one to join at may be gone for good.
const searchAfter, searchBits = 10 * time.Minute, 8

// AwaitServer returns a member of the node's cluster, other than the node, once
// one answers with that cluster's ID.
func (d *Device) AwaitServer(ctx context.Context) (netip.Addr, error) {
	var server, neighbour netip.Addr
	defer d.setForeign(false)
	for began := d.Clock.Uptime(); ; {
		var missing string
		server, missing = d.findServer(ctx)
		if missing != "" && d.Clock.Uptime()-began >= searchAfter {
			neighbour = d.askNeighbour(ctx, neighbour)
		}
		if ctx.Err() != nil {
			return server, context.Cause(ctx)
		}
		if actions.Waiting(ctx, missing); missing == "" {
			return server, nil
		}
		d.Clock.Wait(ctx, min(time.Second+(d.Clock.Uptime()-began)/30, 10*time.Second), nil)
	}
}

func (d *Device) findServer(ctx context.Context) (server netip.Addr, missing string) {
	join, err := d.Join()
	if err != nil {
		return server, input.Missing("the join parameters", err)
	}
	candidates := slices.DeleteFunc(slices.Concat([]netip.Addr{join.JoinServer}, d.Memory().Peers),
		func(a netip.Addr) bool { return a == join.Address.Addr() })
	if len(candidates) == 0 {
		return server, fmt.Sprintf("another cluster ID: this node is no member of cluster %s, knows no peer in it, and will not found it again", join.ID)
	}
	var remedy actions.Remedy
	for i, candidate := range candidates {
		answer := d.AskPeer(ctx, candidate, join.ID)
		if answer.Serves {
			return candidate, ""
		}
		if i == 0 {
			d.setForeign(answer.Foreign)
			remedy = founderUnreachable
			if answer.Foreign {
				remedy = wrongCluster
			}
			missing = fmt.Sprintf("node %v to serve cluster %s: %s", candidate, join.ID, answer.flaw)
		}
	}
	actions.Advise(ctx, remedy)
	return server, missing
}

// askNeighbour asks the address after last, and returns that. One that serves the cluster becomes a peer.
func (d *Device) askNeighbour(ctx context.Context, last netip.Addr) netip.Addr {
	join, err := d.Join()
	if err != nil || join.Address.Addr().BitLen()-join.Address.Bits() > searchBits {
		return last
	}
	next := last.Next()
	if !join.Address.Contains(next) {
		next = join.Address.Masked().Addr().Next()
	}
	if next != join.Address.Addr() && !slices.Contains(d.Memory().Peers, next) && d.AskPeer(ctx, next, join.ID).Serves {
		d.Tolerate("noting a peer", d.Amend(func(m actions.Memory) actions.Memory {
			m.Peers = append(slices.Clip(m.Peers), next)
			return m
		}))
	}
	return next
}

const (
	founderUnreachable actions.Remedy = `Founder unreachable: run "noderunner status" on that node, ` +
		`and check the cluster interface's cable, VLAN and firewall. This node keeps asking.`
	wrongCluster actions.Remedy = `Wrong cluster ID: that address belongs to another cluster, which this node will not join. ` +
		`Correct the join address or this device's cluster in the controller.`
)

// PeerAnswer is what a peer's zedkube says of a cluster.
type PeerAnswer struct {
	// Heard says that it answered at all, Serves that it serves that cluster, and
	// Foreign that it serves another.
	Heard, Serves, Foreign bool

	flaw string
}

// AskPeer asks a peer once.
func (d *Device) AskPeer(ctx context.Context, peer netip.Addr, want actions.ClusterID) PeerAnswer {
	ctx, cancel := actions.WithTimeout(ctx, d.Clock, 3*time.Second)
	defer cancel()
	body, err := d.Network.Fetch(ctx, actions.Request{URL: "http://" + netip.AddrPortFrom(peer, statusPort).String() + "/status"})
	if err != nil {
		return PeerAnswer{flaw: fmt.Sprintf("it is unreachable on port %d", statusPort)}
	}
	defer body.Close()
	answer, _ := io.ReadAll(io.LimitReader(body, 256)) // half an answer matches nothing
	switch id, member := strings.CutPrefix(strings.TrimSpace(string(answer)), "cluster:"); {
	case !member || !pillar.IsUUID(id):
		return PeerAnswer{Heard: true, flaw: "it is in no cluster yet"}
	case !strings.EqualFold(id, string(want)):
		return PeerAnswer{Heard: true, Foreign: true, flaw: "cluster ID differs, it serves " + id}
	}
	return PeerAnswer{Heard: true, Serves: true}
}

// FacesForeignCluster reports whether [Device.AwaitServer] is being answered
// with another cluster's ID.
func (d *Device) FacesForeignCluster() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.foreign
}

func (d *Device) setForeign(foreign bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.foreign = foreign
}
