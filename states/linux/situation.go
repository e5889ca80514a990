package linux

import (
	"cmp"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

// The facts that a Linux host adds.
const (
	// Installed says that first boot has ended.
	Installed fsm.Flag = "installed"
	// OnTrial says that a release of k3s has yet to prove itself.
	OnTrial fsm.Flag = "on-trial"
	// Outside says that the node has yet to be a member or an agent of any cluster.
	Outside fsm.Flag = "outside"
	// Agent says that k3s runs as one.
	Agent fsm.Flag = "agent"
	// AddOnsDue says that an add-on is to be applied, and needs no turn.
	AddOnsDue fsm.Flag = "addons-due"
)

// Situation is everything that the machine decides on.
type Situation struct {
	k3sflow.Situation
	actions.LinuxObservation
}

// Facts returns the value of every fact.
func Facts(s Situation) fsm.Facts {
	shared, m := s.shared(), s.Memory
	facts := k3sflow.Facts(shared)
	fsm.Set(facts, s.wish())
	if fsm.Set(facts, k3sflow.ByJoining); m.Cluster.Role == actions.Founding {
		fsm.Set(facts, k3sflow.ByFounding)
	}
	fsm.SetFlag(facts, k3sflow.HasEtcd, s.Etcd)
	fsm.SetFlag(facts, Installed, s.Installed)
	fsm.SetFlag(facts, OnTrial, m.K3s.Trying != "")
	fsm.SetFlag(facts, Outside, m.Stage != actions.StageMember && m.Stage != actions.StageAgent)
	fsm.SetFlag(facts, Agent, m.Stage == actions.StageAgent)
	fsm.SetFlag(facts, AddOnsDue, len(shared.Works) > 0 && shared.MayBegin(shared.Works[0]))
	return facts
}

func (s Situation) shared() k3sflow.Situation {
	if !s.Installed {
		s.Override = "" // until then, k3s gets the operator's files as they are
	}
	// Add-ons wait until the node is where it is meant to be.
	if inPlace := s.Memory.Stage == actions.StageMember || s.wish() == k3sflow.WishNone; s.AddOnsDue && s.K3s == k3sflow.K3sHealthy && inPlace {
		s.Works = []actions.PlannedWork{{Kind: actions.AddOnWork}}
	}
	return s.Situation
}

// wish keeps a node in its cluster, whatever the configuration says or lacks, unless that asks it to leave.
func (s Situation) wish() k3sflow.Wish {
	m, role := s.Memory, s.Wanted.Role
	switch {
	case m.Committed && s.Leave:
		return k3sflow.WishLeave
	case m.Committed:
		role = m.Cluster.Role
	case s.Unclear:
		return k3sflow.WishUnknown
	case role == "", m.Stage == actions.StagePending && role != m.Cluster.Role:
		return k3sflow.WishNone // what was accepted is withdrawn, and any new wish starts afresh
	}
	if role == actions.Founding {
		return k3sflow.WishFounder
	}
	return k3sflow.WishJoiner
}

// Remember returns the memory to store with a step into a resumable state.
func Remember(table *fsm.Table, s Situation, step fsm.Step) actions.Memory {
	m := &s.Memory
	switch entered := step.On == fsm.Done && (step.From == k3sflow.FoundEtcd || step.From == k3sflow.Join); {
	case entered && m.Stage.Clustered():
		m.Stage, m.Formed = actions.StageMember, true
	case step.From == ForsakeCluster:
		*m = actions.Memory{Override: m.Override, KeptOverride: m.KeptOverride, RanAt: m.RanAt}
	case m.Committed:
	case step.To == k3sflow.AcceptWish && m.Stage == actions.StageStandalone:
		m.Cluster = s.Wanted
	case step.To == k3sflow.Running:
		m.Stage, m.Cluster = actions.StageStandalone, actions.Cluster{}
	}
	return k3sflow.Remember(table, s.shared(), step)
}

// Forecast returns the world in which a plan is made. That takes k3s and the other nodes as
// healthy, and a wanted release as downloaded.
func Forecast(table *fsm.Table, s Situation) (fsm.Position, fsm.World) {
	s.State, _ = table.Spec(cmp.Or(s.State.Name, TakeOver))
	s.K3s, s.Fitness = k3sflow.K3sHealthy, actions.Fitness{Health: actions.Serving}
	s.Round.Known, s.Round.Spared = true, true
	return fsm.Position{State: s.State.Name, Stored: s.State.Name}, &world{table, s}
}

// world implements [fsm.World].
type world struct {
	table *fsm.Table
	Situation
}

func (w *world) Observe() fsm.Facts { return Facts(w.Situation) }

func (w *world) Succeed(state fsm.Spec) {
	w.K3sObservation = k3sflow.Foresee(w.K3sObservation, state)
	switch state.Name {
	case k3sflow.NodeReady, k3sflow.Join:
		w.Installed, w.Override = true, ""
	case ApplyAddOns:
		w.AddOnsDue = false
	}
}

func (w *world) Take(step fsm.Step, next fsm.Spec) {
	if w.Memory, w.State = Remember(w.table, w.Situation, step), next; w.Memory.Turn.Over {
		w.Memory.Turn = actions.Turn{} // as a chore would
	}
}
