package sim

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

const (
	replicasDir     = "/persist/vault/volumes/replicas"
	maxRetryReboots = 3
)

// ledger is what a node has been told and trusted with: the user's data, and
// the wishes that allow destroying it.
type ledger struct {
	// given lists every cluster that pillar has published to the node.
	given []*eve.Cluster
	// wished is the last thing that pillar published.
	wished *eve.Cluster

	// Since the node was last at rest on its own, it has been told to found a
	// cluster or has been answered by the right founder (invited), a wish for
	// base mode has been published (base), and a wish has been taken back
	// (released).
	invited, base, released bool
	// answered says that it may give up its datastore for a founder's.
	answered bool
	// member is the ID of the cluster that it has last been at rest in, or "".
	member string
	// left says that it has once left a cluster.
	left bool
	leaving
	releases
	membership

	objects  []string // the user's ConfigMaps
	replicas []string // the user's files
	planted  int

	// approvedBoot is the boot that a maintenance profile has allowed to end.
	approvedBoot string

	inherited []string // markers that another program has set in vain

	rotten []string // files whose copies in the snapshot are damaged

	retryReboots int
	restoring    bool // the datastore has been removed, and the restore not checked since
	bringingBack bool // an operator has asked for something that was set aside
	noSnapshot   bool
	slimSnapshot bool // it is by EVE's Go daemon, and holds no program
	unreadable   bool // its disks fail, so they cannot be audited
}

func (l ledger) clone() ledger {
	l.given, l.objects, l.replicas = slices.Clip(l.given), slices.Clip(l.objects), slices.Clip(l.replicas)
	return l
}

func (l *ledger) mayLeave() bool { return l.invited && (l.released || l.confirmed) }

// ForgetData stops expecting the user's data, after a script has destroyed it.
func (n *Node) ForgetData() { n.ledger.objects, n.ledger.replicas = nil, nil }

// ExpectNoSnapshot says that the node was adopted without a snapshot.
func (n *Node) ExpectNoSnapshot() { n.ledger.noSnapshot = true }

// ExpectRestore says that an operator asks for a restore, which replaces the user's data.
func (n *Node) ExpectRestore() {
	n.ForgetData()
	n.ledger.bringingBack = true
}

func (n *Node) published(c *eve.Cluster) {
	l := &n.ledger
	if l.wished != nil && (c == nil || c.ID != l.wished.ID) {
		l.released, l.retryReboots = true, 0
	}
	if c != nil && c.ID == l.member && l.released && !l.confirmed && !l.begun {
		l.released, l.doubted = false, true
	}
	if l.wished = c; c != nil {
		l.given, l.base = append(l.given, c), l.base || c.Type == eve.Base
	}
}

// askPeer asks port 12346 of an address, and notes an answer that allows joining.
func (n *Node) askPeer(address netip.Addr) (string, error) {
	peer := n.Dial(address)
	if peer == nil {
		return "", fmt.Errorf("dial tcp %v: no route to host", address)
	}
	answer, err := n.world.node(peer).ServeStatus(address)
	if n.Status != nil && answer == "cluster:"+n.Status.ID {
		n.ledger.invited, n.ledger.answered = true, true
	}
	return answer, err
}

// noteTransition keeps the ledger at each step of the lifecycle.
func (n *Node) noteTransition() {
	l := &n.ledger
	if n.state == "defer-addons" || n.state == "snapshot" { // a node that goes on without add-ons cannot have one
		l.noSnapshot = n.state != "snapshot"
	}
	if n.state == "running" && n.Status == n.Config && !n.Exists(k3s.EtcdDir+"/member") && !n.Exists(clusterMarker) && !n.Exists(leavingMarker) {
		// From now on applications write again, so a second wipe would be a loss.
		if l.mayLeave() {
			n.ForgetData()
			n.plantReplica()
		}
		l.invited, l.released, l.base = false, false, n.Config != nil && n.Config.Type == eve.Base
	}
	l.invited = l.invited || n.Status != nil && n.Founds(n.Status)
}

func (n *Node) plantReplica() {
	l := &n.ledger
	l.planted++
	if name := fmt.Sprintf("%s/volume-%d", replicasDir, l.planted); n.Publish(name, name) == nil {
		l.replicas = append(l.replicas, name)
	}
}

