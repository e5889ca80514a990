package sim

import (
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

// strandedWatch is how long nodes that cannot get what is wanted are watched for
// doing something rash.
const strandedWatch = 20 * time.Minute

// KeepOff cuts the node's power until the result is called.
func (n *Node) KeepOff(loss actionstest.Loss) (end func()) {
	n.keptOff++
	n.PowerOff(loss)
	return n.lasts("it is kept off", func() { n.keptOff--; n.PowerOn() })
}

// Retire cuts the node's power for good.
func (n *Node) Retire(loss actionstest.Loss) {
	n.world.Say(n.Name, "it is off for good")
	n.retired = true
	n.PowerOff(loss)
}

// LoseItsPeers keeps all other nodes off for a while.
func (n *Node) LoseItsPeers(d time.Duration) {
	for _, peer := range n.world.Nodes {
		if peer != n {
			n.Site.After(d, peer.KeepOff(actionstest.LoseAll()))
		}
	}
}

// disks returns the node's files, be it on or off.
func (n *Node) disks() machine.Files {
	if n.On() && n.Durable(varLib) {
		return n.Files
	}
	return n.Offline()
}

// holds returns the etcd cluster that counts a node as a member and that its
// k3s would start in, or nil.
func (w *World) holds(n *Node) *k3s.Cluster {
	c, name := w.Fleet.ClusterOnDisk(n.disks())
	if c == nil || n.ledger.begun || !slices.ContainsFunc(c.Members, func(m k3s.Member) bool { return m.Name == name }) {
		return nil
	}
	return c
}

// checkOneCluster checks that no other node is a member of another etcd cluster
// under the same ID (I5), be that node on or off.
func (n *Node) checkOneCluster(c *k3s.Cluster, doing string) {
	w := n.world
	id := w.clusterID(c)
	for _, rival := range w.Fleet.Clusters {
		if rival == c || w.clusterID(rival) != id || w.wasReset(c) || w.wasReset(rival) || w.stillborn(c) || w.stillborn(rival) {
			continue
		}
		for _, peer := range w.Nodes {
			if s := peer.Server(); peer != n && (w.holds(peer) == rival || s != nil && s.Cluster == rival) {
				n.violate("I5", "%s cluster %s a second time, beside that of %s", doing, id, peer.Name)
			}
		}
	}
}

// stillborn reports whether a cluster has lost its quorum for good, and is held only
// by nodes that never got a Node in it. Its founder may not know of those, and nothing
// has run on them. They must find their way into any next cluster of the founder (I1).
func (w *World) stillborn(c *k3s.Cluster) bool {
	holders := slices.DeleteFunc(slices.Clone(w.Nodes), func(n *Node) bool { return w.holds(n) != c })
	return len(holders) > 0 && w.lostQuorum(c) && !slices.ContainsFunc(holders, func(n *Node) bool { return c.Find(kube.Node, n.Name) != nil })
}

// stranded reports whether what the controller wants of the node is out of its
// reach: nobody may expect it to work (I1), but every other invariant holds.
func (n *Node) stranded() bool {
	w := n.world
	switch {
	case n.retired:
		return true
	case n.Wish == nil:
		return false
	}
	own := w.holds(n)
	if own != nil && w.clusterID(own) == n.Wish.ID && n.ledger.member == n.Wish.ID && !w.superseded(own) {
		return w.lostQuorum(own)
	}
	if own != nil && w.stillborn(own) && !slices.ContainsFunc(w.Nodes, func(peer *Node) bool { return w.holds(peer) != nil && w.holds(peer) != own }) {
		return true // its founder knew of it after all, and so founds no other
	}
	if w.lastRemoved(n.Wish.ID) != nil {
		return true
	}
	var c *k3s.Cluster
	for _, each := range w.Fleet.Clusters {
		if w.clusterID(each) == n.Wish.ID && !w.superseded(each) && slices.ContainsFunc(w.Nodes, func(peer *Node) bool {
			return w.holds(peer) == each || w.listing(peer) == each && k3s.EtcdFlaw(peer.disks()) != nil
		}) {
			c = each
		}
	}
	return c != nil && (w.lostQuorum(c) || n.lostTrack(c)) || slices.ContainsFunc(w.Nodes, func(peer *Node) bool {
		if peer == n || peer.Wish == nil || peer.Wish.ID != n.Wish.ID {
			return false
		} else if c == nil || w.holds(peer) != c {
			return c == nil && peer.retired
		}
		// etcd admits nobody while a voter is silent, and only a person removes one that has a Node.
		return peer.retired && c.Find(kube.Node, peer.Name) != nil || !peer.retired && own != c && n.skewedFrom(peer)
	})
}

// lastRemoved returns a node that a cluster has removed and that is wanted back, if no
// member is left to take it. Only a snapshot brings such a cluster back.
func (w *World) lastRemoved(id string) (removed *Node) {
	for _, n := range w.Nodes {
		if c := w.holds(n); c != nil && w.clusterID(c) == id {
			return nil
		}
		if !n.retired && n.Wish != nil && n.Wish.ID == id && n.ledger.member == id && n.disks().Exists(k3s.EtcdDir+"/tombstone") {
			removed = n
		}
	}
	return removed
}

// lostQuorum reports whether half of a cluster's voters are gone for good, or if all that
// are left have moved.
func (w *World) lostQuorum(c *k3s.Cluster) bool {
	left, voters, inPlace := 0, 0, false
	for _, m := range c.Members {
		if m.Learner {
			continue
		}
		voters++
		if n := w.named(m.Node); !w.gone(n, c) {
			left++
			inPlace = inPlace || !n.moved(c)
		}
	}
	return 2*left <= voters || voters > 1 && !inPlace
}

// gone reports whether a member is off for good, has left without its cluster's knowing, or
// has a damaged etcd that only the others could mend.
func (w *World) gone(n *Node, c *k3s.Cluster) bool {
	hurt := n.ledger.member != "" && (w.holds(n) != c || n.corrupt() || k3s.EtcdFlaw(n.disks()) != nil || n.lockedOut(c))
	return n.retired || n.ledger.left && w.holds(n) != c || hurt && (len(c.Members) > 1 || w.deserted(n, c))
}

// lockedOut reports whether a member's etcd has caught up with a token that the controller
// had replaced before the member could be told it.
func (n *Node) lockedOut(c *k3s.Cluster) bool {
	_, name := n.world.Fleet.ClusterOnDisk(n.disks())
	opens := func(wish *eve.Cluster) bool { return wish != nil && wish.Token == c.TokenAt(name) }
	return n.healthyMember() == nil && slices.ContainsFunc(n.world.Controller.Clusters, opens) &&
		!opens(n.Wish) && !slices.ContainsFunc(n.ledger.told, opens)
}

// watchToken notes a token that the node has had time to write down. Only pillar's status has it.
func (n *Node) watchToken() {
	const toWriteDown = 10 * time.Second
	c := n.Wish
	n.After(toWriteDown, func() {
		if c != nil && n.Status == c && !n.TopicsGone() && !n.TokenEncrypted && !slices.Contains(n.ledger.told, c) {
			n.ledger.told = append(slices.Clip(n.ledger.told), c)
		}
	})
}

// deserted reports whether a member's peers have taken themselves out of its etcd, and are still
// meant for it. With files that etcd cannot read, the member cannot know that it is the last.
func (w *World) deserted(n *Node, c *k3s.Cluster) bool {
	return k3s.EtcdFlaw(n.disks()) != nil && !w.founded[slices.Index(w.Fleet.Clusters, c)].reset &&
		slices.ContainsFunc(w.Nodes, func(peer *Node) bool { return peer != n && peer.Wish != nil && peer.Wish.ID == w.clusterID(c) })
}

func (w *World) named(name string) *Node {
	return w.Nodes[slices.IndexFunc(w.Nodes, func(n *Node) bool { return n.Name == name })]
}

// mourns reports whether a node that is off or has left for good is still in the node's
// cluster, whose add-ons then cannot be ready everywhere.
func (n *Node) mourns() bool {
	c := n.Server().Cluster
	return c != nil && slices.ContainsFunc(n.world.Nodes, func(peer *Node) bool {
		return (peer.retired || peer.stranded() || peer.ledger.left && peer.Wish == nil) && (c.Find(kube.Node, peer.Name) != nil || n.world.holds(peer) == c)
	})
}
