package cloud

import (
	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

// World is a node in which every action succeeds, for a forecast.
type World struct {
	actions.CloudObservation
	// Restarts says that the staged kube-env needs another kubelet.
	Restarts bool
}

// Observe implements [fsm.World].
func (w *World) Observe() fsm.Facts { return Facts(w.CloudObservation) }

// Take implements [fsm.World].
func (*World) Take(fsm.Step, fsm.Spec) {}

// Succeed implements [fsm.World].
func (w *World) Succeed(state fsm.Spec) {
	switch state.Name {
	case KubeEnv:
		w.Loaded, w.Trying = true, w.Trying || !w.Loaded
	case AcceptPush:
		w.Trying, w.Offered, w.Staged, w.Undo, w.KubeletStale = true, false, false, "", w.Restarts
	case Configure:
		w.RenewalDue = false
	case StopKubelet:
		w.KubeletStale = false
	case RestoreEtcd:
		w.Undo = actions.CloudRestored
	case ReopenEtcd:
		w.Undo = ""
	case Commit:
		w.Trying, w.Proven = false, true
	}
}
