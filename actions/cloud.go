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
// implements it; any one part can be replaced. What each step is for is written
// where it is used, in package states/cloud.
type Cloud struct {
	// Host is what the steps run on, for those of an extension.
	Host Host

	CloudObserver
	CloudSettings
	CloudHost
	CloudKubelet
	CloudCluster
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
}

// CloudSettings decides which kube-env is in force.
type CloudSettings interface {
	LoadKubeEnv(context.Context) error
	CheckKubeEnv(context.Context) error
	StagePush(context.Context) error
	AcceptPush(context.Context) error
	Commit(context.Context) error
	RollBack(context.Context) error
}

// CloudHost prepares the machine.
type CloudHost interface {
	AwaitNetwork(context.Context) error
	MountDisks(context.Context) error
	SetFirewall(context.Context) error
	RunUserScript(context.Context) error
	ReportUserScript(context.Context) error
	RotateLogs(context.Context) error
}

// CloudKubelet gives the kubelet what it needs.
type CloudKubelet interface {
	InstallRelease(context.Context) error
	ImportImages(context.Context) error
	Configure(context.Context) error
	ForgetKubelet(context.Context) error
	ConfirmKubelet(context.Context) error
}

// CloudCluster takes the steps that need the Kubernetes API.
type CloudCluster interface {
	AwaitControlPlane(context.Context) error
	ApplyAddOns(context.Context) error
	Register(context.Context) error
	AwaitReady(context.Context) error
}
