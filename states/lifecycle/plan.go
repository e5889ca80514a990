package lifecycle

import (
	"cmp"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

// Forecast returns where a forecast for a node begins, at the end of the boot
// chain, and the world to make it in. That takes the wish as settled and k3s and
// the other members as healthy.
func Forecast(table *fsm.Table, s Situation) (fsm.Position, fsm.World) {
	s.State, _ = table.Spec(Resume)
	s.Wish.Settled, s.K3s, s.BootID = true, k3sflow.K3sHealthy, cmp.Or(s.BootID, "unknown")
	s.Fitness = actions.Fitness{Health: actions.Serving}
	s.Round.Known, s.Round.Spared = true, true
	return fsm.Position{State: Resume, Stored: s.Stored.Name, Interrupted: s.Interrupted.Name}, &world{table, s}
}

// world implements [fsm.World].
type world struct {
	table *fsm.Table
	Situation
}

func (w *world) Observe() fsm.Facts { return Facts(w.Situation) }

func (w *world) Succeed(state fsm.Spec) {
	w.K3sObservation = k3sflow.Foresee(w.K3sObservation, state)
	for _, bring := range fsm.All[Brings](state.Traits) {
		bring(&w.Situation)
	}
}

func (w *world) Take(step fsm.Step, next fsm.Spec) {
	if next.Resumable && !step.Resumed {
		w.Memory, w.Stored = Remember(w.table, w.Situation, step), next
	}
	if w.State = next; w.Memory.Turn.Over {
		w.Memory.Turn = actions.Turn{} // as a chore would
	}
}

func standaloneDisk() actions.Disk {
	return actions.Disk{
		Known: true, K3s: true, Multus: true, DebugUser: true, KubeVirt: true, Longhorn: true,
		Labels: true, Initialized: true, SQLite: true, Snapshot: true, SnapshotProven: true,
	}
}
