// Package linux declares the life of k3s on an ordinary Linux host. Nearly all of it is the
// flows of package k3sflow. This adds taking over what is there, add-ons, and leaving a cluster.
//
// The package does no I/O. [Facts] turns a [Situation] into the facts that the guards read,
// [Remember] says what is stored with each step, and [Forecast] what each would bring about.
package linux

import (
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

// The states that a Linux host adds.
const (
	TakeOver    fsm.State = "take-over"
	ApplyAddOns fsm.State = "apply-addons"

	LeaveCluster   fsm.State = "leave-cluster"
	DeleteNode     fsm.State = "delete-node"
	ForsakeCluster fsm.State = "forsake-cluster"
)

type (
	builder = fsm.Builder[actions.Linux]
	do      = actions.Linux
)

// Machine returns the machine of a Linux host.
func Machine() *fsm.Machine[actions.Linux] { return Declare().MustBuild() }

// Declare returns the machine's declaration, for a caller to add to.
func Declare() *fsm.Builder[actions.Linux] {
	b, f := fsm.New[do]("linux", TakeOver), k3sflow.Flows[do]{VersionFile: actions.SettingsFile, Binary: actions.UsualK3sBinary}

	b.State(TakeOver).Resumable().Retry(time.Second, time.Minute).Do(do.TakeOver).With(k3sflow.PhaseStarting).
		Doc("Find the node's place from k3s's files, whoever has made them.").
		On(fsm.Done).If(Installed.No()).To(k3sflow.K3sInstall).
		On(fsm.Done).If(Installed.Yes(), OnTrial.No()).To(k3sflow.Running).
		On(fsm.Done).If(Installed.Yes(), OnTrial.Yes()).To(k3sflow.VerifyK3s)

	// A blank node that is to join never has a datastore of its own.
	f.Install(b).
		On(fsm.Done).If(Outside.Yes(), fsm.Is(k3sflow.WishJoiner, k3sflow.WishUnknown)).To(k3sflow.AcceptWish).
		On(fsm.Done).Otherwise().To(k3sflow.NodeReady)
	f.FirstStart(b)

	stays := fsm.Not(k3sflow.WishLeave)
	f.Serves(b, stays).On(fsm.Done).If(fsm.Is(k3sflow.Work(actions.RebootWork))).To(k3sflow.Running).
		On(fsm.Done).If(fsm.Is(k3sflow.Work(actions.AddOnWork))).To(ApplyAddOns)
	settled := fsm.Guard{k3sflow.CureDue.No(), k3sflow.TurnDue.No(), k3sflow.BackupWanted.No(), fsm.Is(k3sflow.TrialNone, k3sflow.TrialWaiting), fsm.Is(k3sflow.RestartNone)}
	b.State(k3sflow.Running).
		On(fsm.Changed).If(settled...).If(stays, Installed.No()).To(k3sflow.K3sInstall).
		On(fsm.Changed).If(settled...).If(Installed.Yes(), Outside.Yes(), k3sflow.ClusterWanted(), k3sflow.OverrideChanged.No(), k3sflow.ReleaseStaged.No()).To(k3sflow.AcceptWish).
		On(fsm.Changed).If(settled...).If(Installed.Yes(), AddOnsDue.Yes()).If(stays).Otherwise().To(ApplyAddOns)

	b.State(ApplyAddOns).Resumable().Wants(k3sflow.K3s).Deadline(10 * time.Minute).Do(do.ApplyAddOns).
		Doc("Apply the add-ons and manifests that are new, changed or missing.").
		On(fsm.Done).To(k3sflow.Running).
		On(fsm.Failed).To(k3sflow.Running).
		On(fsm.Timeout).To(k3sflow.Running)

	k3sflow.Enters(f, b, k3sflow.Entrance{Then: k3sflow.Running})
	f.MemberChores(b, k3sflow.Committed.Yes(), Agent.No())
	b.Chore("peers", do.RememberPeers).If(k3sflow.Member.Yes(), fsm.Not(k3sflow.PhaseStarting, k3sflow.PhaseLeaving), fsm.Is(k3sflow.K3sHealthy)).
		Doc("Remember the other members.")
	leaving(b)
	return b
}

// leaving gives the other servers an hour to come back. Then it needs neither a k3s that works nor quorum.
func leaving(b *builder) {
	asked := fsm.Is(k3sflow.WishLeave)
	for _, from := range []fsm.State{k3sflow.Running, k3sflow.InTurn, k3sflow.SingleToCluster} {
		b.State(from).On(fsm.Changed).If(asked).To(DeleteNode)
	}
	b.State(LeaveCluster).Resumable().Retry(time.Second, 15*time.Second).With(k3sflow.PhaseLeaving).
		Doc("Leave the cluster, as the configuration asks, and begin again as a standalone node.")

	deleting := b.State(DeleteNode).In(LeaveCluster).Wants(k3sflow.K3s).Deadline(time.Hour).Do(do.DeleteNode).
		Doc("Delete a server's own Node, so that the others remove it from etcd.")
	for _, over := range []fsm.Trigger{fsm.Done, fsm.Timeout} {
		deleting.On(over).If(asked).To(ForsakeCluster).On(over).If(fsm.Not(k3sflow.WishLeave)).To(k3sflow.Running)
	}

	b.State(ForsakeCluster).In(LeaveCluster).Destructive().Stops(k3sflow.K3s).Do(do.ForsakeCluster).
		Doc("Set this node's copy of the cluster's data and its keys aside. Volumes and images stay.").
		On(fsm.Done).To(k3sflow.NodeReady)
}
