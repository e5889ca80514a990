package lifecycle

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

// The states that bring back an entry of what is set aside.
const (
	RestoreEntry  fsm.State = "restore-entry"
	RestoreReboot fsm.State = "restore-reboot"
	MakeWay       fsm.State = "make-way"
	BringBack     fsm.State = "bring-back"
)

// RestoreAsked says that an operator wants an entry back, and that nothing speaks against it.
const RestoreAsked fsm.Flag = "restore-asked"

// restoreFrom lists the states in which a node can stay long enough to be asked.
func restoreFrom() []fsm.State {
	return []fsm.State{Running, k3sflow.AcceptWish, k3sflow.AwaitPeer, JoinStalled}
}

func restoreEntry(b *builder) {
	b.State(Running).On(fsm.Changed).If(RestoreAsked.Yes(), k3sflow.BackupWanted.No(), fsm.Not(k3sflow.WishLeave)).To(RestoreReboot)
	shared().Backups(b, RestoreAsked.Yes())
	b.State(k3sflow.StartAfresh).
		With(Fits(func(s Situation) bool { return s.Disk.K3s && !s.Disk.Leaving && !s.Disk.Etcd })).
		With(Brings(func(s *Situation) { s.Disk = actions.Disk{Known: true, K3s: true} }))
	for _, waiting := range restoreFrom()[1:] {
		b.State(waiting).On(fsm.Changed).If(RestoreAsked.Yes(), k3sflow.ClusterWanted()).To(RestoreReboot)
	}

	b.State(RestoreEntry).Resumable().Uninterruptible().Retry(retryFirst, retryMax).
		Doc("Bring back something that was set aside, as an operator has asked.").
		With(k3sflow.PhaseLeaving, Fits(func(s Situation) bool { return !s.Disk.Leaving }))

	b.State(RestoreReboot).In(RestoreEntry).Do(do.Reboot).
		Doc("Reboot, so that no pod holds on to what is replaced.").
		With(reboots()...).
		With(Stores(func(m *actions.Memory, p Passage) { m.Restoring = p.Restore.Entry.Name }), Brings(func(s *Situation) { s.Restore = actions.RestoreWish{} })).
		On(fsm.Done).If(Rebooted.Yes()).To(MakeWay).
		On(fsm.Done).If(Rebooted.No()).To(RestoreReboot)

	b.State(MakeWay).In(RestoreEntry).Destructive().Stops(K3s, Containerd).Do(do.MakeWay).
		Doc("Set aside what the entry is to replace.").
		On(fsm.Done).To(BringBack)

	b.State(BringBack).In(RestoreEntry).Stops(K3s, Containerd).Do(do.BringBack).
		Doc("Move the entry's files back to their places.").
		With(storesStage(actions.StageStandalone), Stores(func(m *actions.Memory, _ Passage) {
			m.Committed, m.JoinedAs, m.Reset = false, netip.Addr{}, actions.Reset{}
		})).
		On(fsm.Done).To(Adopt)

	shared().AsideChore(b)

	b.Chore("snapshot", do.KeepSnapshot).If(fsm.Is(k3sflow.PhaseSteady, k3sflow.PhaseConverting)).
		With(k3sflow.NeedsNoSettings{}).Doc("Move a snapshot that another program took into the vault, and seal it.")
}

// RestoreRefusal says why the node will not bring back the entry that is asked
// for, or "" if it will.
func (s Situation) RestoreRefusal() string {
	e, wanted := s.Restore.Entry, s.Wish.Cluster.ID
	switch flaw := k3sflow.Flaw(s.Restore); {
	case flaw != "":
		return flaw
	case !slices.Contains(restoreFrom(), s.State.Name):
		return fmt.Sprintf("the node is busy in %s", s.State.Name)
	case e.Holds == actions.HoldsNoDatastore:
	case !s.Wish.Known:
		return "the controller's wish is not known: the node waits for " + s.Wish.Why
	case e.Holds == actions.HoldsMember && wanted == "":
		return "it holds a member's data and the controller wants no cluster, so the node would leave again at once"
	case e.Holds == actions.HoldsMember && e.Cluster != "" && wanted != e.Cluster:
		return fmt.Sprintf("it belongs to cluster %s and the controller wants cluster %s, so the node would leave again at once", e.Cluster, wanted)
	case e.Holds == actions.HoldsMember && e.Peers == 0 && len(s.Memory.Peers) > 0:
		return "the cluster has had other members since, so this node would become a second cluster beside them"
	case e.Holds == actions.HoldsStandalone && wanted != "":
		return fmt.Sprintf("it holds a standalone node's data and the controller wants cluster %s, so the node would enter that again at once", wanted)
	case e.Holds == actions.HoldsStandalone && s.Mode() == Cluster:
		return "the node has yet to leave its cluster"
	case e.Kind == actions.AsideBackup:
		return s.shared().BackupRefusal()
	}
	return ""
}
