package lifecycle

import (
	"cmp"
	"net/netip"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

// Remember returns the memory to store with a step into a resumable state. The
// situation is the one in which the step was taken.
func Remember(s Situation, step fsm.Step) actions.Memory {
	m := s.Memory
	switch step.From {
	case step.To:
		m.BootID = cmp.Or(m.BootID, s.BootID) // in case it could not be read on entry
		return m
	case Adopt:
		m = s.adopted()
	case Running:
		// The wish is taken down here, since a caller may add states before accept-wish.
		if step.To == AcceptWish || conversionDue().Holds(Facts(s)) {
			if s.Wish.Cluster.ID != m.Cluster.ID {
				m.Formed, m.Peers = false, nil
			}
			m.Cluster, m.Reboots = s.Wish.Cluster, 0
		}
	case AcceptWish:
		if m.Cluster.Role == "" && step.On == fsm.Done {
			m.Cluster = s.Wish.Cluster // adopted in mid-conversion, before the wish was known
		}
	}
	return rememberTrials(s, rememberCluster(s, m, step.To), step)
}

func rememberCluster(s Situation, m actions.Memory, to fsm.State) actions.Memory {
	switch to {
	case Running, K3sInstall, TrySnapshot:
		if m.Stage != actions.StageMember {
			m.Stage, m.Committed = actions.StageStandalone, false
		}
	case AcceptWish:
		m.Stage = actions.StagePending
	case RemoveDescheduler, ConfirmLeave:
		m.Committed = true
	case FoundEtcd:
		m.Stage, m.Committed = actions.StageFounding, true
	case DropIdentity:
		m.Stage, m.Committed, m.JoinedAs = actions.StageJoining, true, netip.Addr{}
	case Join:
		m.Stage = actions.StageJoining
	case JoinRetryReboot:
		m.Reboots, m.BootID = m.Reboots+1, s.BootID
	case MaintenanceReboot, LeaveReboot, FinishRestore, RejectSnapshot:
		m.BootID = s.BootID
	case Rewire:
		m.Stage, m.Formed, m.Reboots = actions.StageMember, true, 0
	case RecordLeave:
		m.Stage = actions.StageLeaving
	case RestoreReboot:
		m.Restoring, m.BootID = s.Restore.Entry.Name, s.BootID
	case BringBack:
		m.Stage, m.Committed, m.JoinedAs = actions.StageStandalone, false, netip.Addr{} // adopt finds out afresh
	case Restore:
		m = actions.Memory{
			Stage: actions.StageLeaving, BootID: s.BootID, Override: m.Override, Cluster: actions.Cluster{ID: m.Cluster.ID}, Peers: m.Peers,
		}
	}
	return m
}
