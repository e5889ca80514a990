package sim

import (
	"math"
	"net/netip"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

// membership is what has been done to a node's etcd member, and asked of it.
type membership struct {
	// corrupt is the name of its member, if that differs from the others or has an alarm over it.
	corrupt string
	// blamed is the release that it was trying alone then. Nothing tells it that this was not the cause.
	blamed string
	// chosen says that an operator has asked it to become the cluster, and needless that
	// the cluster had quorum then.
	chosen, needless bool
	// readdressed says that the controller has given it another address.
	readdressed bool
	// told lists the wishes whose token it has been shown.
	told []*eve.Cluster
	// fellows are its cluster's members, as of its last rest there.
	fellows []k3s.Member
}

// SpoilEtcd cuts the power, and leaves one of the files of the node's etcd with other content.
func (n *Node) SpoilEtcd(file, content string) {
	n.Disks.Sync()
	n.Cut(actionstest.LoseAll())
	if disk := n.Offline(); disk.Exists(file) && disk.Write(file, content, 0o600) == nil {
		n.Disks.Sync()
		n.world.Say(n.Name, "%s is spoiled", file)
		n.spoiled = file
	}
}

// CorruptEtcd has etcd find that the node's member differs from the others.
func (n *Node) CorruptEtcd() {
	if s := n.Server(); s != nil && s.RaiseCorrupt() {
		n.world.Say(n.Name, "etcd raises the alarm CORRUPT")
		n.ledger.corrupt = s.Member().Name
		if n.aloneOnTrial(s.Cluster) {
			n.ledger.blamed = s.Build
		}
	}
}

// DivergeEtcd has the data in the node's running etcd come to differ from the others', which etcd does not notice.
func (n *Node) DivergeEtcd() {
	m := n.Server().Member()
	m.Differs, n.ledger.corrupt = true, m.Name
	n.world.Say(n.Name, "its etcd comes to differ from the others")
}

func (n *Node) corrupt() bool {
	_, member := n.world.Fleet.ClusterOnDisk(n.disks())
	return member != "" && member == n.ledger.corrupt
}

// Readdress makes the controller give the node another cluster address. If that was the
// one to join at, it tells every node.
func (n *Node) Readdress(to netip.Prefix) {
	w, old := n.world, n.Wish
	w.Say(n.Name, "the controller gives it the address %v", to)
	founds := old != nil && n.Founds(old)
	n.ClusterAddress, n.ledger.readdressed = to, true
	if n.Follow(); founds {
		changed := *old
		changed.Founder = to.Addr()
		for _, peer := range w.Nodes {
			if peer.Wish == old {
				peer.Want(&changed)
			}
		}
	}
}

// AskRecovery does what "noderunner recover --yes" does, but for that command's own checks.
func (n *Node) AskRecovery(snapshot string) {
	n.world.Say(n.Name, "an operator asks it to become the cluster")
	c := n.world.listing(n)
	n.ledger.chosen, n.ledger.needless = true, c != nil && len(c.Members) > 1 && n.world.serves(c)
	machine.Must(n.Write(actions.RecoveryRequest, snapshot, 0o600))
}

// Recover is an operator who waits until the node would agree to become the cluster, and asks
// until it has begun. It reports whether that came about. One whose command has not seen
// the request stored, as after a power cut, asks again unless the node goes on by itself.
func (n *Node) Recover(snapshot string) bool {
	w, first := n.world, choose(snapshot == "", k3sflow.KeepEtcd, k3sflow.ReturnToSnapshot)
	before, cured := n.Entered(first), math.MaxInt
	for end := w.Site.Elapsed() + strandedWatch; w.violation == nil && w.Site.Elapsed() <= end; w.Pass(5 * time.Second) {
		stored := n.On() && (n.hasStored(first) || n.hasStored(k3sflow.ResetEtcd) || !n.Exists(actions.RecoveryRequest))
		switch entered := n.Entered(first); {
		case entered > before && !stored:
			before, cured = entered, n.Entered(k3sflow.EndCure)
		case entered > before, n.Entered(k3sflow.EndCure) > cured:
			return true
		case n.runner != nil && n.State() != "" && n.State() != k3sflow.ResetEtcd && n.Report().Quorum.Refusal(snapshot != "") == "":
			n.AskRecovery(snapshot)
		}
	}
	return false
}

// rescue is the operator whom a lost quorum calls for. A node that is left must say so, and
// must agree to be recovered if its data is whole, which must then work (I1).
func (w *World) rescue() {
	for _, n := range w.Nodes {
		var snapshot string
		switch c := w.holds(n); {
		case !n.On() || n.Wish == nil || n.ledger.member != n.Wish.ID:
			continue
		case w.lastRemoved(n.Wish.ID) == n && n.newestSnapshot() != "":
			snapshot = n.newestSnapshot()
		case c == nil || w.superseded(c) || !w.lostQuorum(c) || w.gone(n, c):
			continue
		}
		for end := w.Site.Elapsed() + strandedWatch; !n.saysQuorumLost() && w.Site.Elapsed() < end; { // it may have only just booted
			w.Pass(time.Minute)
		}
		switch {
		case !n.saysQuorumLost():
			n.violate("I1", "does not say that its cluster has lost its quorum%s", w.describe())
		case snapshot == "" && n.learns():
			continue
		case !n.Recover(snapshot):
			n.violate("I1", "cannot be recovered%s", w.describe())
		}
		w.run(patience, func() bool { return !n.resetting() }) // Await would not wait in a run with faults
		if w.awaitGoal(); w.violation == nil && n.stranded() {
			n.violate("I1", "is still without a cluster after its recovery%s", w.describe())
		}
		return
	}
}

// learns reports whether the node's etcd has yet to catch up with the cluster that it joins.
func (n *Node) learns() bool {
	c, name := n.world.Fleet.ClusterOnDisk(n.disks())
	return c != nil && slices.ContainsFunc(c.Members, func(m k3s.Member) bool { return m.Name == name && m.Learner })
}

// newestSnapshot names the last backup, if that is of the etcd of the cluster that the node is wanted in.
func (n *Node) newestSnapshot() string {
	name := n.Entry("backup")
	if c, _, _ := n.world.Fleet.ReadSnapshot(n.Files, path.Join(n.platform.asideDir, name, "files", actions.SnapshotFile)); n.world.clusterID(c) != n.Wish.ID {
		return ""
	}
	return name
}

func (n *Node) saysQuorumLost() bool {
	return n.runner != nil && slices.ContainsFunc(n.Report().Degraded, func(sentence string) bool { return strings.HasPrefix(sentence, "Quorum lost") })
}

// successors lists the clusters that a reset has made of this one's ID since.
func (w *World) successors(c *k3s.Cluster) (later []*k3s.Cluster) {
	i := slices.Index(w.Fleet.Clusters, c)
	for j := i + 1; i >= 0 && j < len(w.founded); j++ {
		if w.founded[j].reset && w.founded[j].id == w.founded[i].id {
			later = append(later, w.Fleet.Clusters[j])
		}
	}
	return later
}

// wasReset reports whether a later reset has ended a cluster's history.
func (w *World) wasReset(c *k3s.Cluster) bool { return len(w.successors(c)) > 0 }

// heirs lists the nodes that have a later history than this cluster's, and are not off for good.
func (w *World) heirs(c *k3s.Cluster) []*Node {
	later := w.successors(c)
	if later == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(w.Nodes), func(n *Node) bool { return n.retired || !slices.Contains(later, w.holds(n)) })
}

