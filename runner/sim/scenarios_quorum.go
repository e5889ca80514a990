package sim

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

// quorumScenarios are those in which a member mends its etcd, or a cluster its quorum.
func quorumScenarios() []Scenario {
	return []Scenario{{
		Name: "member-repair", Doc: "One of three members has noise in etcd's file. It joins again, and keeps its Node.",
		From: Cluster(3), Prepare: startKnowingPeers,
		Play: keepingItsNode(func(n *Node) { n.SpoilEtcd(k3s.EtcdBackend, "noise") }),
	}, {
		Name: "member-corrupt", Doc: "etcd raises the alarm CORRUPT over one of three members, which joins again.",
		From: Cluster(3), Prepare: startKnowingPeers, Play: keepingItsNode((*Node).CorruptEtcd),
	}, {
		Name: "member-move", Doc: "The controller gives one of three members another cluster address.",
		From: Cluster(3), Prepare: startKnowingPeers,
		Play: keepingItsNode(func(n *Node) { n.Readdress(n.nextAddress()) }),
	}, {
		Name: "lone-move", Doc: "The controller gives the only member another cluster address.",
		From: Cluster(1), Prepare: startKnowingPeers,
		Play: keepingItsNode(func(n *Node) { n.Readdress(n.nextAddress()) }),
	}, {
		Name: "repair-without-quorum", Doc: "One of three members has noise in etcd's file while another is off. It joins again once that is back.",
		From: Cluster(3), Prepare: startKnowingPeers,
		Play: keepingItsNode(func(n *Node) {
			n.Site.After(3*time.Minute, n.world.Nodes[0].KeepOff(actionstest.LoseAll()))
			n.SpoilEtcd(k3s.EtcdBackend, "noise")
		}),
	}, {
		Name: "lone-repair", Doc: "The only member has noise in etcd's file. It goes back to its newest snapshot.",
		From: Cluster(1), Prepare: startKnowingPeers,
		Play: func(w *World) {
			w.Nodes[0].SpoilEtcd(k3s.EtcdBackend, "noise")
			w.Reach(w.Nodes[0], k3sflow.RewindEtcd)
		},
	}, {
		Name: "restore-etcd", Doc: "An operator takes the last of three members back to a snapshot. The other two return, and join it.",
		From: Cluster(3), Prepare: startKnowingPeers, Play: recoverAndReturn(func(n *Node) string { return n.Entry("backup") }),
	}, {
		Name: "recover", Doc: "An operator recovers the last of three members. The other two return together, and join it.",
		From: Cluster(3), Prepare: startKnowingPeers, Play: recoverAndReturn(func(*Node) string { return "" }),
	}}
}

// nextAddress returns one in the same prefix that no other node has or gets.
func (n *Node) nextAddress() netip.Prefix {
	address := n.ClusterAddress.Addr().As4()
	address[3] ^= 8
	return netip.PrefixFrom(netip.AddrFrom4(address), n.ClusterAddress.Bits())
}

// keepingItsNode does something to the last member, which must get over it with the label that a user gave its Node.
func keepingItsNode(harm func(*Node)) func(*World) {
	return func(w *World) {
		n := w.Nodes[len(w.Nodes)-1]
		ref := kube.Ref(kube.Node, n.Name)
		machine.Must(n.Server().Datastore.Patch(ref, kube.At("north", "metadata", "labels", "rack")))
		harm(n)
		w.Settle()
		w.Expect(n.Server() != nil && n.Server().Datastore.Get(ref).Label("rack") == "north", "the Node to keep its label")
	}
}

// recoverAndReturn recovers one member, on the snapshot that it is given, if any.
func recoverAndReturn(snapshot func(*Node) string) func(*World) {
	return func(w *World) {
		survivor := w.Nodes[1]
		var ends []func()
		for _, n := range slices.Delete(slices.Clone(w.Nodes), 1, 2) {
			ends = append(ends, n.KeepOff(actionstest.LoseAll()))
		}
		w.Expect(survivor.Recover(snapshot(survivor)), "the recovery to begin")
		w.Await("the survivor to serve", func() bool {
			s := survivor.Server()
			return s != nil && s.Ready() == nil && len(s.Cluster.Members) == 1
		})
		w.Pass(time.Minute)
		for _, end := range ends {
			end()
		}
	}
}

// harmAtRandom does up to two things to the members of a cluster at rest.
func (w *World) harmAtRandom() {
	harms := []func(*Node){
		func(n *Node) { n.SpoilEtcd(k3s.EtcdBackend, choose(w.Rand.IntN(2) == 0, "", "noise")) },
		func(n *Node) { n.SpoilEtcd(k3s.EtcdLog, choose(w.Rand.IntN(2) == 0, "", "noise")) },
		(*Node).CorruptEtcd,
		func(n *Node) { n.Readdress(n.nextAddress()) },
		func(n *Node) { n.Retire(actionstest.LoseSome(w.Rand.Uint64())) },
		func(n *Node) { // the operator loses patience
			n.LoseItsPeers(10 * time.Minute)
			n.Recover("")
		},
	}
	for range 1 + w.Rand.IntN(2) {
		if n := w.Nodes[w.Rand.IntN(len(w.Nodes))]; n.On() {
			harms[w.Rand.IntN(len(harms))](n)
		}
		w.Pass(w.moment(5 * time.Minute))
	}
}

// mendingHistory is a history of a cluster of this size.
func mendingHistory(size int) Scenario {
	return Scenario{
		Name: fmt.Sprint("mending-history-", size), From: Cluster(size),
		Doc: fmt.Sprintf("Some of %d members are damaged, moved, lost and recovered while things go wrong at random.", size),
		Play: func(w *World) {
			startKnowingPeers(w)
			if w.Rand.IntN(3) == 0 {
				w.askAtRandom()
			}
			w.Disturb()
			w.harmAtRandom()
		},
	}
}
