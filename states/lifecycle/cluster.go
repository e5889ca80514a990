package lifecycle

import (
	"net/netip"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

// The states from standalone to member.
const (
	SingleToCluster fsm.State = "single-to-cluster"

	Preparing       fsm.State = "preparing-cluster"
	AcceptWish      fsm.State = "accept-wish"
	AwaitPeer       fsm.State = "await-peer"
	RotateToken     fsm.State = "rotate-token"
	RestartForToken fsm.State = "restart-for-token"
	KeepStandalone  fsm.State = "keep-standalone"
	StopStandalone  fsm.State = "stop-standalone"

	RemoveAddOns      fsm.State = "remove-addons"
	RemoveDescheduler fsm.State = "remove-descheduler"
	UninstallLonghorn fsm.State = "uninstall-longhorn"
	RemoveLonghorn    fsm.State = "remove-longhorn"
	RemoveCDI         fsm.State = "remove-cdi"
	RemoveKubeVirt    fsm.State = "remove-kubevirt"
	RemoveMultus      fsm.State = "remove-multus"

	FoundEtcd       fsm.State = "found-etcd"
	DropIdentity    fsm.State = "drop-identity"
	Join            fsm.State = "join"
	JoinRetryReboot fsm.State = "join-retry-reboot"
	JoinStalled     fsm.State = "join-stalled"
	Rewire          fsm.State = "rewire"
)

// maxJoinReboots is how many reboots one join may spend.
const maxJoinReboots = 3

func singleToCluster(b *builder) {
	b.State(SingleToCluster).Resumable().Retry(retryFirst, retryMax).
		Doc("Make a standalone node a member of the controller's cluster.").
		With(k3sflow.PhaseConverting).
		On(fsm.Changed).If(fsm.Is(WishLeave)).To(RecordLeave)
	preparing(b)
	removeAddOns(b)
	founding(b)
	joining(b)

	b.State(Rewire).In(SingleToCluster).Needs(Containerd, K3s).Wants(DHCP).Deadline(15*time.Minute).Do(do.Rewire).
		Doc("Move Multus to the cluster's prefix, and make the labels and debug user again.").
		With(storesStage(actions.StageMember), Stores(func(m *actions.Memory, _ Passage) { m.Formed, m.Reboots = true, 0 })).
		With(Brings(func(s *Situation) { s.TriedAddOns = nil })).
		On(fsm.Done).To(Running)

	for _, serving := range []fsm.State{RemoveAddOns, FoundEtcd, Join, Rewire} {
		shared().Curable(b.State(serving), fsm.Not(WishLeave))
	}
	for _, waiting := range []fsm.State{AwaitPeer, RotateToken, JoinStalled} {
		shared().Curable(b.State(waiting), clusterWanted(), RestoreAsked.No())
	}
}

// preparing changes nothing that the standalone node would miss. Each way on
// needs a clear wish; in doubt, the node goes back to accept-wish and waits.
func preparing(b *builder) {
	b.State(Preparing).In(SingleToCluster).Wants(Containerd, K3s, DHCP, VNC, StaleMounts).
		Doc("Get ready, with the standalone k3s still at work.").
		On(fsm.Changed).If(fsm.Is(WishNone), Committed.No()).To(Running)

	b.State(AcceptWish).In(Preparing).Resting().Do(do.AcceptWish).
		Doc("Wait for a clear wish, and save its join parameters in the vault. A founder that has left this cluster first asks its former peers.").
		With(storesStage(actions.StagePending), StoresOnExit(learnsRole)).
		On(fsm.Done).If(clusterInDoubt()).To(AcceptWish).
		On(fsm.Done).If(clusterWanted(), HasEtcd.No(), fsm.Is(ByJoining)).To(AwaitPeer).
		On(fsm.Done).If(clusterWanted(), HasEtcd.No(), fsm.Is(ByFounding), AddOnsUnwanted.Yes()).To(KeepStandalone).
		On(fsm.Done).If(clusterWanted(), HasEtcd.No(), fsm.Is(ByFounding), AddOnsUnwanted.No()).To(RotateToken).
		On(fsm.Done).If(clusterWanted(), HasEtcd.Yes(), fsm.Is(ByFounding)).To(FoundEtcd).
		On(fsm.Done).If(clusterWanted(), HasEtcd.Yes(), fsm.Is(ByJoining)).To(Join)

	b.State(AwaitPeer).In(Preparing).Resting().Do(do.AwaitPeer).
		Doc("Wait until a member serves our cluster ID, takes the token, and has a release and settings that this node can join.").
		On(fsm.Changed).If(clusterWanted(), Committed.No(), RestoreAsked.No(), k3sflow.CureDue.No(), k3sflow.OverrideChanged.Yes()).To(Running).
		On(fsm.Changed).If(clusterWanted(), Committed.No(), RestoreAsked.No(), k3sflow.CureDue.No(), k3sflow.OverrideChanged.No(), k3sflow.ReleaseStaged.Yes()).To(Running).
		On(fsm.Done).If(clusterInDoubt()).To(AcceptWish).
		On(fsm.Done).If(clusterWanted(), AddOnsUnwanted.Yes()).To(KeepStandalone).
		On(fsm.Done).If(clusterWanted(), AddOnsUnwanted.No()).To(StopStandalone)

	b.State(KeepStandalone).In(Preparing).Stops(K3s).Do(do.KeepStandalone).
		Doc("Set aside a copy of the objects and volumes that base mode is about to delete.").
		With(StoresOnExit(func(m *actions.Memory, p Passage) { m.RemoveAgain = m.RemoveAgain && p.Step.To == AcceptWish })).
		On(fsm.Done).If(clusterInDoubt()).To(AcceptWish).
		On(fsm.Done).If(clusterWanted()).To(RemoveDescheduler)

	b.State(RotateToken).In(Preparing).Needs(K3s).Do(do.RotateToken).
		Doc("Change the standalone token to the controller's.").
		On(fsm.Done).To(StopStandalone).
		On(fsm.Failed).To(RestartForToken)

	b.State(RestartForToken).In(Preparing).Stops(K3s).Do(do.SyncDatastore).
		Doc("Restart k3s, which accepts only the token that it started with.").
		On(fsm.Done).To(RotateToken)

	b.State(StopStandalone).In(Preparing).Stops(K3s).Do(do.SyncDatastore).
		Doc("Stop the standalone k3s, and make its datastore durable.").
		On(fsm.Done).If(clusterInDoubt()).To(AcceptWish).
		On(fsm.Done).If(clusterWanted(), fsm.Is(ByFounding)).To(FoundEtcd).
		On(fsm.Done).If(clusterWanted(), fsm.Is(ByJoining)).To(DropIdentity)
}

func removeAddOns(b *builder) {
	b.State(RemoveAddOns).In(SingleToCluster).Destructive().Needs(Containerd, K3s).Wants(DHCP).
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
		On(fsm.Done).To(AcceptWish)

	for _, lossy := range []fsm.State{k3sflow.DropDatastoreLog, k3sflow.RestoreDatastore} {
		b.State(lossy).With(Stores(func(m *actions.Memory, _ Passage) { m.RemoveAgain = m.Committed }))
	}
}

func founding(b *builder) {
	b.State(FoundEtcd).In(SingleToCluster).Needs(Containerd, K3s).Wants(DHCP).Do(do.ConfirmFounding).
		Doc("Start k3s as the first member, which moves its data from SQLite to etcd.").
		With(storesStage(actions.StageFounding), Stores(commits)).
		On(fsm.Changed).If(clusterWanted(), k3sflow.CureDue.No(), HasEtcd.No(), AddOnsUnwanted.Yes()).To(AcceptWish).
		On(fsm.Done).To(Rewire)
}

func joining(b *builder) {
	b.State(DropIdentity).In(SingleToCluster).Destructive().Stops(K3s).Do(do.DropIdentity).
		Doc("Set a copy of the standalone data aside and delete its certificates, which abandons every standalone object.").
		With(storesStage(actions.StageJoining), Stores(commits), Stores(func(m *actions.Memory, _ Passage) { m.JoinedAs = netip.Addr{} }),
			Fits(func(s Situation) bool { return s.stageFits() && !s.Disk.Etcd })).
		On(fsm.Done).To(Join)

	b.State(Join).In(SingleToCluster).Wants(Containerd, K3s, DHCP).Deadline(5*time.Minute).Do(do.AwaitJoin).
		Doc("Start k3s as a further member, and wait until its Node is Ready.").
		With(storesStage(actions.StageJoining)).
		On(fsm.Done).To(Rewire).
		On(fsm.Timeout).If(clusterWanted(), fsm.Is(RebootMayHelp)).To(JoinRetryReboot).
		On(fsm.Timeout).If(clusterWanted(), fsm.Not(RebootMayHelp)).To(JoinStalled)

	b.State(JoinRetryReboot).In(SingleToCluster).Do(do.Reboot).
		Doc("Reboot, at most three times, to free a join that makes no progress.").
		With(reboots()...).With(Stores(func(m *actions.Memory, _ Passage) { m.Reboots++ })).
		On(fsm.Done).If(Rebooted.Yes()).To(Join).
		On(fsm.Done).If(Rebooted.No()).To(JoinRetryReboot)

	b.State(JoinStalled).In(SingleToCluster).Resting().Wants(Containerd, K3s, DHCP).Do(do.AwaitJoin).
		Doc("Keep trying to join, without reboots.").
		On(fsm.Done).To(Rewire)
}

// takesDownWish is for a step out of running, since a caller may add states before accept-wish.
func takesDownWish(m *actions.Memory, p Passage) {
	if p.Step.To != AcceptWish && !conversionDue().Holds(Facts(p.Situation)) {
		return
	}
	if p.Wish.Cluster.ID != m.Cluster.ID {
		m.Formed, m.Peers = false, nil
	}
	m.Cluster, m.Reboots = p.Wish.Cluster, 0
	m.Roll, m.Reset, m.QuorumLost = nil, actions.Reset{}, time.Time{}
}

// learnsRole is for a node that was adopted in mid-conversion, before the wish was known.
func learnsRole(m *actions.Memory, p Passage) {
	if m.Cluster.Role == "" && p.Step.On == fsm.Done {
		m.Cluster = p.Wish.Cluster
	}
}
