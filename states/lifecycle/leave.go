package lifecycle

import (
	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

// The states from member to standalone.
const (
	ClusterToSingle fsm.State = "cluster-to-single"
	RecordLeave     fsm.State = "record-leave"
	LeaveReboot     fsm.State = "leave-reboot"
	ConfirmLeave    fsm.State = "confirm-leave"
	CancelLeave     fsm.State = "cancel-leave"
	Restore         fsm.State = "restore"
	WipeReplicas    fsm.State = "wipe-replicas"
	FinishRestore   fsm.State = "finish-restore"
	TrySnapshot     fsm.State = "try-snapshot"
	RejectSnapshot  fsm.State = "reject-snapshot"
)

// SnapshotUnproven says that the snapshot was taken without a seal, so that only
// k3s can tell whether it was whole then.
const SnapshotUnproven fsm.Flag = "snapshot-unproven"

// Hindered says that k3s last failed for a fault of the host, which says nothing of its data.
const Hindered fsm.Flag = "hindered"

// clusterToSingle needs neither the member's k3s nor quorum.
func clusterToSingle(b *builder) {
	b.State(ClusterToSingle).Resumable().Retry(retryFirst, retryMax).
		Doc("Return to the snapshot that was taken at first boot.").
		With(k3sflow.PhaseLeaving, Fits(func(s Situation) bool { return s.Disk.Leaving }))

	b.State(RecordLeave).In(ClusterToSingle).Uninterruptible().Do(do.RecordLeave).
		Doc("Remove the registration, and mark the node as leaving.").
		With(storesStage(actions.StageLeaving), Fits(Situation.stillInCluster)).
		On(fsm.Done).To(LeaveReboot)

	b.State(LeaveReboot).In(ClusterToSingle).Uninterruptible().Do(do.Reboot).
		Doc("Reboot, so that no pod holds on to /var/lib.").
		With(reboots()...).
		On(fsm.Done).If(Rebooted.Yes()).To(ConfirmLeave).
		On(fsm.Done).If(Rebooted.No()).To(LeaveReboot)

	b.State(ConfirmLeave).In(ClusterToSingle).Resting().Do(do.ConfirmLeave).
		Doc("Read the wish again. Nothing has been given up yet.").
		With(Stores(commits), Fits(func(s Situation) bool { return s.Disk.Leaving && s.Disk.Initialized })).
		On(fsm.Changed).If(fsm.Is(k3sflow.WishLeave)).To(Restore).
		On(fsm.Changed).If(k3sflow.ClusterWanted()).To(CancelLeave).
		On(fsm.Done).To(ConfirmLeave)

	b.State(CancelLeave).In(ClusterToSingle).Uninterruptible().Do(do.CancelLeave).
		Doc("Carry on as before, since the cluster is wanted again.").
		With(Fits(Situation.stillInCluster), Brings(func(s *Situation) { s.Disk.Leaving = false })).
		On(fsm.Done).If(fsm.Is(FoundStandalone)).To(k3sflow.AcceptWish).
		On(fsm.Done).If(fsm.Not(FoundStandalone)).To(Adopt)

	b.State(Restore).In(ClusterToSingle).Uninterruptible().Destructive().Stops(K3s, Containerd).Do(do.RestoreSnapshot).
		Doc("Check the snapshot, set /var/lib aside with this node's copy of the cluster's data, and put the snapshot in its place.").
		With(Stores(forgetsCluster)).
		On(fsm.Done).To(WipeReplicas)

	b.State(WipeReplicas).In(ClusterToSingle).Uninterruptible().Destructive().Do(do.WipeReplicas).
		Doc("Set aside the Longhorn replicas, which no volume refers to any more.").
		With(Fits(func(s Situation) bool { return s.Disk.Leaving && !s.Disk.Etcd && !s.Disk.Cluster }), Brings(restored))

	b.State(FinishRestore).In(ClusterToSingle).Uninterruptible().Stops(K3s, Containerd).Do(do.FinishRestore).
		Doc("Restore a /var/lib that is lost or was left half copied. The replicas stay.").
		With(Stores(storeBoot), Fits(func(s Situation) bool { return !s.Disk.Leaving && !s.Disk.Initialized && !s.Disk.Etcd }), Brings(restored))

	for _, last := range []fsm.State{WipeReplicas, FinishRestore} {
		b.State(last).
			On(fsm.Done).If(fsm.Is(FoundStandalone), SnapshotUnproven.No()).To(Running).
			On(fsm.Done).If(fsm.Is(FoundStandalone), SnapshotUnproven.Yes()).To(TrySnapshot).
			On(fsm.Done).If(fsm.Is(FoundBlank)).To(k3sflow.K3sInstall).
			On(fsm.Done).If(fsm.Not(FoundStandalone, FoundBlank)).To(Adopt)
	}

	b.State(TrySnapshot).In(ClusterToSingle).Resting().Needs(Containerd, K3s).Wants(DHCP).
		Doc("Start k3s on a snapshot that was taken without a seal, to see that it was whole.").
		With(Stores(standsAlone), Fits(func(s Situation) bool { return s.found() == FoundStandalone })).
		On(fsm.Changed).If(fsm.Is(k3sflow.K3sHealthy)).To(Running).
		On(fsm.Changed).If(fsm.Is(k3sflow.K3sFailing), Hindered.No()).To(RejectSnapshot)

	b.State(RejectSnapshot).In(ClusterToSingle).Uninterruptible().Stops(K3s, Containerd).Do(do.RejectSnapshot).
		Doc("Set that snapshot aside, and begin again as a blank node.").
		With(Stores(storeBoot), Fits(func(s Situation) bool { return !s.Disk.Leaving && !s.Disk.Etcd && !s.Disk.Cluster }),
			Brings(func(s *Situation) { s.Disk = actions.Disk{Known: true} })).
		On(fsm.Done).To(k3sflow.K3sInstall)
}

func (s Situation) stillInCluster() bool {
	d := s.Disk
	return d.Leaving || d.ClusterID == s.Memory.Cluster.ID && (d.ClusterID != "" || s.found() != FoundStandalone)
}

// forgetsCluster keeps only what stops the cluster from being founded again, and what finds its earlier Node there.
func forgetsCluster(m *actions.Memory, p Passage) {
	*m = actions.Memory{
		Stage: actions.StageLeaving, BootID: p.BootID, Override: m.Override,
		Cluster: actions.Cluster{ID: m.Cluster.ID}, Peers: m.Peers, RanAt: m.RanAt,
	}
}

func restored(s *Situation) {
	if s.Disk.Snapshot {
		s.Disk = standaloneDisk()
	} else {
		s.Disk = actions.Disk{Known: true}
	}
}