// auditData checks that a node at rest has lost nothing without a wish for it
// (I2), and then gives it more to lose.
func (n *Node) auditData(api *k3s.Datastore) {
	l := &n.ledger
	if l.mayLeave() {
		n.ForgetData()
	} else if l.answered {
		l.objects = nil
	}
	for _, name := range l.objects {
		if api.Find(kube.ConfigMap, name) == nil {
			n.violate("I2", "has lost ConfigMap %s, and no wish called for that", name)
		}
	}
	n.auditReplicas(n.Files)
	l.membership = membership{}
	l.released, l.doubted, l.answered, l.bringingBack, l.invited = false, n.inGap(), false, false, n.Wish != nil
	if len(l.replicas) == 0 {
		n.plantReplica()
	}
	if len(l.objects) == 0 {
		l.planted++
		name := fmt.Sprintf("default/%s-workload-%d", n.Name, l.planted)
		api.Create(kube.Ref(kube.ConfigMap, name), actions.Ref{}, nil)
		if api.Acknowledged() {
			l.objects = append(l.objects, name)
		}
	}
}

func (n *Node) auditReplicas(disk machine.Files) {
	for _, name := range n.ledger.replicas {
		if disk.Text(name) != name {
			n.violate("I2", "has lost %s, and no wish called for that", name)
		}
	}
}

// checkFileEffect checks a change to a disk before the runner makes it (I2, I3).
func (n *Node) checkFileEffect(e actionstest.Effect) {
	n.checkAddOnMarker(e)
	gone := e.From
	if e.Op == "remove" {
		gone = e.Path
	}
	switch l := &n.ledger; {
	case gone == "", l.bringingBack:
	case slices.ContainsFunc(l.replicas, func(name string) bool { return name == gone || strings.HasPrefix(name, gone+"/") }):
		if !l.mayLeave() {
			n.violate("I2", "removes %s with no wish to leave a cluster", gone)
		}
	case gone == leavingMarker && l.restoring:
		l.restoring = false
		n.checkRestored("ends its return")
	case takes(e, k3s.SQLiteFile), takes(e, k3s.SQLiteFile+".migrated"):
		l.restoring = n.Exists(leavingMarker)
	case n.Exists(initializedMarker) && !n.Exists(leavingMarker) && n.intactCA(gone):
		if !l.answered && !l.mayLeave() {
			n.violate("I2", "removes %s before the founder has answered with its cluster ID", gone)
		}
		n.giveUpWrites()
		n.checkSnapshot("I3", "drops its identity")
	}
}

// intactCA reports whether name is, or is the directory of, a CA key that no cut has damaged.
func (n *Node) intactCA(name string) bool {
	const key = k3s.TLSDir + "/server-ca.key"
	return (name == key || name == k3s.TLSDir) && strings.HasSuffix(n.Text(key), "KEY-----\n")
}

// checkAPIWrite checks a request before the runner makes it (I2, I3).
func (n *Node) checkAPIWrite(write string) {
	switch write {
	case "defragment etcd":
		n.checkStop("defragments etcd")
	case "apply Job longhorn-system/longhorn-uninstall", "delete Namespace longhorn-system", "delete KubeVirt kubevirt/kubevirt":
		if !n.ledger.base || !n.ledger.invited {
			n.violate("I2", "tries to %s with no clear wish for base mode", write)
		}
		n.checkSnapshot("I3", "removes its add-ons")
	}
}

// checkReboot checks a reboot that the runner asks for (I2, I6).
func (n *Node) checkReboot() {
	l := &n.ledger
	switch {
	case !n.Durable("/persist/boot-reason") || !n.Durable("/persist/reboot-reason"):
		n.violate("I7", "reboots before its reason is durable")
	case n.Exists(leavingMarker) && !l.mayLeave() && (!l.invited || !l.doubted):
		n.violate("I2", "reboots to leave a cluster with no wish for that")
	case n.Exists(leavingMarker), l.bringingBack && n.state == "restore-reboot":
	case n.state == "maintenance-reboot":
		if l.approvedBoot != n.ID {
			n.violate("I2", "reboots for maintenance with no approval for this boot")
		}
	case !l.invited:
		n.violate("I6", "reboots though it is joining no cluster")
	default:
		if l.retryReboots++; l.retryReboots > maxRetryReboots {
			n.violate("I6", "reboots %d times for one join", l.retryReboots)
		}
	}
}

