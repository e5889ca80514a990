package lifecycle

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

// Forecast is what a runner would do if every action succeeded.
type Forecast struct {
	// Start is the state that the node is in, or would be resumed or adopted into.
	Start fsm.Spec
	// Facts are those of that state.
	Facts fsm.Facts
	// Path lists the states with work to do, from Start on, and then the one in
	// which the node comes to rest. It is empty if the node is at rest already.
	Path []fsm.Spec
}

// Plan walks the table from the end of the boot chain. It takes the wish as
// settled and k3s as healthy.
func Plan(table *fsm.Table, s Situation) (Forecast, error) {
	s.State, _ = table.Spec(Resume)
	s.Wish.Settled, s.K3s, s.BootID = true, K3sHealthy, cmp.Or(s.BootID, "unknown")
	s.Fitness = actions.Fitness{Health: actions.Serving}
	var f Forecast
	for range 4 * len(table.States()) { // more than leaving one cluster and entering the next
		arrived := f.Start.Name == "" && s.State.Resumable
		if arrived {
			f.Start, f.Facts = s.State, Facts(s)
		}
		if f.Start.Name != "" {
			f.Path = append(f.Path, s.State)
		}
		step, err := table.Fire(fsm.Position{State: s.State.Name, Stored: s.Stored.Name}, fsm.Changed, Facts(s))
		if errors.Is(err, fsm.ErrNoRule) && s.State.Action != "" {
			s = s.afterAction()
			step, err = table.Fire(fsm.Position{State: s.State.Name, Stored: s.Stored.Name}, fsm.Done, Facts(s))
		} else if arrived {
			f.Path = nil // the node would pass through Start without doing anything
		}
		switch {
		case errors.Is(err, fsm.ErrNoRule), err == nil && step.To == step.From:
			return f, nil
		case err != nil:
			return f, err
		}
		next, _ := table.Spec(step.To)
		if next.Resumable && !step.Resumed {
			s.Memory, s.Stored = Remember(s, step), next
		}
		s.State = next
	}
	return f, fmt.Errorf("%s does not come to rest from %s", table.Name(), s.State.Name)
}

// afterAction returns what the success of the state's action changes, as far as
// any guard can tell.
func (s Situation) afterAction() Situation {
	d := &s.Disk
	switch s.State.Name {
	case Adopt:
		d.Base = d.Base && (d.Cluster || d.Etcd)
	case K3sInstall:
		d.K3s, s.StagedK3s = true, ""
	case Multus:
		d.Multus = true
	case DebugUser:
		d.DebugUser = true
	case ResumeFirstBoot:
		d.Initialized, d.AddOnsArrived = false, false
	case Snapshot:
		*d = standaloneDisk()
	case RemoveMultus:
		d.Base = true
	case JoinRetryReboot, LeaveReboot:
		s.BootID = s.Memory.BootID + "+1"
	case RestoreReboot:
		s.BootID, s.Restore = s.Memory.BootID+"+1", actions.RestoreWish{}
	case CancelLeave:
		d.Leaving = false
	case RejectSnapshot:
		*d = actions.Disk{Known: true}
	case MaintenanceReboot:
		s.BootID, s.RebootRequest = s.Memory.BootID+"+1", actions.RebootRequest{Enabled: true}
	case WipeReplicas, FinishRestore:
		if !d.Snapshot {
			*d = actions.Disk{Known: true}
			break
		}
		*d = standaloneDisk()
	case FinishUpdate:
		s.StagedK3s = ""
	case KeepOverride:
		s.Override = ""
	}
	return s
}

func standaloneDisk() actions.Disk {
	return actions.Disk{
		Known: true, K3s: true, Multus: true, DebugUser: true, KubeVirt: true, Longhorn: true,
		Labels: true, Initialized: true, SQLite: true, Snapshot: true, SnapshotProven: true,
	}
}
