package k3sflow

import (
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

// The cures of a standalone node's datastore.
const (
	RestoreToken     fsm.State = "restore-token"
	RebuildDatastore fsm.State = "rebuild-datastore"
	DropDatastoreLog fsm.State = "drop-datastore-log"
	RestoreDatastore fsm.State = "restore-datastore"
	StartAfresh      fsm.State = "start-afresh"
)

// datastoreBudget is ample, since each of these cures leaves a datastore that has been checked.
const datastoreBudget = 5

func (Flows[E]) datastoreCures(b *fsm.Builder[E]) {
	cure := func(name fsm.State, action fsm.Action[E], doc string) *fsm.StateBuilder[E] {
		return replacing(b.State(name)).In(Recovery).Do(action).Doc(doc).
			On(fsm.Failed).If(CureInVain.Yes()).To(ConfirmDamage)
	}
	cure(RestoreToken, E.RestoreToken, "Put back the token that opens the datastore, from another copy.").
		On(fsm.Done).To(EndCure)

	cure(RebuildDatastore, E.RebuildDatastore, "Copy every row to a new database, if only indexes or free pages are damaged.").
		On(fsm.Done).To(EndCure)

	cure(DropDatastoreLog, E.DropDatastoreLog, "Keep of the write-ahead log only what is whole, if the database then checks out and no backup is newer.").
		Destructive().On(fsm.Done).To(EndCure)

	cure(RestoreDatastore, E.RestoreDatastore, "Go back to the newest backup that checks out.").
		Destructive().On(fsm.Done).To(EndCure)

	cure(StartAfresh, E.StartAfresh, "With no backup, set the datastore aside and do first boot again. The volumes stay.").
		With(storesOnExit(forgetsPlans), brings(func(o *actions.K3sObservation) { o.Damage = nil })).
		Destructive().On(fsm.Done).To(NodeReady)

	b.Chore("datastore", E.WatchDatastore).If(fsm.Not(PhaseStarting, PhaseLeaving, PhaseRecovering), fsm.Is(K3sStarting, K3sHealthy)).Every(time.Minute).
		With(NeedsNoSettings{}).Doc("Check a standalone datastore that has vanished, or that k3s has complained of.")
}

// forgetsPlans ends what the interrupted state had begun, since the node does not go back to it.
func forgetsPlans(m *actions.Memory, p passage) {
	if p.Step.On == fsm.Done {
		m.Stage, m.Restoring = actions.StageStandalone, ""
		endsTrials(m, p)
	}
}

// trustsRelease is false once a release on trial has had its datastore cured. It may be
// the cause, and the roll-back has a copy of its own.
func (s Situation) trustsRelease() bool {
	trial := s.Memory.K3s
	return trial.Trying == "" || trial.Trying == trial.Rejected || !slices.ContainsFunc(s.Memory.Cures, func(c actions.Cure) bool {
		return c.For.Part == actions.PartDatastore && !c.Settled && !c.Time.IsZero()
	})
}

// mayStartAfresh is false while an update has a copy to go back to, or a cluster counts on the data.
func (s Situation) mayStartAfresh() bool { return s.Memory.K3s.Trying == "" && !s.Memory.Committed }

// health takes a k3s that is down with a damaged datastore for failing, since it is not
// started to show that.
func (s Situation) health() K3sHealth {
	if s.K3s != K3sHealthy && slices.ContainsFunc(s.Damage, func(d actions.Damage) bool { return d.Part == actions.PartDatastore }) {
		return K3sFailing
	}
	return s.K3s
}