// lostTrack reports whether a founder that has left is wanted back in a cluster whose members
// have all moved since. The address to join at is its own, so it has nobody to ask.
func (n *Node) lostTrack(c *k3s.Cluster) bool {
	findable := func(peer *Node) bool {
		known := slices.ContainsFunc(n.ledger.fellows, func(m k3s.Member) bool { return m.Address == peer.ClusterAddress.Addr() })
		return !peer.retired && n.world.holds(peer) == c && (known || !peer.ledger.readdressed)
	}
	return n.ledger.left && n.ledger.member == "" && n.Founds(n.Wish) && !slices.ContainsFunc(n.world.Nodes, findable)
}

// superseded reports whether a cluster's members must give up its history for a later one.
func (w *World) superseded(c *k3s.Cluster) bool { return len(w.heirs(c)) > 0 }

// listing returns the cluster that the node has been at rest in, if that still lists it.
func (w *World) listing(n *Node) *k3s.Cluster {
	for _, c := range slices.Backward(w.Fleet.Clusters) {
		if w.clusterID(c) == n.ledger.member && !w.superseded(c) && slices.ContainsFunc(c.Members, func(m k3s.Member) bool { return m.Node == n.Name }) {
			return c
		}
	}
	return nil
}

func (w *World) serves(c *k3s.Cluster) bool {
	return slices.ContainsFunc(w.Nodes, func(n *Node) bool { s := n.Server(); return s != nil && s.Cluster == c && s.Ready() == nil })
}

