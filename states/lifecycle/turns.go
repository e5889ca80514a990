package lifecycle

import (
	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

// works lists what an EVE member takes a turn for, beside what any k3s does.
func (s Situation) works() (works []actions.PlannedWork) {
	if s.RebootRequest.Approved {
		works = append(works, actions.PlannedWork{Kind: actions.RebootWork})
	}
	if s.componentsDue() {
		works = append(works, actions.PlannedWork{Kind: actions.AddOnWork})
	}
	return works
}

func turns(b *builder) {
	shared().TakeTurns(b, fsm.Is(Cluster), fsm.Not(k3sflow.WishLeave), RestoreAsked.No(), SnapshotDue.No())
	shared().Turns(b, fsm.Not(k3sflow.WishLeave)).
		On(fsm.Done).If(fsm.Is(k3sflow.Work(actions.RebootWork))).To(MaintenanceReboot).
		On(fsm.Done).If(fsm.Is(k3sflow.Work(actions.AddOnWork))).To(BeginComponentUpdate)
	b.State(k3sflow.InTurn).Wants(VNC, StaleMounts).
		On(fsm.Changed).If(fsm.Is(k3sflow.WishLeave)).To(RecordLeave)
}
