package lifecycle

import (
	"slices"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

// TrialLost says that the record was lost while a release of k3s was on trial.
const TrialLost fsm.Flag = "trial-lost"

// trialLost is false beside a record, since what another program has run on is no longer on trial.
func (s Situation) trialLost() bool { return s.Stored.Name == "" && s.Disk.UnprovenK3s != "" }

// found believes k3s's data over the markers: cluster-init.sh sets the cluster
// marker before a join, and EVE's Go daemon clears it before a leave.
func (s Situation) found() Found {
	switch d := s.Disk; {
	case !d.Known:
		return FoundUnreadable
	case d.Leaving && d.Etcd && d.Initialized:
		return FoundMarked
	case d.Leaving:
		return FoundLeaving
	case d.Etcd && d.Joining:
		return FoundJoining
	case d.Etcd && d.SQLite && d.Initialized && !d.Labels:
		return FoundConverting // k3s has not served since: its migration may be partial
	case d.Etcd:
		return FoundMember
	case !d.Initialized && d.HalfRestored:
		return FoundHalfRestored
	case !d.Initialized && d.K3s:
		return FoundInstalling
	case !d.Initialized:
		return FoundBlank
	case d.Cluster:
		return FoundConverting
	}
	return FoundStandalone
}

// recordFits reports whether the stored state can have left the disk as it is.
// It cannot if /var/lib was lost, or if something else has run the node since.
func (s Situation) recordFits() bool {
	if !s.Disk.Known || !s.Stored.Leaf || !s.Stored.Resumable || s.Stored.Detour && !s.Interrupted.Leaf {
		return false
	}
	if fits, declared := fsm.Nearest[Fits](s.Stored.Traits); declared {
		return fits(s)
	}
	if s.Stored.Detour {
		s.Stored, s.Interrupted = s.Interrupted, fsm.Spec{}
		return s.recordFits()
	}
	return s.stageFits()
}

// stageFits reports whether the disk is that of an installed node at the stored stage.
func (s Situation) stageFits() bool {
	d, stored, found := s.Disk, s.Stored, s.found()
	// A restore by cluster-init.sh removes the saved parameters, and its joins save none.
	sameCluster := d.ClusterID == s.Memory.Cluster.ID
	if d.Leaving || !d.Initialized {
		return false
	}
	switch s.Memory.Stage {
	case actions.StageMember:
		return d.Cluster && sameCluster // one that has lost its etcd mends that as a member
	case actions.StageFounding, actions.StageJoining:
		return sameCluster
	case actions.StagePending:
		return !d.Etcd && (sameCluster || stored.Is(k3sflow.AcceptWish) && !s.Memory.Committed) && (found == FoundStandalone || s.Memory.Committed)
	}
	return found == FoundStandalone
}

// firstBootFits requires the markers of all earlier steps.
func (s Situation) firstBootFits() bool {
	found := s.found()
	var earlier []fsm.State
	switch s.lacks() {
	case LacksMultus:
		earlier = []fsm.State{k3sflow.NodeReady, Multus}
	case LacksDebugUser:
		earlier = []fsm.State{k3sflow.NodeReady, Multus, DebugUser}
	case LacksKubeVirt: // its marker waits until it works
		if s.Stored.Is(Snapshot) {
			return false
		}
	default:
		if s.Stored.Is(Snapshot) && !s.Disk.Longhorn && s.AddOns.Longhorn {
			return false
		}
	}
	switch {
	case s.Stored.Is(k3sflow.K3sInstall):
		return found == FoundBlank || found == FoundInstalling
	case earlier != nil && !slices.Contains(earlier, s.Stored.Name):
		return false
	}
	return found == FoundInstalling
}

// adopted returns the memory of a node whose place was found on its disk. What
// is known of its cluster stays, unless another program has converted it since.
func (s Situation) adopted() actions.Memory {
	m, d, found := s.Memory, s.Disk, s.found()
	entering := found == FoundConverting || found == FoundJoining || found == FoundMember || found == FoundMarked
	if entering && d.ClusterID != m.Cluster.ID {
		m = actions.Memory{Cluster: actions.Cluster{ID: d.ClusterID}}
	}
	m.Restoring = ""
	m.Stage, m.Committed, m.Reboots = actions.StageStandalone, entering, max(m.Reboots, d.JoinReboots)
	switch {
	case found == FoundMember:
		m.Stage, m.Formed = actions.StageMember, true
	case found == FoundMarked:
		m.Stage = actions.StageLeaving
	case found == FoundConverting && d.Founded:
		m.Formed = true // it has lost the etcd that it founded
	}
	if release := string(d.UnprovenK3s); s.trialLost() && (found == FoundStandalone || found == FoundMember) {
		if m.K3s = m.K3s.Begin(release); found == FoundMember {
			m.Turn.PlannedWork = actions.PlannedWork{Kind: actions.ReleaseWork, Change: release}
		}
	}
	return m
}
