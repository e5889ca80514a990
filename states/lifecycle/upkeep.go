package lifecycle

import (
	"context"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

// The states of an update of the add-ons.
const (
	ComponentUpdate         fsm.State = "component-update"
	BeginComponentUpdate    fsm.State = "begin-components"
	UpdateMultus            fsm.State = "update-multus"
	UpdateKubeVirt          fsm.State = "update-kubevirt"
	UpdateCDI               fsm.State = "update-cdi"
	UpdateLonghorn          fsm.State = "update-longhorn"
	FinishComponentUpdate   fsm.State = "finish-components"
	PostponeComponentUpdate fsm.State = "postpone-components"
)

// The states that make a member the tie-breaker.
const (
	TieBreaker         fsm.State = "tie-breaker"
	CordonNode         fsm.State = "cordon-node"
	DrainNode          fsm.State = "drain-node"
	MoveReplicas       fsm.State = "move-replicas"
	ConfineAddOns      fsm.State = "confine-addons"
	PostponeTieBreaker fsm.State = "postpone-tie-breaker"
)

// Upkeep is the work that a healthy node is to leave running for next, with k3s
// still at work.
type Upkeep string

// The kinds of upkeep, in the order in which they are taken up.
const (
	UpkeepNone       Upkeep = "none"
	UpkeepRename     Upkeep = "rename"
	UpkeepPutBack    Upkeep = "put-back"
	UpkeepComponents Upkeep = "components"
	UpkeepTieBreaker Upkeep = "tie-breaker"
	// UpkeepAddOns says that an included add-on is [AddOnDue].
	UpkeepAddOns Upkeep = "addons"
)

// Fact implements [fsm.Value].
func (Upkeep) Fact() fsm.Fact {
	return fsm.NewFact("upkeep", UpkeepNone, UpkeepRename, UpkeepPutBack, UpkeepComponents, UpkeepTieBreaker, UpkeepAddOns)
}

// GivenUp says that the upkeep under way has failed in a way that trying again at once will not cure.
const GivenUp fsm.Flag = "given-up"

func (s Situation) upkeep() Upkeep {
	switch wish := s.wish(); {
	case s.K3s != k3sflow.K3sHealthy || !s.Disk.Known:
	case s.Rename.Due:
		return UpkeepRename
	case s.PutBack.Due && !s.Disk.Base:
		return UpkeepPutBack
	case s.componentsDue() && s.shared().MayBegin(actions.PlannedWork{Kind: actions.AddOnWork}):
		return UpkeepComponents
	case s.TieBreaker.Due && s.Mode() == Cluster && (wish == k3sflow.WishFounder || wish == k3sflow.WishJoiner):
		return UpkeepTieBreaker
	case slices.ContainsFunc(s.Included, func(a actions.AddOn) bool { return s.standing(a) == AddOnDue }):
		return UpkeepAddOns
	}
	return UpkeepNone
}

func (s Situation) componentsDue() bool { return s.Components.Due && s.Disk.Known && !s.Disk.Base }

func (s Situation) givenUp() bool {
	return s.State.Is(ComponentUpdate) && s.Components.GivenUp || s.State.Is(TieBreaker) && s.TieBreaker.GivenUp ||
		s.State.Is(Rename) && s.Rename.GivenUp || s.State.Is(PutBack) && s.PutBack.GivenUp
}

// whenIdle begins a rule out of running that gives way to every other. Its own
// conditions only keep it from being split into many.
func whenIdle(b *builder, upkeep Upkeep) fsm.RuleBuilder[actions.EVE] {
	return b.State(Running).On(fsm.Changed).
		If(fsm.Is(upkeep), RestoreAsked.No(), k3sflow.CureDue.No(), k3sflow.TurnDue.No(), SnapshotDue.No(), fsm.Is(k3sflow.TrialNone, k3sflow.TrialWaiting), fsm.Not(MaintenanceApproved)).Otherwise()
}

// upkeepState declares one in which the node serves as in running, and chores go
// on. Of all changes, only a wish to leave and a cure do not wait for it.
func upkeepState(b *builder, name fsm.State) *fsm.StateBuilder[actions.EVE] {
	return shared().Curable(b.State(name), fsm.Not(k3sflow.WishLeave)).Resumable().Retry(5*time.Second, retryMax).Wants(DHCP, VNC, StaleMounts).
		On(fsm.Changed).If(fsm.Is(k3sflow.WishLeave)).To(RecordLeave)
}

// upkeepStep declares a step that cannot hold the node for ever. A k3s that will not
// start ends it too, since the change that waits may be the cure.
func upkeepStep(b *builder, name, parent, postpone fsm.State) *fsm.StateBuilder[actions.EVE] {
	return b.State(name).In(parent).Needs(Containerd, K3s).
		On(fsm.Failed).If(GivenUp.Yes()).To(postpone).
		On(fsm.Timeout).To(postpone).
		On(fsm.Changed).If(fsm.Is(k3sflow.K3sFailing)).Otherwise().To(postpone)
}

func updateComponent(name fsm.State) fsm.Action[actions.EVE] {
	return func(node do, ctx context.Context) error { return node.UpdateComponent(ctx, string(name)) }
}

func componentUpdate(b *builder) {
	step := func(name fsm.State) *fsm.StateBuilder[actions.EVE] {
		return upkeepStep(b, name, ComponentUpdate, PostponeComponentUpdate).Deadline(30 * time.Minute)
	}
	over := Brings(func(s *Situation) { s.Components = actions.Job{} })

	whenIdle(b, UpkeepComponents).To(BeginComponentUpdate)
	upkeepState(b, ComponentUpdate).
		Doc("Bring the add-ons up to this image's versions, one at a time.")

	step(BeginComponentUpdate).Breakpoint("update_cluster_pre").Do(do.BeginComponentUpdate).
		Doc("Wait until EVE's updater can reach the API.").
		On(fsm.Done).To(UpdateMultus)

	step(UpdateMultus).Do(updateComponent(Multus)).
		Doc("Apply this image's Multus, if the cluster's is older.").
		On(fsm.Done).To(UpdateKubeVirt)

	step(UpdateKubeVirt).Do(updateComponent(KubeVirt)).
		Doc("Upgrade KubeVirt, and wait until its operator has replaced its workloads.").
		On(fsm.Done).To(UpdateCDI)

	step(UpdateCDI).Do(updateComponent(CDI)).
		Doc("Upgrade the containerized data importer.").
		On(fsm.Done).To(UpdateLonghorn)

	step(UpdateLonghorn).Do(updateComponent(Longhorn)).
		Doc("Upgrade Longhorn.").
		On(fsm.Done).To(FinishComponentUpdate)

	step(FinishComponentUpdate).Breakpoint("update_cluster_post").Do(do.FinishComponentUpdate).With(over).
		Doc("Report the update as over, and record the add-ons' generation.").
		On(fsm.Done).To(Running)

	b.State(PostponeComponentUpdate).In(ComponentUpdate).Wants(Containerd, K3s).Do(do.PostponeComponentUpdate).With(over).
		Doc("Report the failure, and run degraded until the next attempt in 15 min.").
		On(fsm.Done).To(Running)

	apiChore(b, "components", do.CheckComponents).
		Doc("See whether an add-on is older than this image's.")
}

func tieBreaker(b *builder) {
	step := func(name fsm.State) *fsm.StateBuilder[actions.EVE] {
		return upkeepStep(b, name, TieBreaker, PostponeTieBreaker).Deadline(15 * time.Minute)
	}
	over := Brings(func(s *Situation) { s.TieBreaker = actions.Job{} })

	whenIdle(b, UpkeepTieBreaker).If(fsm.Is(Cluster)).To(CordonNode)
	upkeepState(b, TieBreaker).
		Doc("Move all work off this node, which is the third of its cluster and there only to vote.")

	step(CordonNode).Do(do.CordonTieBreaker).
		Doc("Label the three Nodes, and cordon this one.").
		On(fsm.Done).To(DrainNode)

	step(DrainNode).Do(do.DrainTieBreaker).
		Doc("Evict this node's pods, but for those that serve its volumes.").
		On(fsm.Done).To(MoveReplicas)

	step(MoveReplicas).Deadline(time.Hour).Do(do.MoveReplicas).
		Doc("Wait while Longhorn moves its replicas to the other nodes.").
		On(fsm.Done).To(ConfineAddOns)

	step(ConfineAddOns).Do(do.ConfineAddOns).With(over).
		Doc("Keep KubeVirt, CDI and Longhorn to the other nodes, and label all three as set up.").
		On(fsm.Done).To(Running)

	b.State(PostponeTieBreaker).In(TieBreaker).Wants(Containerd, K3s).Do(do.PostponeTieBreaker).With(over).
		Doc("Run degraded until the next attempt in 15 min. The node stays cordoned.").
		On(fsm.Done).To(Running)

	addOnChore(b, "tie-breaker", do.CheckTieBreaker).If(fsm.Is(Cluster), k3sflow.ClusterWanted()).Files(clusterTopics()...).
		Doc("See whether this node is the tie-breaker of three, and not set up as such.")
}
