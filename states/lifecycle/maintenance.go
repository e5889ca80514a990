package lifecycle

import (
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

// MaintenanceReboot is the reboot that a node has asked for and been granted.
const MaintenanceReboot fsm.State = "maintenance-reboot"

// Maintenance is how far the node's own wish for a reboot has come.
type Maintenance string

// The stages of that wish.
const (
	MaintenanceOff      Maintenance = "off"
	MaintenanceIdle     Maintenance = "idle"
	MaintenanceNeeded   Maintenance = "needed"
	MaintenanceApproved Maintenance = "approved"
)

// Fact implements [fsm.Value].
func (Maintenance) Fact() fsm.Fact {
	return fsm.NewFact("maintenance", MaintenanceOff, MaintenanceIdle, MaintenanceNeeded, MaintenanceApproved)
}

func (s Situation) maintenance() Maintenance {
	switch r := s.RebootRequest; {
	case r.Approved:
		return MaintenanceApproved
	case r.Needed:
		return MaintenanceNeeded
	case r.Enabled:
		return MaintenanceIdle
	}
	return MaintenanceOff
}

// maintenance leaves the waiting to chores: a node may wait days for its turn,
// and is running all that time. Any other change goes before the reboot, for which a
// member also takes its turn.
func maintenance(b *builder) {
	approved := b.State(Running).On(fsm.Changed).If(fsm.Is(MaintenanceApproved), RestoreAsked.No(), k3sflow.CureDue.No(), k3sflow.OverrideChanged.No(), k3sflow.ReleaseStaged.No(), SnapshotDue.No())
	approved.If(fsm.Is(Single), fsm.Is(k3sflow.WishNone, k3sflow.WishUnknown)).To(MaintenanceReboot)

	b.State(MaintenanceReboot).Resumable().Retry(retryFirst, retryMax).Do(do.RebootForMaintenance).
		Doc("Remove the sentinel and reboot, once, as a maintenance profile has approved.").
		With(reboots()...).With(k3sflow.PhaseUpdating, Brings(func(s *Situation) { s.RebootRequest = actions.RebootRequest{Enabled: true} })).
		On(fsm.Done).If(Rebooted.Yes()).To(Running).
		On(fsm.Done).If(Rebooted.No()).To(MaintenanceReboot).
		On(fsm.Changed).If(fsm.Is(k3sflow.WishLeave)).To(RecordLeave)

	serving := []fsm.Cond{fsm.Is(k3sflow.PhaseSteady), fsm.Is(k3sflow.K3sHealthy)}
	b.Chore("reboot-request", do.RequestReboot).If(serving...).If(fsm.Is(MaintenanceNeeded, MaintenanceApproved)).
		Doc("Annotate the Node while the reboot sentinel exists, and watch for approval.")
	b.Chore("reboot-release", do.ReleaseReboot).If(serving...).If(fsm.Is(MaintenanceIdle)).Every(time.Minute).
		Doc("Remove the request and its approval, once the Node is Ready in this boot.")
}
