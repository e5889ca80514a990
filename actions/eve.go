package actions

import "context"

// EVE is all that the states and chores of an EVE node can do. Package eve
// implements it; any one part can be replaced. What each step is for is
// written where it is used, in package lifecycle.
type EVE struct {
	// Host is what the steps run on, for those of an extension.
	Host Host

	Observer
	Booter
	Adopter
	Installer
	Snapshotter
	SnapshotKeeper
	AsideKeeper
	Rebooter
	Maintainer
	CPULender

	AddOnInstaller
	AddOnKeeper
	AddOnMender
	ComponentUpdater
	TieBreaker

	Converter
	Founder
	Joiner
	Leaver
	LeaveConfirmer

	Updater
	Overrider
	Referee
	Rewinder

	NodeChores
	ClusterChores
	AddOnChores
}

// Observer looks at a node.
type Observer interface {
	// Observe is quick, runs no program and changes nothing.
	Observe() Observation
	// Redact removes the node's tokens, and anything shaped like a key, from text.
	Redact(text string) string
}

// Booter takes the steps of every start. None needs a write to /persist to succeed.
type Booter interface {
	PrepareHost(context.Context) error
	AwaitIdentity(context.Context) error
	AwaitVault(context.Context) error
	MountVarLib(context.Context) error
}

// Adopter finds out where a node stands.
type Adopter interface {
	LoadRecord(context.Context) error
	TakeOver(context.Context) error
}

// Installer installs k3s.
type Installer interface {
	InstallK3s(context.Context) error
}

// Snapshotter keeps the copy of /var/lib that a node returns to.
type Snapshotter interface {
	TakeSnapshot(context.Context) error
	RestoreSnapshot(context.Context) error
	FinishRestore(context.Context) error
}

// SnapshotKeeper looks after a snapshot that was not sealed when it was taken.
type SnapshotKeeper interface {
	// KeepSnapshot moves it into the vault and seals it.
	KeepSnapshot(context.Context) error
	// RejectSnapshot sets it aside with its restored copy, and leaves a blank node.
	RejectSnapshot(context.Context) error
}

// Rebooter reboots the node. It returns nil only in a later boot than [Memory.BootID].
type Rebooter interface {
	Reboot(context.Context) error
}

// AddOnInstaller takes the steps around those of the single add-ons.
type AddOnInstaller interface {
	// ReadyNode returns once the Node is Ready in this boot, and has its labels.
	ReadyNode(context.Context) error
	// AwaitAddOns returns once every wanted add-on works, and applies any that was left out.
	AwaitAddOns(context.Context) error
	// Rewire gives a new member the labels, the Multus and the debug user that fit its cluster.
	Rewire(context.Context) error
}

// Converter takes the steps that founding and joining share.
type Converter interface {
	AcceptWish(context.Context) error
	SyncDatastore(context.Context) error
}

// Founder makes a standalone node the first member of a cluster.
type Founder interface {
	RotateToken(context.Context) error
	ConfirmFounding(context.Context) error
}

// Joiner makes a standalone node a further member of a cluster.
type Joiner interface {
	AwaitPeer(context.Context) error
	DropIdentity(context.Context) error
	AwaitJoin(context.Context) error
}

// Leaver returns a member to standalone, around [Snapshotter.RestoreSnapshot].
type Leaver interface {
	RecordLeave(context.Context) error
	WipeReplicas(context.Context) error
}

// LeaveConfirmer reads the wish again after the reboot of a leave.
type LeaveConfirmer interface {
	// ConfirmLeave says what the wish lacks to be clear, until ctx ends.
	ConfirmLeave(context.Context) error
	// CancelLeave undoes [Leaver.RecordLeave].
	CancelLeave(context.Context) error
}

// Updater replaces k3s with another release.
type Updater interface {
	StageK3s(context.Context) error
	BackUpK3s(context.Context) error
	SwitchK3s(context.Context) error
	VerifyK3s(context.Context) error
	FinishUpdate(context.Context) error
	RollBackK3s(context.Context) error
	RejectUpdate(context.Context) error
}

// Overrider tries out the operator's k3s configuration.
type Overrider interface {
	StageOverride(context.Context) error
	KeepOverride(context.Context) error
	RevertOverride(context.Context) error
}

// NodeChores is the upkeep of the node itself. Like all chores, each writes
// only when something differs, and does nothing on an EVE release that lacks
// what it is about.
type NodeChores interface {
	CopyKubeconfigs(context.Context) error
	KeepCNI(context.Context) error
	KeepNodePassword(context.Context) error
	RotateLogs(context.Context) error
	WatchVNCCaller(context.Context) error
}

// ClusterChores is the upkeep of a member.
type ClusterChores interface {
	KeepJoinParameters(context.Context) error
	RememberPeers(context.Context) error
	DropStaleLeases(context.Context) error
}

// AddOnChores is the upkeep of what runs on Kubernetes.
type AddOnChores interface {
	KeepNodeLabels(context.Context) error
	KeepDebugUser(context.Context) error
	KeepBootImage(context.Context) error
	ImportImages(context.Context) error
	KeepFeatureGates(context.Context) error
	KeepCDIProxy(context.Context) error
	RepairLonghorn(context.Context) error
	KeepNsmounter(context.Context) error
	KeepStorageManifests(context.Context) error
	KeepSRIOV(context.Context) error
	KeepRegistration(context.Context) error
	KeepKubeVIP(context.Context) error
}

// The files whose changes wake an EVE node's chores.
const (
	KubeconfigFile      = "/etc/rancher/k3s/k3s.yaml"
	DebugKubeconfigFile = "/var/lib/rancher/k3s/user.yaml"
	K3sBinary           = "/var/lib/k3s/bin/k3s"
	K3sBundleBin        = "/var/lib/rancher/k3s/data/current/bin"
	K3sVersionTopic     = "/persist/status/zedkube/KubeConfig/global.json"
	ClusterStatusTopic  = "/run/zedkube/EdgeNodeClusterStatus/global.json"
	ClusterConfigTopic  = "/persist/status/zedagent/EdgeNodeClusterConfig/global.json"
	// LaterClusterConfigTopic replaces ClusterConfigTopic in EVE from April 2026.
	LaterClusterConfigTopic = "/run/zedagent/EdgeNodeClusterConfig/global.json"
	RegistrationFile        = "/persist/vault/manifests/registration.yaml"
	MultusRequestFile       = "/var/lib/request-retouch-multus"
	VNCRequestFile          = "/run/edgeview/VncParams/vmiVNC.run"
)
