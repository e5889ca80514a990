package cloud

import (
	"time"

	"github.com/nodefsm/nodefsm/fsm"
)

// backups holds a push back until there is a backup, if a roll-back could need one.
func backups(b *builder) {
	b.State(BackingUp).Needs(Containerd, Kubelet).Retry(retryFirst, retryMax).Deadline(5*time.Minute).
		Doc("Back a server's etcd up before a push, while it goes on serving.").
		On(fsm.Changed).If(fsm.Is(NoBackup)).To(Disks).
		On(fsm.Failed).If(fsm.Is(BackupWise)).To(AcceptPush).
		On(fsm.Timeout).If(fsm.Is(BackupWise)).To(AcceptPush).
		On(fsm.Timeout).If(fsm.Is(BackupNeeded), Serving.No()).To(CopyStoppedEtcd)
	b.State(CopyEtcd).In(BackingUp).Do(do.CopyEtcd).
		Doc("Copy etcd's database and its log.").
		On(fsm.Done).To(CheckBackup)
	b.State(CheckBackup).In(BackingUp).Do(do.CheckBackup).
		Doc("Start a second etcd on the copy, and see that it has every write.").
		On(fsm.Done).To(AcceptPush).
		On(fsm.Failed).If(fsm.Is(BackupNeeded)).To(CopyEtcd).
		On(fsm.Timeout).If(fsm.Is(BackupNeeded), Serving.Yes()).To(CopyEtcd)
	b.State(CopyStoppedEtcd).Needs(Containerd).Stops(Kubelet).Deadline(15 * time.Minute).Do(do.CopyStoppedEtcd).
		Doc("Back up a server that is down, by ending its static pods and copying etcd's files.").
		On(fsm.Done).If(fsm.Is(PushStaged)).To(AcceptPush).
		On(fsm.Done).If(fsm.Not(PushStaged)).To(Disks).
		On(fsm.Failed).To(Disks).
		On(fsm.Timeout).To(Disks)

	b.Chore("encrypt", do.EncryptOldData).If(fsm.Is(Proven), Server.Yes(), fsm.Not(PushStaged)).Every(time.Minute).
		Doc("After a change of the encryption, write the Secrets again, and rid etcd's files of their old text.")
	b.Chore("backups", do.PruneBackups).If(fsm.Is(Proven), Server.Yes()).Every(time.Hour).
		Doc("Delete the backup, and the data that one has replaced, after 7 days.")
}

// restores loses writes, so it is only for data that the proven kube-env has failed to open.
func restores(b *builder) {
	b.State(Undoing).In(Applying).
		Doc("After a roll-back, see to it that the proven kube-env can read etcd's data.")
	b.State(ReopenEtcd).In(Undoing).Needs(Containerd, Kubelet).Deadline(3*time.Minute).Do(do.ReopenEtcd).
		Doc("Wait until etcd and the API server read the data that the push has left.").
		On(fsm.Done).To(ControlPlane).
		On(fsm.Timeout).If(fsm.Is(Proven), fsm.Is(UndoPending)).To(StopEtcd)
	b.State(StopEtcd).In(Undoing).Needs(Containerd).Stops(Kubelet).Do(do.StopEtcd).
		Doc("See that the backup is whole, and end the static pods.").
		On(fsm.Done).If(fsm.Is(Restoring)).To(RestoreEtcd).
		On(fsm.Done).If(fsm.Not(Restoring)).To(Configure).
		On(fsm.Failed).If(fsm.Is(NoUndo)).To(Configure)
	b.State(RestoreEtcd).In(Undoing).Stops(Kubelet).Destructive().Do(do.RestoreEtcd).
		Doc("Set etcd's data aside, and put the backup in its place.").
		On(fsm.Done).To(Configure)
}
