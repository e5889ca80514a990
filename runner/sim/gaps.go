package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
)

const (
	// clearWish is how long "no cluster" must stand, after the reboot that it has
	// caused, before a node may give up its data.
	clearWish = 15 * time.Second
	// rebootWithin is how soon a node that takes a gap for a wish has booted again.
	rebootWithin = 45 * time.Second
)

func allInputs() []eve.Input {
	return []eve.Input{eve.ClusterTopics, eve.KubeConfig, eve.Override, eve.NodeInfo}
}

// lasts begins a disturbance that [World.Settle] waits for. The result ends it.
func (n *Node) lasts(what string, ends ...func()) (end func()) {
	w := n.world
	w.noteTruth()
	w.Say(n.Name, "BEGINS: %s", what)
	w.disturbances++
	return func() {
		w.Say(n.Name, "ENDS: %s", what)
		for _, end := range ends {
			end()
		}
		w.disturbances--
	}
}

// Vanish makes inputs vanish, with no change in what the controller wants, until
// the result is called.
func (n *Node) Vanish(inputs ...eve.Input) (end func()) {
	var ends []func()
	for _, input := range inputs {
		ends = append(ends, n.Withhold(input))
	}
	return n.lasts(fmt.Sprint("a gap in ", inputs), ends...)
}

// VanishFor is [Node.Vanish] that ends by itself.
func (n *Node) VanishFor(d time.Duration, inputs ...eve.Input) {
	n.Site.After(d, n.Vanish(inputs...))
}

// VanishOverReboot is [Node.Vanish] that ends a while into the node's next boot,
// or once it is plain that the gap causes none.
func (n *Node) VanishOverReboot(into time.Duration, inputs ...eve.Input) {
	end, boots, limit := n.Vanish(inputs...), n.Boots, n.Site.Elapsed()+rebootWithin
	var look func()
	look = func() {
		if n.Boots > boots || n.Site.Elapsed() > limit {
			n.Site.After(into, end)
		} else {
			n.Site.After(time.Second, look)
		}
	}
	look()
}

// WithdrawFor makes the controller take the node out of its cluster, and ask it
// back if the others are still wanted there by then.
func (n *Node) WithdrawFor(d time.Duration) {
	c := n.Wish
	if c == nil {
		return
	}
	n.Want(nil)
	n.Site.After(d, n.lasts("the controller wants it in no cluster", func() {
		if n.Wish == nil && slices.ContainsFunc(n.world.Nodes, func(peer *Node) bool { return peer.Wish == c }) {
			n.Want(c)
		}
	}))
}

// leaving is what the world has seen of a node's way out of a cluster.
type leaving struct {
	// doubted says that a gap has looked like "no cluster", or that such a wish was
	// taken back in time. Either allows a reboot, and no more.
	doubted bool
	// markedIn is the boot in which the node was marked as leaving, or 0.
	markedIn int
	// confirmed says that "no cluster" has stood for [clearWish] in a later boot.
	confirmed bool
	// begun says that the node has begun to give up its data, as it was allowed to.
	begun bool
	// gaps counts the changes in what pillar shows.
	gaps int
}

// inGap reports whether a gap looks like "no cluster" now. Only in the older layout
// does the absence of the cluster topics mean that.
func (n *Node) inGap() bool { return !n.Later && n.TopicsGone() }

// watchGap is called at each boot, and when the cluster topics change, vanish or return.
func (n *Node) watchGap() {
	n.watchToken()
	l := &n.ledger
	if l.gaps++; n.inGap() {
		l.doubted, l.retryReboots = true, 0
	} else if !l.released {
		return
	}
	gap := l.gaps
	n.After(clearWish, func() {
		l.confirmed = l.confirmed || l.gaps == gap && l.markedIn != 0 && n.Boots > l.markedIn
	})
}

// takes reports whether an effect removes a file of /var/lib or the vault, or
// renames it or one of its directories.
func takes(e actionstest.Effect, name string) bool {
	gone := choose(e.Op == "remove", e.Path, e.From)
	if rest, bound := strings.CutPrefix(gone, ext4VarLib); bound && (rest == "" || rest[0] == '/') {
		gone = varLib + rest
	}
	rest, below := strings.CutPrefix(name, gone)
	return gone != "" && below && (rest == "" || rest[0] == '/' && e.Op == "rename")
}

// checkLeaving follows a node out of its cluster by what it does to its disks (I2).
func (n *Node) checkLeaving(e actionstest.Effect) {
	l := &n.ledger
	member := takes(e, k3s.EtcdLog)
	switch {
	case e.Path == leavingMarker && e.Op != "remove" && l.markedIn == 0:
		l.markedIn = n.Boots
	case !member && !takes(e, k3s.SQLiteFile) && !slices.ContainsFunc(l.replicas, func(name string) bool { return takes(e, name) }):
	case l.bringingBack:
		l.member, l.proven = "", ""
		n.giveUpWrites()
	case l.mayLeave() && (l.begun || n.Exists(leavingMarker)):
		l.begun = true
		n.giveUpWrites()
	case member && l.member != "":
		n.checkShedding()
	}
}

// noteRest ends a leave once the node runs again, be it as the member that it was.
func (n *Node) noteRest() {
	l := &n.ledger
	if n.state != "running" || n.Exists(leavingMarker) {
		return
	}
	if l.begun {
		// From now on applications write again, so a second wipe would be a loss.
		n.client.parted = append(n.client.parted, l.replicas...)
		if slices.ContainsFunc(n.wounds, func(w wound) bool { return w.file == leavingMarker }) { // without it, they must stay
			n.client.parted = slices.DeleteFunc(n.client.parted, n.Exists)
		}
		n.ForgetData()
		n.plantReplica()
		l.left = true
	}
	if l.begun || !n.Exists(clusterMarker) { // a member that is mending its etcd stays one
		l.member = ""
	}
	l.markedIn, l.confirmed, l.begun = 0, false, false
	if c := n.world.holds(n); c != nil {
		l.member, l.fellows = n.world.clusterID(c), slices.Clone(c.Members)
	}
}
