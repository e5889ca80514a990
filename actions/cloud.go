package actions

import "context"

// The files whose changes wake a cloud node's chores.
const (
	// CloudOffer holds a digest of the kube-env that was last seen published.
	CloudOffer = RunDir + "/kube-env.digest"
	// CloudScriptResult says how the user's start-up script went.
	CloudScriptResult = "/home/kubernetes/user-script.result"
)

// Cloud is all that the states and chores of a cloud node can do. Package cloud
// implements it; any one part can be replaced. Package states/cloud says in which
// order the steps are taken.
type Cloud struct {
	// Host is what the steps run on, for those of an extension.
	Host Host

	CloudObserver
	CloudSettings
	CloudHost
	CloudKubelet
	CloudCluster
	CloudDatastore
	CloudHealth
}

// CloudObserver looks at a cloud node.
type CloudObserver interface {
	// Observe is quick, runs no program and changes nothing.
	Observe() CloudObservation
	// Redact removes the node's tokens and keys from text.
	Redact(text string) string
}

// CloudObservation is what can be seen of a cloud node at one moment.
type CloudObservation struct {
	// Loaded says that a kube-env is in force, and Server that it makes the node one.
	Loaded, Server bool
	// Trying says that the kube-env in force has not brought the node up yet, and
	// Proven that it, or an earlier one, has.
	Trying, Proven bool
	// Offered says that another kube-env is published, and Staged that it is
	// valid and its release is on disk.
	Offered, Staged bool
	// KubeletStale says that the kubelet was started on another configuration.
	KubeletStale bool
	// RenewalDue says that a certificate issued by this node is about to expire.
	RenewalDue bool
	// DataAtStake says that the staged push could leave data in etcd which the proven
	// kube-env cannot read, and that no backup is kept for that yet.
	DataAtStake bool
	// Undo is empty unless such a push has been rolled back.
	Undo CloudUndo
	// Serving says that the API server answered at the last look.
	Serving bool
	// SSDMissing says that a local SSD could not be mounted.
	SSDMissing bool
}

// CloudUndo is how far a server has come in undoing what a push did to its data.
type CloudUndo string

// The steps.
const (
	// CloudUndoPending has yet to show whether the data needs it.
	CloudUndoPending CloudUndo = "pending"
	CloudRestoring   CloudUndo = "restoring"
	CloudRestored    CloudUndo = "restored"
)

// CloudSettings decides which kube-env is in force.
type CloudSettings interface {
	// LoadKubeEnv is called at each start, and puts the stored kube-env in force. If none is
	// stored, it fetches one, checks it and stores it as on trial.
	LoadKubeEnv(context.Context) error
	// CheckKubeEnv is a chore. It reads the published kube-env, and writes [CloudOffer] if
	// that has changed.
	CheckKubeEnv(context.Context) error
	// StagePush is a chore while another kube-env is offered. It checks that one and fetches
	// its release, leaving the node as it is. It fails for one that was rolled back.
	StagePush(context.Context) error
	// AcceptPush is called once a push is staged. It stores the push, and puts it in force on
	// trial.
	AcceptPush(context.Context) error
	// Commit is called when the node is Ready. It stores the kube-env in force as the one to
	// fall back on, and deletes older releases.
	Commit(context.Context) error
	// RollBack is called when a trial times out. It stores that kube-env as rejected, and puts
	// the last proven one in force.
	RollBack(context.Context) error
}

// CloudHost prepares the machine.
type CloudHost interface {
	// AwaitNetwork is the first step of each start. It returns once the machine has an address
	// and a host name, which it shortens to its first label.
	AwaitNetwork(context.Context) error
	// MountDisks begins each pass over a kube-env. It leaves a server's state disk
	// mounted, and those local SSDs that can be. It formats only blank ones.
	MountDisks(context.Context) error
	// RetrySSDs is a chore while a local SSD is missing. It mounts those that MountDisks could not.
	RetrySSDs(context.Context) error
	// SetFirewall follows MountDisks. It leaves the rules that the kube-env asks for, each
	// once.
	SetFirewall(context.Context) error
	// RunUserScript follows each commit, and runs the user's script unless it was started
	// before. [CloudScriptResult] records the start first, and then the outcome.
	RunUserScript(context.Context) error
	// ReportUserScript is a chore. It changes nothing, and fails if the script did not
	// succeed.
	ReportUserScript(context.Context) error
	// RotateLogs is a chore. It rotates those logs of the runner, containerd and the kubelet
	// that have grown too large.
	RotateLogs(context.Context) error
}

