package lifecycle

import (
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

// The states that EVE adds to the way from standalone to member.
const (
	KeepStandalone fsm.State = "keep-standalone"

	RemoveAddOns      fsm.State = "remove-addons"
	RemoveDescheduler fsm.State = "remove-descheduler"
	UninstallLonghorn fsm.State = "uninstall-longhorn"
	RemoveLonghorn    fsm.State = "remove-longhorn"
	RemoveCDI         fsm.State = "remove-cdi"
	RemoveKubeVirt    fsm.State = "remove-kubevirt"
	RemoveMultus      fsm.State = "remove-multus"

	JoinRetryReboot fsm.State = "join-retry-reboot"
	JoinStalled     fsm.State = "join-stalled"
	Rewire          fsm.State = "rewire"
)

// maxJoinReboots is how many reboots one join may spend.
const maxJoinReboots = 3

func singleToCluster(b *builder) {
	k3sflow.Enters(shared(), b, k3sflow.Entrance{Then: Rewire, Straight: fsm.Guard{AddOnsUnwanted.No()}, Undisturbed: fsm.Guard{RestoreAsked.No()}})
	b.State(k3sflow.SingleToCluster).On(fsm.Changed).If(fsm.Is(k3sflow.WishLeave)).To(RecordLeave)
	b.State(k3sflow.Preparing).Wants(VNC, StaleMounts)
	b.State(k3sflow.AcceptWish).With(StoresOnExit(learnsRole))

	baseMode(b)
	removeAddOns(b)
	joining(b)

	b.State(Rewire).In(k3sflow.SingleToCluster).Needs(Containerd, K3s).Wants(DHCP).Deadline(15*time.Minute).Do(do.Rewire).
		Doc("Move Multus to the cluster's prefix, and make the labels and debug user again.").
		With(storesStage(actions.StageMember), Stores(func(m *actions.Memory, _ Passage) { m.Formed, m.Reboots = true, 0 })).
		With(Brings(func(s *Situation) { s.TriedAddOns = nil })).
		On(fsm.Done).To(Running)

	for _, serving := range []fsm.State{RemoveAddOns, Rewire} {
		shared().Curable(b.State(serving), fsm.Not(k3sflow.WishLeave))
	}
	shared().Curable(b.State(JoinStalled), k3sflow.ClusterWanted(), RestoreAsked.No())
}

// baseMode leads a node whose cluster is to have no add-ons to their removal.
func baseMode(b *builder) {
	unwanted := fsm.Guard{k3sflow.ClusterWanted(), AddOnsUnwanted.Yes()}
	b.State(k3sflow.AcceptWish).On(fsm.Done).If(unwanted...).If(k3sflow.HasEtcd.No(), fsm.Is(k3sflow.ByFounding)).To(KeepStandalone)
	b.State(k3sflow.AwaitPeer).On(fsm.Done).If(unwanted...).To(KeepStandalone)
	b.State(k3sflow.FoundEtcd).On(fsm.Changed).If(unwanted...).If(k3sflow.CureDue.No(), k3sflow.HasEtcd.No()).To(k3sflow.AcceptWish)

	b.State(KeepStandalone).In(k3sflow.Preparing).Stops(K3s).Do(do.KeepStandalone).
		Doc("Set aside a copy of the objects and volumes that base mode is about to delete.").
		With(StoresOnExit(func(m *actions.Memory, p Passage) { m.RemoveAgain = m.RemoveAgain && p.Step.To == k3sflow.AcceptWish })).
		On(fsm.Done).If(k3sflow.ClusterInDoubt()).To(k3sflow.AcceptWish).
		On(fsm.Done).If(k3sflow.ClusterWanted()).To(RemoveDescheduler)
}

func removeAddOns(b *builder) {
	b.State(RemoveAddOns).In(k3sflow.SingleToCluster).Destructive().Needs(Containerd, K3s).Wants(DHCP).
		Doc("Remove the add-ons, with their volumes and virtual machines, for base mode.").
		With(Stores(commits))

	removing(b, Descheduler).
		Doc("Delete the descheduler's policy and roles.").
		On(fsm.Done).To(UninstallLonghorn)

	b.State(UninstallLonghorn).In(RemoveAddOns).Do(do.UninstallLonghorn).
		Doc("Run Longhorn's uninstall job, which deletes every volume.").
		On(fsm.Done).To(RemoveLonghorn)

	removing(b, Longhorn).
		Doc("Delete Longhorn and its storage classes.").
		On(fsm.Done).To(RemoveCDI)

	removing(b, CDI).
		Doc("Delete the data importer and its data volumes.").
		On(fsm.Done).To(RemoveKubeVirt)

	removing(b, KubeVirt).
		Doc("Delete KubeVirt and its virtual machines.").
		On(fsm.Done).To(RemoveMultus)

	removing(b, Multus).
		Doc("Delete Multus and its network attachments, and mark base mode.").
		With(Brings(func(s *Situation) { s.Disk.Base = true })).
		On(fsm.Done).To(k3sflow.AcceptWish)

	for _, lossy := range []fsm.State{k3sflow.DropDatastoreLog, k3sflow.RestoreDatastore} {
		b.State(lossy).With(Stores(func(m *actions.Memory, _ Passage) { m.RemoveAgain = m.Committed }))
	}
}

func joining(b *builder) {
	b.State(k3sflow.DropIdentity).With(Fits(func(s Situation) bool { return s.stageFits() && !s.Disk.Etcd }))

	b.State(k3sflow.Join).
		On(fsm.Timeout).If(k3sflow.ClusterWanted(), fsm.Is(RebootMayHelp)).To(JoinRetryReboot).
		On(fsm.Timeout).If(k3sflow.ClusterWanted(), fsm.Not(RebootMayHelp)).To(JoinStalled)

	b.State(JoinRetryReboot).In(k3sflow.SingleToCluster).Do(do.Reboot).
		Doc("Reboot, at most three times, to free a join that makes no progress.").
		With(reboots()...).With(Stores(func(m *actions.Memory, _ Passage) { m.Reboots++ })).
		On(fsm.Done).If(Rebooted.Yes()).To(k3sflow.Join).
		On(fsm.Done).If(Rebooted.No()).To(JoinRetryReboot)

	b.State(JoinStalled).In(k3sflow.SingleToCluster).Resting().Wants(Containerd, K3s, DHCP).Do(do.AwaitJoin).
		Doc("Keep trying to join, without reboots.").
		On(fsm.Done).To(Rewire)
}

// takesDownWish is for a step out of running, since a caller may add states before accept-wish.
func takesDownWish(m *actions.Memory, p Passage) {
	if p.Step.To != k3sflow.AcceptWish && !conversionDue().Holds(Facts(p.Situation)) {
		return
	}
	if p.Wish.Cluster.ID != m.Cluster.ID {
		m.Formed, m.Peers = false, nil
	}
	m.Cluster, m.Reboots = p.Wish.Cluster, 0
	m.Roll, m.Reset, m.QuorumLost, m.Learner = nil, actions.Reset{}, time.Time{}, false
}

// learnsRole is for a node that was adopted in mid-conversion, before the wish was known.
func learnsRole(m *actions.Memory, p Passage) {
	if m.Cluster.Role == "" && p.Step.On == fsm.Done {
		m.Cluster = p.Wish.Cluster
	}
}
