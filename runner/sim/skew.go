package sim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

// Releases of k3s, by how they stand to the built-in one. [NextK3s] is another.
const (
	PatchedK3s = "v1.34.5+k3s1"
	LowerK3s   = "v1.33.6+k3s1"
	SkippedK3s = "v1.36.1+k3s1"
)

// releases is what a node has run.
type releases struct {
	// started is the last release that was started, and proven the last that was
	// at rest on the present datastore.
	started, proven string
	// reached are all that were ever at rest.
	reached []string
	// finishing says that the node was last seen to end a trial that a release has passed.
	finishing bool
}

// minor returns 34 for v1.34.2+k3s1 and for v1.34, and 0 for no version.
func minor(version string) (n int) {
	_, _ = fmt.Sscanf(version, "v1.%d", &n)
	return n
}

func apart(a, b string) bool {
	return a != "" && b != "" && max(minor(a)-minor(b), minor(b)-minor(a)) > 1
}

// InheritRelease says that another program has put the installed release there.
func (n *Node) InheritRelease() { n.ledger.proven = "" }

// noteRelease keeps track of the release that the node has come to rest on. One whose trial has
// ended well counts, though k3s may be down by then.
func (n *Node) noteRelease() {
	l := &n.ledger
	passed := l.finishing
	l.finishing = n.state == k3sflow.FinishUpdate
	switch s := n.Server(); {
	case n.platform.installed == "" || !n.Durable(varLib):
	case !n.Exists(n.platform.installed) || n.Exists(leavingMarker):
		l.proven = ""
	case n.state == k3sflow.Running && (passed || s != nil && s.Ready() == nil), l.finishing && n.hasStored(k3sflow.FinishUpdate):
		if l.proven = l.started; !slices.Contains(l.reached, l.started) {
			l.reached = append(slices.Clip(l.reached), l.started)
		}
	}
}

// hasStored reports whether a runner that started after a power cut would find this state.
func (n *Node) hasStored(state fsm.State) bool {
	dir := n.platform.profile().StoreDir
	record, _ := runner.ReadRecord[json.RawMessage](n.FS, dir) // an unusable one has no state
	return record.State == state && n.Durable(dir+"/"+runner.StateFile)
}

// checkRelease checks, as k3s starts, that Kubernetes supports the move to its
// release and that the controller has asked for it.
func (n *Node) checkRelease(s *k3s.Server) {
	l := &n.ledger
	changed := s.Build != l.started
	joinsAfresh := s.Config.Get("server") != "" && (n.Exists(k3s.EtcdDir+"/tombstone") || !n.Exists(k3s.EtcdDir+"/member"))
	if joinsAfresh {
		l.proven = "" // it opens no datastore of its own
	}
	switch l.started = s.Build; {
	case !changed:
	case minor(s.Build) < minor(l.proven):
		n.violate(skew, "goes down from k3s %s to %s", l.proven, s.Build)
	case apart(s.Build, l.proven):
		n.violate(skew, "skips from k3s %s to %s", l.proven, s.Build)
	case l.proven != "" && s.Build != l.proven && n.K3sVersion != "" && !slices.Contains(n.Asked, s.Build) &&
		(s.Build != eve.K3sVersion || !slices.Contains(n.Asked, "")):
		n.violate(skew, "goes from k3s %s to %s, which the controller has not asked for", l.proven, s.Build)
	case n.world.holds(n) != nil:
		n.checkPeersReleases(n.world.holds(n))
	case !joinsAfresh:
		if store := n.storeOnDisk(n.Files); store != nil && apart(s.Build, k3s.StoredMinor(store)) {
			n.violate(skew, "starts k3s %s on a datastore of %s", s.Build, k3s.StoredMinor(store))
		}
	}
}

// checkPeersReleases checks that a cluster's servers are within one minor version.
func (n *Node) checkPeersReleases(c *k3s.Cluster) {
	for _, peer := range n.world.Nodes {
		if own, theirs := n.ledger.started, peer.ledger.started; apart(own, theirs) && n.world.holds(peer) == c {
			n.violate(skew, "runs k3s %s in a cluster where %s has %s", own, peer.Name, theirs)
		}
	}
}

// aloneOnTrial reports whether the node has started a higher minor version than it
// has been at rest on, on SQLite or in a cluster with no other member.
func (n *Node) aloneOnTrial(c *k3s.Cluster) bool {
	l := &n.ledger
	return l.proven != "" && minor(l.started) > minor(l.proven) && (c == nil || len(c.Members) == 1)
}

// skewedFrom reports whether the node's release may keep it from joining a peer.
func (n *Node) skewedFrom(peer *Node) bool {
	return minor(n.ledger.started) != minor(peer.ledger.started)
}

// upkeepShortfall says which good setting of the controller's is not in use (I1).
func (n *Node) upkeepShortfall() string {
	s := n.Server()
	return cmp.Or(
		unless(s.Build == n.K3sVersion || !n.canHave(n.K3sVersion), "has not installed k3s "+n.K3sVersion),
		unless(n.Override != GoodOverride || slices.Contains(s.Config["kubelet-arg"], "max-pods=200"), "has not applied its override"),
		unless(n.Override != "" || !slices.Contains(s.Config["kubelet-arg"], "max-pods=200"), "still has an override"),
	)
}

// canHave reports whether a release works, and is one supported step away.
func (n *Node) canHave(version string) bool {
	w, s := n.world, n.Server()
	step := minor(version) - minor(s.Build)
	switch {
	case version == "" || w.Fleet.Defects[version] != k3s.Sound || w.Releases.Down || slices.Contains(w.Releases.Missing, version):
		return false
	case n.Wish != nil && n.Wish.Type != eve.Replicated: // such a cluster may update itself
		return false
	case s.Cluster == nil:
		return step == 0 || step == 1 || step > 1 && slices.Contains(n.ledger.reached, version)
	}
	return (step == 0 || step == 1) && !slices.ContainsFunc(w.Nodes, func(peer *Node) bool {
		return w.holds(peer) == s.Cluster && (apart(version, peer.ledger.started) || peer.ledger.blamed == version)
	})
}