// moved reports whether a cluster lists the node at an address that it no longer has.
func (n *Node) moved(c *k3s.Cluster) bool {
	return slices.ContainsFunc(c.Members, func(m k3s.Member) bool { return m.Node == n.Name && m.Address != n.ClusterAddress.Addr() })
}

// misled reports whether pillar, which can lag behind the controller, keeps the node on another address than its own.
func (n *Node) misled() bool { return len(n.Addresses) > 0 && !n.Has(n.ClusterAddress.Addr()) }

// Reset implements [k3s.Observer] (I11). Only a person makes a cluster of a part of one.
func (w k3sChecker) Reset(s *k3s.Server, from, made *k3s.Cluster) {
	n := w.node(s.Machine)
	if c := w.listing(n); c != nil {
		others := slices.ContainsFunc(c.Members, func(m k3s.Member) bool { return m.Node != n.Name && !m.Learner && c.Find(kube.Node, m.Node) != nil })
		if others && !n.ledger.chosen {
			n.violate("I11", "makes itself the cluster, which has other members, and nobody has asked for that")
		} else if n.ledger.needless && w.serves(c) {
			n.violate("I11", "makes itself the cluster, though that has quorum")
		}
	} else if !n.ledger.chosen {
		n.violate("I11", "makes itself a cluster that it is no member of")
	}
	w.founded = append(w.founded, founding{id: w.clusterID(from), node: n.Name, reset: true})
	for _, peer := range w.Nodes { // their loss is I10's to judge
		peer.ledger.objects = slices.DeleteFunc(slices.Clone(peer.ledger.objects), func(name string) bool {
			return peer.ledger.member == n.ledger.member && made.Find(kube.ConfigMap, name) == nil
		})
	}
}

// checkShedding checks a member that takes its etcd away while it stays in its cluster (I2).
func (n *Node) checkShedding() {
	w, l := n.world, &n.ledger
	c := w.listing(n)
	if c == nil || l.chosen || w.wasReset(c) || n.aloneOnTrial(c) {
		return
	}
	own, name := w.Fleet.ClusterOnDisk(n.Files)
	listed := own == c && slices.ContainsFunc(c.Members, func(m k3s.Member) bool { return m.Name == name })
	token := c.TokenAt(name)
	locked := token != "" && n.Wish != nil && token != n.Wish.Token && token != k3s.StoredPassword(c.Store) &&
		!strings.Contains(n.Text(k3s.TokenFile), token) // it has no way to open its copy
	voters, holders := 0, 0
	for _, m := range c.Members {
		if peer := w.named(m.Node); !m.Learner {
			voters++
			holders += choose(peer != n && w.holds(peer) == c, 1, 0)
		}
	}
	switch {
	case listed && k3s.EtcdFlaw(n.Files) == nil && !n.corrupt() && !n.moved(c) && !n.misled() && !locked:
		n.violate("I2", "removes its etcd member, though its cluster %s is wanted", l.member)
	case own != nil && !listed, len(c.Members) == 1:
	case 2*holders <= voters && !w.serves(c):
		n.violate("I2", "removes its etcd member, though the others have no quorum")
	}
}

func (n *Node) resetting() bool {
	return slices.Contains([]fsm.State{k3sflow.KeepEtcd, k3sflow.ResetEtcd, k3sflow.ReturnToSnapshot}, n.State())
}
