package cloud

import (
	"cmp"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

// Standing is that of the kube-env in force.
type Standing string

// The standings.
const (
	Missing Standing = "missing"
	// First has not brought the node up yet, and there is none to go back to.
	First Standing = "first"
	// OnTrial was pushed, and is rolled back if the node does not come up.
	OnTrial Standing = "on-trial"
	Proven  Standing = "proven"
)

// Fact implements [fsm.Value].
func (Standing) Fact() fsm.Fact { return fsm.NewFact("kube-env", Missing, First, OnTrial, Proven) }

// Push is how far a changed kube-env has come.
type Push string

// The steps of a push.
const (
	PushNone Push = "none"
	// PushOffered is where a bad kube-env stays.
	PushOffered Push = "offered"
	PushStaged  Push = "staged"
)

// Fact implements [fsm.Value].
func (Push) Fact() fsm.Fact { return fsm.NewFact("push", PushNone, PushOffered, PushStaged) }

// Backup is what a staged push calls for.
type Backup string

// What it can call for.
const (
	// NoBackup is for a worker, a first kube-env, a server with a trial in force, and no push.
	NoBackup Backup = "none"
	// BackupWise is for a push that cannot leave data which the proven kube-env does not read.
	BackupWise   Backup = "wise"
	BackupNeeded Backup = "needed"
)

// Fact implements [fsm.Value].
func (Backup) Fact() fsm.Fact { return fsm.NewFact("backup", NoBackup, BackupWise, BackupNeeded) }

// Undo is an [actions.CloudUndo].
type Undo string

// Its steps.
const (
	NoUndo      Undo = "none"
	UndoPending      = Undo(actions.CloudUndoPending)
	Restoring        = Undo(actions.CloudRestoring)
	Restored         = Undo(actions.CloudRestored)
)

// Fact implements [fsm.Value].
func (Undo) Fact() fsm.Fact { return fsm.NewFact("undo", NoUndo, UndoPending, Restoring, Restored) }

// The flags, as in [actions.CloudObservation].
const (
	Server       fsm.Flag = "server"
	KubeletStale fsm.Flag = "kubelet-stale"
	RenewalDue   fsm.Flag = "renewal-due"
	Serving      fsm.Flag = "serving"
	SSDMissing   fsm.Flag = "ssd-missing"
)

// Facts returns the value of every fact.
func Facts(o actions.CloudObservation) fsm.Facts {
	facts := fsm.Facts{}
	switch {
	case !o.Loaded:
		fsm.Set(facts, Missing)
	case !o.Proven:
		fsm.Set(facts, First)
	case o.Trying:
		fsm.Set(facts, OnTrial)
	default:
		fsm.Set(facts, Proven)
	}
	switch {
	case o.Staged:
		fsm.Set(facts, PushStaged)
	case o.Offered:
		fsm.Set(facts, PushOffered)
	default:
		fsm.Set(facts, PushNone)
	}
	switch {
	case o.Staged && o.DataAtStake:
		fsm.Set(facts, BackupNeeded)
	case o.Staged && o.Server && o.Proven && !o.Trying:
		fsm.Set(facts, BackupWise)
	default:
		fsm.Set(facts, NoBackup)
	}
	fsm.Set(facts, cmp.Or(Undo(o.Undo), NoUndo))
	fsm.SetFlag(facts, Serving, o.Serving)
	fsm.SetFlag(facts, SSDMissing, o.SSDMissing)
	fsm.SetFlag(facts, Server, o.Server)
	fsm.SetFlag(facts, KubeletStale, o.KubeletStale)
	fsm.SetFlag(facts, RenewalDue, o.RenewalDue)
	return facts
}
