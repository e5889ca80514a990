package k3sflow

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

// The states that go back to a backup, as an operator has asked.
const (
	ReturnToBackup fsm.State = "return-to-backup"
	RestoreBackup  fsm.State = "restore-backup"
	VerifyBackup   fsm.State = "verify-backup"
)

// BackupWanted says that an operator wants a backup restored, and that k3s could run on it.
const BackupWanted fsm.Flag = "backup-wanted"

// Replacing says that another datastore lies ready, and may be half in place.
const Replacing fsm.Flag = "replacing"

// Backups declares the chores that take backups, and [ReturnToBackup]. [Running] begins
// that while the conditions hold, and none of the rules that it has so far does.
func (f Flows[E]) Backups(b *fsm.Builder[E], while ...fsm.Cond) {
	b.Chore("backups", E.KeepBackups).If(fsm.Is(PhaseSteady), fsm.Is(K3sHealthy)).Every(15 * time.Second).
		With(NeedsNoSettings{}).Doc("Back up the datastore every 6 hours, and soon after a change to its volumes.")

	b.Chore("backup-request", E.AnswerBackupRequest).If(fsm.Is(PhaseSteady)).Files(actions.BackupRequest).
		With(NeedsNoSettings{}).Doc("Take a backup when an operator asks for one.")

	b.State(Running).On(fsm.Changed).If(BackupWanted.Yes()).If(while...).Otherwise().To(RestoreBackup)

	b.State(ReturnToBackup).Resumable().Retry(retryFirst, retryMax).
		Doc("Go back to a backup, as an operator has asked.").
		With(PhaseUpdating)

	replacing(b.State(RestoreBackup)).In(ReturnToBackup).Destructive().Do(E.RestoreBackup).
		Doc("Check the backup, set the datastore aside, and put a copy of the backup in its place.").
		With(stores(func(m *actions.Memory, p passage) { m.Restoring = p.Restore.Entry.Name })).
		With(brings(func(o *actions.K3sObservation) { o.Restore, o.Damage = actions.RestoreWish{}, nil })).
		On(fsm.Done).To(VerifyBackup).
		On(fsm.Failed).If(Replacing.No()).To(VerifyBackup)

	f.Curable(f.serving(b.State(VerifyBackup))).In(ReturnToBackup).Deadline(recheckLimit).Do(E.VerifyK3s).
		Doc("Wait until k3s is healthy again, and stays so.").
		With(storesOnExit(func(m *actions.Memory, _ passage) { m.Restoring = "" })).
		On(fsm.Done).To(Running).
		On(fsm.Timeout).To(Running).
		On(fsm.Changed).If(fsm.Is(K3sFailing), CureDue.No()).To(Running)
}

// replacing declares a state that may put another datastore in place, and makes its own decision.
func replacing[E any](s *fsm.StateBuilder[E]) *fsm.StateBuilder[E] {
	undecided := func(m *actions.Memory, _ passage) { m.Replacing = actions.Replacement{} }
	return s.Stops(K3s).Uninterruptible().With(stores(undecided), storesOnExit(undecided))
}

// Flaw says what is wrong with the entry that an operator wants back, or "".
func Flaw(wish actions.RestoreWish) string {
	e := wish.Entry
	ownBinary := slices.Contains(e.Paths, "/var/lib/")
	switch written := actions.K3sVersion(e.K3s); {
	case e.Dropped:
		return "its files were deleted because the disk needed the room"
	case e.Damaged:
		return "it is damaged data, which is kept only to be looked at"
	case len(e.Pending) > 0:
		return "it was not set aside whole"
	case e.Holds != actions.HoldsNoDatastore && !ownBinary && !written.MayBecome(wish.Installed):
		return fmt.Sprintf("it was written by k3s %s, and the installed %s cannot use it: set k3s.version to a release of %s first",
			written, wish.Installed, written.Series(0))
	}
	return ""
}

// BackupRefusal says why [ReturnToBackup] will not begin for the entry that is asked for, or "".
func (s Situation) BackupRefusal() string {
	switch flaw := Flaw(s.Restore); {
	case flaw != "":
		return flaw
	case s.Restore.Entry.Kind != actions.AsideBackup:
		return "this kind of node restores only backups; stop it, and move the files back by hand"
	case s.State.Name != Running:
		return fmt.Sprintf("the node is busy in %s", s.State.Name)
	case s.Restore.Entry.IsSnapshot():
		return "it is a snapshot of etcd, which takes a recovery"
	case s.Memory.Stage != actions.StageStandalone:
		return "it holds a standalone node's data, and this node is a member of a cluster"
	}
	return ""
}
