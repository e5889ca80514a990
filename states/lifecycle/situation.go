package lifecycle

import (
	"cmp"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

// Situation is everything that the lifecycle decides on.
type Situation struct {
	actions.Observation
	Memory actions.Memory
	// State is the current one. Stored is the one on record, or zero if there is
	// none that the machine knows, and Interrupted the one on record before a detour.
	State, Stored, Interrupted fsm.Spec
	K3s                        k3sflow.K3sHealth
	// Included are the add-ons of [Include], and WantedAddOns names those that this node is to have.
	Included     []actions.AddOn
	WantedAddOns []string
}

// Facts returns the value of every fact.
func Facts(s Situation) fsm.Facts {
	facts := k3sflow.Facts(s.shared())
	fsm.Set(facts, s.wish())
	fsm.Set(facts, s.Mode())
	fsm.Set(facts, s.entry())
	fsm.Set(facts, s.found())
	fsm.Set(facts, s.lacks())
	fsm.Set(facts, s.reboot())
	fsm.Set(facts, s.maintenance())
	fsm.Set(facts, s.upkeep())
	for _, a := range s.Included {
		facts[addOnFact(a.Name).Name] = string(s.standing(a))
	}
	fsm.SetFlag(facts, NodeUp, s.Readiness.Up)
	fsm.SetFlag(facts, TrialLost, s.trialLost())
	fsm.SetFlag(facts, GivenUp, s.givenUp())
	fsm.SetFlag(facts, RecordFits, s.recordFits())
	fsm.SetFlag(facts, k3sflow.HasEtcd, s.Disk.Etcd)
	fsm.SetFlag(facts, AddOnsUnwanted, s.cluster().Type == actions.BaseCluster && (!s.Disk.Base || s.Memory.RemoveAgain))
	fsm.SetFlag(facts, Rebooted, s.BootID != "" && s.Memory.BootID != "" && s.BootID != s.Memory.BootID)
	fsm.SetFlag(facts, Hindered, s.Hindered)
	fsm.SetFlag(facts, SnapshotUnproven, s.Disk.Snapshot && !s.Disk.SnapshotProven)
	fsm.SetFlag(facts, RestoreAsked, s.Restore.Entry.Name != "" && s.RestoreRefusal() == "")
	fsm.SetFlag(facts, SnapshotDue, s.Disk.AddOnsArrived && s.K3s == k3sflow.K3sHealthy && s.found() == FoundStandalone)
	return facts
}

// Mode returns how k3s is configured.
func (s Situation) Mode() Mode {
	if s.Memory.Stage.Clustered() {
		return Cluster
	}
	return Single
}

func (s Situation) wish() k3sflow.Wish {
	wanted, m := s.Wish.Cluster, s.Memory
	ours := wanted.ID != "" && (wanted.ID == m.Cluster.ID || m.Cluster.ID == "" && s.mayBeOurs())
	switch {
	case !s.Wish.Known || !s.Disk.Known:
		return k3sflow.WishUnknown
	case m.Committed && !ours && s.Wish.Settled:
		return k3sflow.WishLeave
	case m.Committed && !ours:
		return k3sflow.WishUnknown
	case wanted.ID == "":
		return k3sflow.WishNone
	case !m.Committed && m.Stage == actions.StagePending && wanted != m.Cluster:
		return k3sflow.WishNone // what was accepted is withdrawn, and the new wish starts afresh
	case s.cluster().Role == actions.Founding:
		return k3sflow.WishFounder
	}
	return k3sflow.WishJoiner
}

// mayBeOurs reports whether a node that was adopted, and has never been told its
// cluster's ID, can carry on in the wanted one. Once it has seen a withdrawal that
// takes its own token, or a standalone node that has lost nothing that this cluster needs.
func (s Situation) mayBeOurs() bool {
	d := s.Disk
	whole := !d.Base && d.Longhorn || s.Wish.Cluster.Type == actions.BaseCluster
	return s.Memory.Stage != actions.StageLeaving || d.Etcd && s.Wish.SameToken || !d.Etcd && whole
}

// cluster is the one that was accepted, else the one that is wanted.
func (s Situation) cluster() actions.Cluster {
	if s.Memory.Stage != actions.StageStandalone && s.Memory.Cluster.Role != "" {
		return s.Memory.Cluster
	}
	return s.Wish.Cluster
}

func (s Situation) entry() k3sflow.Entry {
	c, m := s.cluster(), s.Memory
	if exists := m.Formed && c.ID == cmp.Or(m.Cluster.ID, c.ID); c.Role == actions.Founding && !exists {
		return k3sflow.ByFounding
	}
	return k3sflow.ByJoining
}

func (s Situation) lacks() Lacks {
	switch d := s.Disk; {
	case !d.Multus:
		return LacksMultus
	case !d.DebugUser:
		return LacksDebugUser
	case !d.KubeVirt && s.AddOns.KubeVirt:
		return LacksKubeVirt
	case !d.Longhorn:
		return LacksLonghorn
	}
	return LacksNothing
}

func (s Situation) reboot() Reboot {
	switch {
	case s.Memory.Reboots >= maxJoinReboots:
		return RebootsSpent
	case s.JoinHopeless:
		return RebootUseless
	}
	return RebootMayHelp
}

// shared is the part that the flows of k3s decide on.
func (s Situation) shared() k3sflow.Situation {
	return k3sflow.Situation{K3sObservation: s.K3sObservation, Memory: s.Memory, State: s.State, K3s: s.K3s, Works: s.works()}
}
