package sim

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/states/k3sflow"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

// turn is what the checks of planned stops remember of a node (I11).
type turn struct {
	// spared says that the others had quorum without it, when it last set out to stop.
	spared bool
	// answered has when each member last told it of a leader, unless it has been silent since.
	answered map[netip.Addr]time.Duration
	// deserters had left their trials undecided, when it last set out to stop.
	deserters []*Node
	// stopped is the healthy k3s that it has stopped, until it is running again.
	stopped *k3s.Server
	// bad is the last release or override that does not work, and that it has stopped a healthy k3s for.
	bad   string
	badIn *k3s.Cluster
}

// plansStop reports whether a state takes a member out by choice. All else that the
// checks go by is the models'.
func plansStop(state fsm.State) bool {
	return slices.Contains([]fsm.State{k3sflow.BackUpK3s, k3sflow.StageOverride, k3sflow.StopK3s, k3sflow.Defragment, lifecycle.MaintenanceReboot}, state)
}

// healthyMember returns the node's k3s, if that serves a cluster which takes writes.
func (n *Node) healthyMember() *k3s.Server {
	if s := n.Server(); s != nil && s.Cluster != nil && s.Ready() == nil && !s.Cluster.Alarmed() {
		return s
	}
	return nil
}

func (n *Node) noteTurn(step fsm.Step) {
	switch s := n.healthyMember(); {
	case step.To == k3sflow.Running:
		n.turn.stopped = nil
	case !plansStop(step.To), step.Resumed, step.From == step.To:
	case s == nil:
		n.turn.spared = true
	default:
		spared, voters := s.Cluster.Spares(s)
		n.turn.spared = spared || 2*n.justAnswered(s.Cluster) > voters
		n.turn.deserters = slices.DeleteFunc(slices.Clone(n.world.Nodes), func(peer *Node) bool { return !peer.leftUndecided() })
	}
}

// justAnswered counts the other voters that have answered in this very instant. One can still
// fail before the runner's next step, and no further question would rule that out.
func (n *Node) justAnswered(c *k3s.Cluster) (count int) {
	for _, m := range c.Members {
		if at, ok := n.turn.answered[m.Address]; ok && at == n.Site.Elapsed() && !m.Learner && m.Node != n.Name {
			count++
		}
	}
	return count
}

// overheardEtcd notes the members' answers for [Node.justAnswered].
type overheardEtcd struct {
	actions.Etcd
	node *Node
	at   netip.Addr
}

func (e overheardEtcd) At(address netip.Addr) actions.Etcd {
	return overheardEtcd{e.Etcd.At(address), e.node, address}
}

func (e overheardEtcd) Status(ctx context.Context) (actions.EtcdStatus, error) {
	status, err := e.Etcd.Status(ctx)
	if delete(e.node.turn.answered, e.at); status.Leader != 0 {
		e.node.turn.answered[e.at] = e.node.Site.Elapsed()
	}
	return status, err
}

// checkStop checks that a planned stop leaves a cluster of three or more its quorum. A
// member that has failed since the runner decided on it is bad luck, and one that was
// stopped on purpose is not.
func (n *Node) checkStop(doing string) {
	s := n.healthyMember()
	if s == nil || !plansStop(n.state) {
		return
	}
	n.turn.stopped = s
	var beside *Node
	var doomed []*k3s.Server
	for _, peer := range n.world.Nodes {
		if stopped, now := peer.turn.stopped, peer.healthyMember(); peer != n && stopped != nil && stopped.Cluster == s.Cluster && (now == nil || now == stopped) {
			beside, doomed = peer, append(doomed, stopped)
		}
	}
	switch spared, voters := s.Cluster.Spares(s, doomed...); {
	case spared || voters < 3:
	case beside != nil:
		n.violate("I11", "%s during the turn of %s, which takes the cluster's quorum", doing, beside.Name)
	case !n.turn.spared:
		n.violate("I11", "%s, though the others have no quorum without it", doing)
	}
}

// checkCanary checks, as k3s starts, that a change which does not work is tried on no second member.
func (n *Node) checkCanary(s *k3s.Server) {
	var bad string
	switch {
	case n.turn.stopped == nil:
		return
	case n.world.Fleet.Defects[s.Build] != k3s.Sound:
		bad = s.Build
	case slices.Contains(s.Config["kubelet-arg"], badArgument):
		bad = BadOverride
	default:
		return
	}
	if n.turn.bad == bad && n.turn.badIn == n.turn.stopped.Cluster {
		return // its trial goes on
	}
	n.turn.bad, n.turn.badIn = bad, n.turn.stopped.Cluster
	for _, peer := range n.world.Nodes {
		silent := peer.leftUndecided() || slices.Contains(n.turn.deserters, peer)
		if peer != n && peer.turn.bad == bad && peer.turn.badIn == n.turn.badIn && !silent && (peer.K3sVersion == bad || peer.Override == bad) {
			n.violate("I11", "tries %q, which does not work, after %s has", bad, peer.Name)
		}
	}
}

// leftUndecided reports whether its cluster has removed it before its trial had a result.
func (n *Node) leftUndecided() bool {
	return n.turn.stopped != nil && n.turn.badIn != nil && !slices.ContainsFunc(n.turn.badIn.Members, func(m k3s.Member) bool { return m.Node == n.Name })
}

// Retry is "noderunner retry". A bad change may then reach another member.
func (n *Node) Retry() error {
	for _, peer := range n.world.Nodes {
		peer.turn.bad = ""
	}
	return n.runner.Retry()
}