// founding is why an etcd cluster came to be.
type founding struct {
	id, node string
	reset    bool
}

// k3sChecker checks what k3s is made to do.
type k3sChecker struct{ *World }

// Starting implements [k3s.Observer] (I4).
func (w k3sChecker) Starting(s *k3s.Server) {
	n := w.node(s.Machine)
	n.checkBinary(s.Process)
	isOtherServer := func(p *machine.Process) bool {
		return p != s.Process && (slices.Contains(p.Args, "server") || slices.Contains(p.Args, "agent"))
	}
	member := n.Exists(k3s.EtcdDir+"/member/wal") || s.Config.Get("server") != "" || s.Config.Get("cluster-init") != ""
	switch {
	case slices.ContainsFunc(n.Processes("k3s"), isOtherServer):
		n.violate("I4", "starts k3s while another runs")
	case s.NodeName != n.Name:
		n.violate("I4", "starts k3s as %q", s.NodeName)
	case slices.Contains(s.Args, "agent"):
		n.checkAgent(s)
		return
	case member && (s.Config.Get("token") == "" || s.Config.Get("node-ip") == "" || s.Config.Get("flannel-iface") == "" && n.host == nil):
		n.violate("I4", "starts a member's k3s without its join parameters")
	case !n.Durable("/var/lib") || n.platform.mounted != nil && !n.platform.mounted(n):
		n.violate("I4", "starts k3s before /var/lib is mounted")
	case n.ledger.restoring:
		n.checkRestored("starts k3s")
	}
	n.ledger.restoring = false
	n.checkNoRot()
	n.checkRelease(s)
	n.checkCanary(s)
	if c := w.holds(n); c != nil {
		n.checkOneCluster(c, "starts")
	}
	n.wakeClient()
}

// checkBinary checks a program that the runner runs (I4).
func (n *Node) checkBinary(p *machine.Process) {
	if strings.HasSuffix(p.Build, eve.TamperedSuffix) {
		n.violate("I4", "runs a k3s binary that does not match its checksum")
	}
}

// Rotating implements [k3s.Observer] (I3).
func (w k3sChecker) Rotating(s *k3s.Server) {
	w.node(s.Machine).checkSnapshot("I3", "rotates its token")
}

// Founded implements [k3s.Observer] (I3, I5). A cluster may be founded again
// only once no other node is a member of it.
func (w k3sChecker) Founded(s *k3s.Server, founded *k3s.Cluster) {
	n, wish := w.node(s.Machine), &eve.Cluster{}
	for _, c := range n.ledger.given {
		if c.Token == s.Password && n.Founds(c) {
			wish = c
		}
	}
	if n.host != nil && n.host.role == actions.AsFounder {
		wish.ID = hostsCluster
	}
	if wish.ID == "" {
		n.violate("I5", "founds a cluster that it was not told to found")
	}
	w.founded = append(w.founded, founding{id: wish.ID, node: n.Name})
	n.checkOneCluster(founded, "founds")
	n.checkSnapshot("I3", "founds a cluster")
}

// Joined implements [k3s.Observer] (I3, I5).
func (w k3sChecker) Joined(s *k3s.Server, c *k3s.Cluster) {
	n, id := w.node(s.Machine), w.clusterID(c)
	asked := n.host != nil && (n.host.role == actions.AsServer || n.host.role == actions.AsFounder || n.ledger.member == id)
	if !asked && !slices.ContainsFunc(n.ledger.given, func(given *eve.Cluster) bool { return given.ID == id }) {
		n.violate("I5", "joins cluster %s, whose ID it was never given", id)
	}
	n.checkOneCluster(c, "joins")
	n.checkPeersReleases(c)
	n.checkSnapshot("I3", "joins a cluster")
}

// clusterID returns the controller's ID for an etcd cluster.
func (w *World) clusterID(c *k3s.Cluster) string {
	if i := slices.Index(w.Fleet.Clusters, c); i >= 0 && i < len(w.founded) {
		return w.founded[i].id
	}
	return ""
}
