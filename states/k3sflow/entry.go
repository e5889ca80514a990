package k3sflow

import (
	"net/netip"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

// The states by which a node enters a cluster.
const (
	SingleToCluster fsm.State = "single-to-cluster"

	Preparing       fsm.State = "preparing-cluster"
	AcceptWish      fsm.State = "accept-wish"
	AwaitPeer       fsm.State = "await-peer"
	RotateToken     fsm.State = "rotate-token"
	RestartForToken fsm.State = "restart-for-token"
	StopStandalone  fsm.State = "stop-standalone"

	FoundEtcd    fsm.State = "found-etcd"
	DropIdentity fsm.State = "drop-identity"
	Join         fsm.State = "join"
)

// Wish is what a node's owner asks of it. The profile sets this fact, [Entry] and [HasEtcd].
type Wish string

// The wishes. A member's wish is its role, for as long as its cluster is wanted.
const (
	// WishNone is "no cluster", on a node that can stay as it is.
	WishNone    Wish = "none"
	WishUnknown Wish = "unknown"
	WishFounder Wish = "founder"
	WishJoiner  Wish = "joiner"
	// WishLeave is a clear wish to be out of the cluster that the node is committed to.
	WishLeave Wish = "leave"
)

// Fact implements [fsm.Value].
func (Wish) Fact() fsm.Fact {
	return fsm.NewFact("cluster-wish", WishNone, WishUnknown, WishFounder, WishJoiner, WishLeave)
}

// ClusterWanted is the condition that the node is clearly meant for its cluster.
func ClusterWanted() fsm.Cond { return fsm.Is(WishFounder, WishJoiner) }

// ClusterInDoubt is the opposite of [ClusterWanted].
func ClusterInDoubt() fsm.Cond { return fsm.Not(WishFounder, WishJoiner) }

// Entry is how the node gets into its cluster. A founder that has been a member
// before joins, so that no cluster is founded twice.
type Entry string

// The ways in.
const (
	ByFounding Entry = "founding"
	ByJoining  Entry = "joining"
)

// Fact implements [fsm.Value].
func (Entry) Fact() fsm.Fact { return fsm.NewFact("entry", ByFounding, ByJoining) }

const (
	// Committed says that only leaving undoes the conversion.
	Committed fsm.Flag = "committed"
	// HasEtcd says that k3s would start as an etcd member.
	HasEtcd fsm.Flag = "has-etcd"
)

// Entrance is what a profile says of its way into a cluster.
type Entrance struct {
	// Then follows once the node serves in its cluster.
	Then fsm.State
	// Straight holds unless the profile has states of its own to pass, before a node gives up
	// its standalone k3s. It then adds the rules for that to [AcceptWish] and [AwaitPeer].
	Straight fsm.Guard
	// Undisturbed holds unless the profile has a rule of its own that ends a wait.
	Undisturbed fsm.Guard
}

// Enters declares [SingleToCluster]. The profile leads to [AcceptWish], having put the
// wanted cluster into [actions.Memory.Cluster], and says where [WishLeave] leads.
func Enters[E actions.Entrant](f Flows[E], b *fsm.Builder[E], e Entrance) {
	b.State(SingleToCluster).Resumable().Retry(retryFirst, retryMax).
		Doc("Make a standalone node part of the cluster that it is meant for.").
		With(PhaseConverting)

	prepares(f, b, e)

	f.serving(b.State(FoundEtcd)).In(SingleToCluster).Do(E.ConfirmFounding).
		Doc("Start k3s as the first member, which moves its data from SQLite to etcd.").
		With(stores(func(m *actions.Memory, _ passage) { m.Stage, m.Committed = actions.StageFounding, true })).
		On(fsm.Done).To(e.Then)

	b.State(DropIdentity).In(SingleToCluster).Destructive().Stops(K3s).Do(E.DropIdentity).
		Doc("Set a copy of the standalone data aside and delete its certificates, which abandons every standalone object.").
		With(stores(joins), stores(func(m *actions.Memory, _ passage) { m.Committed, m.JoinedAs = true, netip.Addr{} })).
		On(fsm.Done).To(Join)

	b.State(Join).In(SingleToCluster).Wants(f.all()...).Deadline(5 * time.Minute).Do(E.AwaitJoin).
		Doc("Start k3s as a further node of the cluster, and wait until its Node is Ready.").
		With(stores(joins)).
		On(fsm.Done).To(e.Then)

	for _, serving := range []fsm.State{FoundEtcd, Join} {
		f.Curable(b.State(serving), fsm.Not(WishLeave))
	}
	for _, waiting := range []fsm.State{AwaitPeer, RotateToken} {
		f.Curable(b.State(waiting), append(fsm.Guard{ClusterWanted()}, e.Undisturbed...)...)
	}
}

// prepares changes nothing that the standalone node would miss. Each way on
// needs a clear wish; in doubt, the node goes back to accept-wish and waits.
func prepares[E actions.Entrant](f Flows[E], b *fsm.Builder[E], e Entrance) {
	b.State(Preparing).In(SingleToCluster).Wants(f.all()...).
		Doc("Get ready, with the standalone k3s still at work.").
		On(fsm.Changed).If(fsm.Is(WishNone), Committed.No()).To(Running)

	b.State(AcceptWish).In(Preparing).Resting().Do(E.AcceptWish).
		Doc("Wait for a clear wish, and save its join parameters.").
		With(stores(func(m *actions.Memory, _ passage) { m.Stage = actions.StagePending })).
		On(fsm.Done).If(ClusterInDoubt()).To(AcceptWish).
		On(fsm.Done).If(ClusterWanted(), HasEtcd.No(), fsm.Is(ByJoining)).To(AwaitPeer).
		On(fsm.Done).If(ClusterWanted(), HasEtcd.No(), fsm.Is(ByFounding)).If(e.Straight...).To(RotateToken).
		On(fsm.Done).If(ClusterWanted(), HasEtcd.Yes(), fsm.Is(ByFounding)).To(FoundEtcd).
		On(fsm.Done).If(ClusterWanted(), HasEtcd.Yes(), fsm.Is(ByJoining)).To(Join)

	// A change goes first, since it may be what the cluster asks for.
	waiting := append(fsm.Guard{ClusterWanted(), Committed.No(), CureDue.No()}, e.Undisturbed...)
	b.State(AwaitPeer).In(Preparing).Resting().Do(E.AwaitPeer).
		Doc("Wait until a server of the cluster takes the token, and has a release and settings that this node can join.").
		On(fsm.Changed).If(waiting...).If(OverrideChanged.Yes()).To(Running).
		On(fsm.Changed).If(waiting...).If(OverrideChanged.No(), ReleaseStaged.Yes()).To(Running).
		On(fsm.Done).If(ClusterInDoubt()).To(AcceptWish).
		On(fsm.Done).If(ClusterWanted()).If(e.Straight...).To(StopStandalone)

	b.State(RotateToken).In(Preparing).Needs(K3s).Do(E.RotateToken).
		Doc("Change the standalone token to the cluster's.").
		On(fsm.Done).To(StopStandalone).
		On(fsm.Failed).To(RestartForToken)

	b.State(RestartForToken).In(Preparing).Stops(K3s).Do(E.SyncDatastore).
		Doc("Restart k3s, which accepts only the token that it started with.").
		On(fsm.Done).To(RotateToken)

	b.State(StopStandalone).In(Preparing).Stops(K3s).Do(E.SyncDatastore).
		Doc("Stop the standalone k3s, and make its datastore durable.").
		On(fsm.Done).If(ClusterInDoubt()).To(AcceptWish).
		On(fsm.Done).If(ClusterWanted(), fsm.Is(ByFounding)).To(FoundEtcd).
		On(fsm.Done).If(ClusterWanted(), fsm.Is(ByJoining)).To(DropIdentity)
}

func joins(m *actions.Memory, _ passage) {
	if m.Stage = actions.StageJoining; m.Cluster.Role == actions.Agent {
		m.Stage = actions.StageAgent
	}
}