// CloudKubelet gives the kubelet what it needs.
type CloudKubelet interface {
	// InstallRelease is called in each pass. It leaves the kube-env's release verified and
	// unpacked, with the kubelet and kubectl linked to it.
	InstallRelease(context.Context) error
	// ImportImages follows, with containerd healthy. It leaves all of the release's images
	// imported, and does not trust an import that was cut short.
	ImportImages(context.Context) error
	// Configure follows, and is also called when a certificate is due for renewal. It writes
	// the credentials, the kubelet's configuration and the static pods.
	Configure(context.Context) error
	// ForgetKubelet is called when a stale kubelet has been stopped. It removes the note of
	// what that kubelet was started on, and ends the static pods that the next one would leave stuck.
	ForgetKubelet(context.Context) error
	// ConfirmKubelet is called once the kubelet is healthy. It changes nothing, and fails if
	// the kubelet was started on an earlier configuration.
	ConfirmKubelet(context.Context) error
}

// CloudCluster takes the steps that need the Kubernetes API.
type CloudCluster interface {
	// AwaitControlPlane is called on a server. It returns once the control plane's pods are
	// ready as they are now configured, and the workers can learn of any restore.
	AwaitControlPlane(context.Context) error
	// ApplyAddOns follows on a server. It applies the roles that let workers join, and the
	// add-ons. It does not wait for their pods, which may need a worker.
	ApplyAddOns(context.Context) error
	// Register is called on every node. It waits for the Node, sets its labels, and writes the
	// network configuration for its pods.
	Register(context.Context) error
	// AwaitReady ends each pass. It returns once the Node is Ready in this boot, and
	// kube-proxy with it. A push must also pass the look of CheckHealth.
	AwaitReady(context.Context) error
}

// CloudDatastore keeps a server's etcd fit for the kube-env that it may go back to.
type CloudDatastore interface {
	// CopyEtcd is called before a push is accepted. It copies the data of the running etcd
	// in place of the last backup, and stops nothing.
	CopyEtcd(context.Context) error
	// CheckBackup follows. It returns once an etcd has served from the copy and has
	// ended. Only then is the copy a backup.
	CheckBackup(context.Context) error
	// CopyStoppedEtcd is called, with the kubelet stopped, if those two time out on a server that
	// is down. It ends the static pods, and copies etcd's files as the backup.
	CopyStoppedEtcd(context.Context) error
	// ReopenEtcd is called after the roll-back of a push that put the data at stake. It
	// returns once the API server reads that data, and leaves nothing to undo.
	ReopenEtcd(context.Context) error
	// StopEtcd is called, with the kubelet stopped, if ReopenEtcd times out. It records
	// that a restore has begun, and ends the static pods. If the backup is not whole, it
	// fails and leaves nothing to undo.
	StopEtcd(context.Context) error
	// RestoreEtcd follows. It sets etcd's data aside, and puts the backup in its place.
	RestoreEtcd(context.Context) error
	// EncryptOldData is a chore. After a change of the encryption, it has the Secrets written again,
	// and rids etcd's files and the backup of their old text. It goes on where it was cut short.
	EncryptOldData(context.Context) error
	// PruneBackups is a chore. It deletes a backup, and what is set aside, after 7 days.
	PruneBackups(context.Context) error
}

// CloudHealth finds out whether a node works.
type CloudHealth interface {
	// CheckHealth is a chore. It asks the API and each static pod, and keeps the answers
	// for the status. While all is well it writes nothing and starts no process.
	CheckHealth(context.Context) error
}
