package sim

import (
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
)

// AsideDir is where a node keeps what it has replaced.
const AsideDir = "/persist/vault/nodefsm/aside"

var timestamp = regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)`)

// client is an application on a node that writes to its API, and remembers what
// was acknowledged.
type client struct {
	writes []write
	made   int
	// round goes up whenever the client begins to write more often again.
	round int
	// parted are the replicas that a leave has taken since the last audit.
	parted []string
	// crowded says that a disk has been full since then, so that what was set
	// aside may have had to go. jumped says that the wall clock has.
	crowded, jumped bool
	// harmed says that the datastore has been damaged since then.
	harmed bool
}

type write struct {
	name string
	wall time.Time
	// cluster is the etcd that took it, or nil for SQLite.
	cluster *k3s.Cluster
	// onTrial says that a higher minor version took it than the one to go back to,
	// in a datastore that no other node shared.
	onTrial bool
	// givenUp says that a clear wish has since told its node to part with its datastore.
	givenUp bool
}

// StartClients lets an application on each node write from now on: in every
// state, after each start of k3s, and ever more rarely while nothing happens.
func (w *World) StartClients() {
	w.clients = true
	for _, n := range w.Nodes {
		n.wakeClient()
	}
}

func (n *Node) wakeClient() {
	if !n.world.clients || n.platform.installed == "" || !n.On() {
		return
	}
	n.client.round++
	round, pause := n.client.round, 2*time.Second
	var next func()
	next = func() {
		if n.client.round == round {
			n.write()
			n.After(pause, next)
			pause *= 3
		}
	}
	n.After(0, next)
}

// write makes a ConfigMap. Pillar deploys nothing before first boot has ended.
func (n *Node) write() {
	s := n.Server()
	if s == nil || s.Ready() != nil || !n.Exists(n.platform.installed) {
		return
	}
	n.noteRelease()
	c := &n.client
	c.made++
	name := fmt.Sprintf("default/%s-write-%d", n.Name, c.made)
	s.Datastore.Create(kube.Ref(kube.ConfigMap, name), actions.Ref{}, nil)
	if s.Ready() == nil && s.Datastore.Find(kube.ConfigMap, name) != nil {
		c.writes = append(c.writes, write{name: name, wall: n.Now(), cluster: s.Cluster, onTrial: n.aloneOnTrial(s.Cluster)})
	}
}

func (n *Node) giveUpWrites() {
	for i := range n.client.writes {
		n.client.writes[i].givenUp = true
	}
}

// auditWrites checks that each acknowledged write is live; or was given up on a
// clear wish, and is set aside; or is set aside because the release that is back
// cannot open it, or was damaged, and status says from when (I10). Only the live ones are kept.
func (n *Node) auditWrites() {
	w, c := n.world, &n.client
	harmed := c.harmed || n.hurtDatastore()
	c.harmed = false
	if len(c.writes)+len(c.parted) == 0 {
		return
	}
	var live, aside []*kube.Store
	crowded := false
	for _, peer := range w.Nodes {
		disk := peer.disks()
		if s := peer.Server(); s != nil && s.Datastore != nil {
			live = append(live, s.Datastore.Store)
		} else if cluster, _ := w.Fleet.ClusterOnDisk(disk); cluster != nil {
			live = append(live, cluster.Store)
		} else if listed := w.listing(peer); listed != nil && k3s.EtcdFlaw(disk) != nil { // it has kept what the damage left
			live = append(live, listed.Store)
		} else if store := peer.storeOnDisk(disk); store != nil {
			live = append(live, store)
		}
		crowded = crowded || peer.client.crowded
	}
	has := func(stores []*kube.Store, name string) bool {
		return slices.ContainsFunc(stores, func(s *kube.Store) bool { return s.Find(kube.ConfigMap, name) != nil })
	}
	c.writes = slices.DeleteFunc(c.writes, func(written write) bool {
		if has(live, written.name) {
			return false
		}
		if aside == nil {
			for _, peer := range w.Nodes {
				aside = append(aside, w.Fleet.StoresBelow(peer.disks(), peer.platform.asideDir)...)
			}
		}
		switch {
		case written.givenUp:
		case written.cluster != nil && w.wasReset(written.cluster):
			if !slices.ContainsFunc(w.Nodes, func(peer *Node) bool { return peer.retired || peer.runner != nil && peer.admitsLoss(written) }) {
				n.violate("I10", "has lost ConfigMap %s of %s in a reset, and no status says so", written.name, written.wall.Format(time.RFC3339))
			}
			return true
		case written.cluster != nil && !written.onTrial:
			n.violate("I10", "has lost ConfigMap %s, which its cluster acknowledged", written.name)
		case !written.onTrial && !harmed:
			n.violate("I10", "has lost ConfigMap %s, though its k3s could open the datastore", written.name)
		case !n.admitsLoss(written):
			n.violate("I10", "has lost ConfigMap %s of %s, and its status does not say so", written.name, written.wall.Format(time.RFC3339))
		}
		if kept := has(aside, written.name) || written.cluster != nil && slices.Contains(aside, written.cluster.Store); !kept && !crowded && !harmed {
			n.violate("I10", "has parted with ConfigMap %s, and has not set it aside", written.name)
		}
		return true
	})
	n.auditParted()
}

func (n *Node) auditParted() {
	c, disk := &n.client, n.disks()
	if len(c.parted) > 0 && !c.crowded {
		disk.Walk(n.platform.asideDir, func(name string) {
			text := disk.Text(name)
			c.parted = slices.DeleteFunc(c.parted, func(replica string) bool { return replica == text })
		})
		for _, replica := range c.parted {
			n.violate("I10", "has parted with %s, and has not set it aside", replica)
		}
	}
	c.parted = nil
}

// admitsLoss reports whether the node's status names a time from which writes
// were lost, and not after this one.
func (n *Node) admitsLoss(lost write) bool {
	return n.runner == nil || slices.ContainsFunc(n.Report().Degraded, func(sentence string) bool {
		since, err := time.Parse(time.RFC3339, timestamp.FindString(sentence))
		return err == nil && (n.client.jumped || !since.After(lost.wall))
	})
}
