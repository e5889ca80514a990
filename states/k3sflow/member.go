package k3sflow

import (
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

// The cures for a member's etcd.
const (
	ReaddressMember  fsm.State = "readdress-member"
	ExpelMember      fsm.State = "expel-member"
	SetEtcdAside     fsm.State = "set-etcd-aside"
	KeepEtcd         fsm.State = "keep-etcd"
	ResetEtcd        fsm.State = "reset-etcd"
	RewindEtcd       fsm.State = "rewind-etcd"
	ReturnToSnapshot fsm.State = "return-to-snapshot"
)

func (f Flows[E]) memberCures(b *fsm.Builder[E]) {
	b.State(ReaddressMember).In(Recovery).Wants(f.all()...).Deadline(2 * time.Minute).Do(E.ReaddressMember).
		Doc("Tell etcd this member's new address.").
		On(fsm.Done).To(EndCure).
		On(fsm.Timeout).To(EndCure)

	b.State(ExpelMember).In(Recovery).Wants(f.all()...).Do(E.ExpelMember).
		Doc("Remove a silent peer that etcd has found corrupt, and end the alarm.").
		On(fsm.Done).To(EndCure).
		On(fsm.Failed).To(EndCure)

	b.State(SetEtcdAside).In(Recovery).Stops(K3s).Do(E.SetEtcdAside).
		Doc("See that the other members have quorum without this one, and set its etcd aside. The next start joins them.").
		On(fsm.Done).To(EndCure).
		On(fsm.Failed).To(EndCure)

	b.State(KeepEtcd).In(Recovery).Stops(K3s).Do(E.KeepEtcd).
		Doc("Set a copy of this member's etcd aside, before it is reset.").
		On(fsm.Done).To(ResetEtcd)

	b.State(ResetEtcd).In(Recovery).Destructive().Stops(K3s).Deadline(time.Hour).Do(E.ResetEtcd).
		Doc("Make this member the whole cluster. Its former peers join it when they return.").
		On(fsm.Failed).If(CureInVain.Yes()).To(ConfirmDamage).
		On(fsm.Done).To(EndCure).
		On(fsm.Timeout).To(EndCure)

	rewinds := func(name fsm.State, doc string) {
		replacing(b.State(name)).In(Recovery).Destructive().Deadline(time.Hour).Do(E.RewindEtcd).Doc(doc).
			On(fsm.Done).To(EndCure).
			On(fsm.Timeout).To(EndCure).
			On(fsm.Failed).If(CureInVain.Yes()).To(ConfirmDamage)
	}
	rewinds(RewindEtcd, "Set the etcd of a cluster of one aside, and restore the newest snapshot that checks out.")
	rewinds(ReturnToSnapshot, "Make this member the whole cluster, on the snapshot that an operator has chosen.")
}

// MemberChores declares the chores that find what a member's cures are for. The conditions
// hold while the node is configured for a cluster.
func (Flows[E]) MemberChores(b *fsm.Builder[E], clustered ...fsm.Cond) {
	atWork := fsm.Not(PhaseStarting, PhaseLeaving, PhaseRecovering)
	b.Chore("quorum", E.WatchQuorum).If(clustered...).If(atWork, fsm.Not(K3sHealthy)).
		With(NeedsNoSettings{}).Doc("Find out why a member does not serve: from its files, its etcd and its peers.")

	b.Chore("compare-etcd", E.CompareEtcd).If(clustered...).If(atWork, fsm.Is(K3sHealthy)).Every(time.Hour).
		With(NeedsNoSettings{}).Doc("Compare this member's data with that of the others.")

	b.Chore("recover", E.HeedRecovery).If(clustered...).If(atWork).Files(actions.RecoveryRequest).
		With(NeedsNoSettings{}).Doc("Take up an operator's request to make this member the whole cluster.")
}
