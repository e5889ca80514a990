// Package cloud declares the life of a node that is described by a kube-env.
//
// Every start, and every push of a changed kube-env, takes the same path from
// [Disks] to [Running]. Each step leaves alone what is right already, so no
// state is resumable: after a power cut the node walks the path again, with
// whichever kube-env is in force. A restore of etcd that was cut short is a fact,
// which leads that path back to it.
package cloud

import (
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

// The states.
const (
	Network fsm.State = "network"
	KubeEnv fsm.State = "kube-env"

	Applying     fsm.State = "applying"
	Disks        fsm.State = "disks"
	Firewall     fsm.State = "firewall"
	Release      fsm.State = "release"
	Images       fsm.State = "images"
	Configure    fsm.State = "configure"
	StopKubelet  fsm.State = "stop-kubelet"
	StartKubelet fsm.State = "start-kubelet"
	ControlPlane fsm.State = "control-plane"
	AddOns       fsm.State = "add-ons"
	Register     fsm.State = "register"
	NodeReady    fsm.State = "node-ready"

	Undoing     fsm.State = "undoing"
	ReopenEtcd  fsm.State = "reopen-etcd"
	StopEtcd    fsm.State = "stop-etcd"
	RestoreEtcd fsm.State = "restore-etcd"

	BackingUp       fsm.State = "backing-up"
	CopyEtcd        fsm.State = "copy-etcd"
	CheckBackup     fsm.State = "check-backup"
	CopyStoppedEtcd fsm.State = "copy-stopped-etcd"

	Commit     fsm.State = "commit"
	UserScript fsm.State = "user-script"
	Running    fsm.State = "running"
	AcceptPush fsm.State = "accept-push"
	RollBack   fsm.State = "roll-back"
)

// The services that states ask for.
const (
	Containerd fsm.Service = "containerd"
	Kubelet    fsm.Service = "kubelet"
)

// A failed action is tried again after a pause that doubles between these.
const retryFirst, retryMax = time.Second, 30 * time.Second

type (
	builder = fsm.Builder[actions.Cloud]
	do      = actions.Cloud
)

// Machine returns the machine of a cloud node.
func Machine() *fsm.Machine[actions.Cloud] { return Declare().MustBuild() }

// Declare returns the machine's declaration, for a caller to add to.
func Declare() *fsm.Builder[actions.Cloud] {
	b := fsm.New[actions.Cloud]("cloud", Network)
	b.State(Network).Retry(retryFirst, retryMax).Do(do.AwaitNetwork).
		Doc("Wait for an address and a host name, and shorten the name.").
		On(fsm.Done).To(KubeEnv)
	b.State(KubeEnv).Retry(retryFirst, retryMax).Do(do.LoadKubeEnv).
		Doc("Load the stored kube-env; at first boot, fetch and check one.").
		On(fsm.Done).To(Disks)
	applying(b)
	running(b)
	pushes(b)
	backups(b)
	restores(b)
	return b
}

func applying(b *builder) {
	b.State(Applying).Retry(retryFirst, retryMax).Deadline(5*time.Minute).
		Doc("Make the node what the kube-env in force describes.").
		// A push may be the cure for a stuck node. One that needs a backup lets etcd come up first.
		On(fsm.Changed).If(fsm.Is(PushStaged), fsm.Not(BackupNeeded), fsm.Not(Restoring)).To(AcceptPush).
		On(fsm.Timeout).If(fsm.Is(Proven), fsm.Is(BackupNeeded), fsm.Is(NoUndo, Restored)).To(CopyEtcd).
		On(fsm.Timeout).If(fsm.Is(OnTrial)).To(RollBack)

	b.State(Disks).In(Applying).Do(do.MountDisks).
		Doc("Mount a server's state disk and the local SSDs that can be, formatting only blank ones.").
		On(fsm.Done).To(Firewall)
	b.State(Firewall).In(Applying).Do(do.SetFirewall).
		Doc("Open chains that drop, masquerade pods, and hide the metadata server from them.").
		On(fsm.Done).To(Release)
	b.State(Release).In(Applying).Deadline(time.Hour).Do(do.InstallRelease).
		Doc("Download the release from its mirrors, verify it, and only then unpack it.").
		On(fsm.Done).To(Images)
	b.State(Images).In(Applying).Needs(Containerd).Deadline(15 * time.Minute).Do(do.ImportImages).
		Doc("Import the release's images.").
		On(fsm.Done).If(fsm.Not(Restoring)).To(Configure).
		On(fsm.Done).If(fsm.Is(Restoring)).To(StopEtcd)
	b.State(Configure).In(Applying).Do(do.Configure).
		Doc("Write certificates, tokens, kubeconfigs, the kubelet's configuration and the static pods.").
		On(fsm.Done).If(KubeletStale.Yes()).To(StopKubelet).
		On(fsm.Done).If(KubeletStale.No()).To(StartKubelet)
	b.State(StopKubelet).In(Applying).Needs(Containerd).Stops(Kubelet).Do(do.ForgetKubelet).
		Doc("Stop a kubelet that runs on another configuration. Its workloads go on.").
		On(fsm.Done).To(StartKubelet)
	b.State(StartKubelet).In(Applying).Needs(Containerd, Kubelet).Deadline(2*time.Minute).Do(do.ConfirmKubelet).
		Doc("Wait until the kubelet is healthy, on the present configuration.").
		On(fsm.Failed).To(Configure).
		On(fsm.Done).If(Server.Yes(), fsm.Is(NoUndo)).To(ControlPlane).
		On(fsm.Done).If(Server.Yes(), fsm.Not(NoUndo)).To(ReopenEtcd).
		On(fsm.Done).If(Server.No()).To(Register)

	b.State(ControlPlane).In(Applying).Needs(Containerd, Kubelet).Do(do.AwaitControlPlane).
		Doc("Wait until etcd, API server, controller manager and scheduler are ready, as now configured.").
		On(fsm.Done).To(AddOns)
	b.State(AddOns).In(Applying).Do(do.ApplyAddOns).
		Doc("Apply the roles that let workers join, and the add-ons.").
		On(fsm.Done).To(Register)
	b.State(Register).In(Applying).Needs(Containerd, Kubelet).Do(do.Register).
		Doc("Wait for the Node, then set its labels and its pods' network.").
		On(fsm.Done).To(NodeReady).
		On(fsm.Changed).If(fsm.Not(PushStaged), KubeletStale.Yes()).To(Configure) // a restore may have taken the Node
	b.State(NodeReady).In(Applying).Needs(Containerd, Kubelet).Do(do.AwaitReady).
		Doc("Wait until the Node is Ready in this boot, and kube-proxy with it.").
		On(fsm.Done).To(Commit).
		On(fsm.Changed).If(fsm.Not(PushStaged), KubeletStale.Yes()).To(Configure)
}

func running(b *builder) {
	b.State(Commit).Retry(retryFirst, retryMax).Uninterruptible().Do(do.Commit).
		Doc("Keep this kube-env as the one to fall back on, drop older releases, and set the message of the day.").
		On(fsm.Done).To(UserScript)
	b.State(UserScript).Uninterruptible().Deadline(30 * time.Minute).Do(do.RunUserScript).
		Doc("Run the user's start-up script, unless one has been started before.").
		On(fsm.Done).To(Running).
		On(fsm.Failed).To(Running).
		On(fsm.Timeout).To(Running)
	b.State(Running).Resting().Needs(Containerd, Kubelet).
		Doc("The node is what its kube-env describes.").
		On(fsm.Changed).If(fsm.Is(PushStaged), fsm.Is(NoBackup)).To(AcceptPush).
		On(fsm.Changed).If(fsm.Is(PushStaged), fsm.Not(NoBackup)).To(CopyEtcd).
		On(fsm.Changed).If(fsm.Not(PushStaged), RenewalDue.Yes()).To(Configure).
		On(fsm.Changed).If(fsm.Not(PushStaged), RenewalDue.No(), KubeletStale.Yes()).To(Configure)

	b.Chore("health", do.CheckHealth).If(fsm.Not(Missing)).Every(15 * time.Second).
		Doc("See that the API takes writes, the Node is Ready in this boot, and each static pod answers.")
	b.Chore("local-ssds", do.RetrySSDs).If(SSDMissing.Yes()).
		Doc("Mount the local SSDs that the node has come up without.")
	b.Chore("user-script", do.ReportUserScript).If(fsm.Is(Proven)).Every(time.Hour).Files(actions.CloudScriptResult).
		Doc("Show in the status if the user's start-up script has failed.")
	b.Chore("logs", do.RotateLogs).Every(time.Minute).
		Doc("Rotate the logs of the runner, containerd and the kubelet.")
}

func pushes(b *builder) {
	b.Chore("kube-env", do.CheckKubeEnv).If(fsm.Not(Missing)).Every(10 * time.Second).
		Doc("Notice a changed kube-env.")
	b.Chore("stage-push", do.StagePush).If(fsm.Is(PushOffered)).Files(actions.CloudOffer).
		Doc("Check a changed kube-env and fetch its release, leaving the node as it is.")

	b.State(AcceptPush).Retry(retryFirst, retryMax).Uninterruptible().Do(do.AcceptPush).
		Doc("Put the staged kube-env in force, on trial.").
		On(fsm.Done).To(Disks)
	b.State(RollBack).Retry(retryFirst, retryMax).Uninterruptible().Do(do.RollBack).
		Doc("Reject the kube-env on trial, and put the last proven one in force.").
		On(fsm.Done).To(Disks)
}
