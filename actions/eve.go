package actions

import "context"

// EVE is all that the states and chores of an EVE node can do. Package eve
// implements it; any one part can be replaced. Package lifecycle says in which
// order the steps are taken.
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
	AddOnRestorer
	ComponentUpdater
	TieBreaker
	Renamer

	Converter
	Founder
	Joiner
	Leaver
	LeaveConfirmer

	Updater
	Overrider
	Referee
	Rewinder
	Restarter
	Follower
	Healer
	RuntimeHealer
	TurnTaker
	SpaceKeeper
	TokenFollower
	BackupKeeper
	Monitor
	MemberHealer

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
	// PrepareHost is the first step. It leaves kernel modules, iscsid, directories and mounts
	// ready for k3s. A module or an iscsid that fails does not fail it.
	PrepareHost(context.Context) error
	// AwaitIdentity returns once the device has its name and UUID. The Node's name is then
	// fixed for the rest of the boot.
	AwaitIdentity(context.Context) error
	// AwaitVault returns nil only once the vault is unsealed. It changes nothing.
	AwaitVault(context.Context) error
	// MountVarLib is called with the vault open, and leaves /var/lib mounted from it.
	MountVarLib(context.Context) error
}

// Adopter finds out where a node stands.
type Adopter interface {
	// LoadRecord follows the mount at each start, and calls [Recall.Load]. It fails while the
	// markers in /var/lib cannot be read.
	LoadRecord(context.Context) error
	// TakeOver is called if there is no stored state, or the markers contradict it. It leaves
	// markers that agree with k3s's data, and changes none of that data.
	TakeOver(context.Context) error
}

// Snapshotter keeps the copy of /var/lib that a node returns to.
type Snapshotter interface {
	// TakeSnapshot ends first boot, while k3s is healthy. It publishes a sealed copy of /var/lib,
	// and then marks the node as installed.
	TakeSnapshot(context.Context) error
	// RestoreSnapshot is called in a leave, with k3s and containerd stopped, and fails without
	// the marker of [Leaver.RecordLeave]. It sets /var/lib aside but for that marker, and
	// copies the snapshot there. With no usable snapshot it leaves a blank node.
	RestoreSnapshot(context.Context) error
	// FinishRestore does the same without the marker, for a /var/lib that is lost or half
	// copied. It leaves an installed node alone.
	FinishRestore(context.Context) error
}

// SnapshotKeeper looks after a snapshot that was not sealed when it was taken.
type SnapshotKeeper interface {
	// KeepSnapshot moves it into the vault and seals it.
	KeepSnapshot(context.Context) error
	// RejectSnapshot sets it aside with its restored copy, and leaves a blank node.
	RejectSnapshot(context.Context) error
}

// AsideKeeper looks after what a node has set aside, and brings an entry back.
type AsideKeeper interface {
	// KeepStandalone copies the data of a standalone node whose k3s is stopped.
	KeepStandalone(context.Context) error
	// MakeWay sets aside what the entry [Memory.Restoring] is to replace.
	MakeWay(context.Context) error
	// BringBack puts that entry's files in their places, and removes the entry.
	BringBack(context.Context) error
	// PruneAside deletes what is past its time, or in the way of a disk that needs room.
	PruneAside(context.Context) error
}

// Rebooter reboots the node.
type Rebooter interface {
	// Reboot is called once the reboot is stored, and again after it. In the boot
	// [Memory.BootID] it reboots, and in a later one it returns nil at once.
	Reboot(context.Context) error
}

// AddOnInstaller takes the steps around those of the single add-ons.
type AddOnInstaller interface {
	// Prefetch downloads the manifests and pulls the images that the wanted add-ons will need. It
	// runs beside all steps of first boot, none of which relies on it.
	Prefetch(context.Context) error
	// ReadyNode returns once the Node is Ready in this boot, and has its labels.
	ReadyNode(context.Context) error
	// AwaitAddOns returns once every wanted add-on works, and applies any that was left out.
	AwaitAddOns(context.Context) error
	// Rewire gives a new member the labels, the Multus and the debug user that fit its cluster.
	Rewire(context.Context) error
}

// Leaver returns a member to standalone, around [Snapshotter.RestoreSnapshot].
type Leaver interface {
	// RecordLeave begins a leave, before its reboot, and must not need k3s. It removes the
	// registration, notes the former cluster, and marks the node as leaving.
	RecordLeave(context.Context) error
	// WipeReplicas ends a leave. It sets Longhorn's replicas aside, and then removes the
	// marker. Without the marker it takes nothing away.
	WipeReplicas(context.Context) error
}

// LeaveConfirmer reads the wish again after the reboot of a leave.
type LeaveConfirmer interface {
	// ConfirmLeave says what the wish lacks to be clear, until ctx ends.
	ConfirmLeave(context.Context) error
	// CancelLeave undoes [Leaver.RecordLeave].
	CancelLeave(context.Context) error
}

// NodeChores is the upkeep of the node itself. Like all chores, each writes
// only when something differs, and does nothing on an EVE release that lacks
// what it is about.
type NodeChores interface {
	// CopyKubeconfigs is called while k3s is up, and when a kubeconfig changes. It keeps the
	// copies that pillar and edgeview read.
	CopyKubeconfigs(context.Context) error
	// KeepCNI is called while k3s is up, and when its bundle changes. It leaves the CNI
	// programs and their links where containerd and k3s look for them.
	KeepCNI(context.Context) error
	// KeepNodePassword is called when k3s becomes healthy. It saves the node password if that
	// has failed before, and deletes a Secret that was made for a lost one.
	KeepNodePassword(context.Context) error
	// RotateLogs is called every minute. It rotates the logs that have grown too large, and
	// prunes k3s's old ones.
	RotateLogs(context.Context) error
	// WatchVNCCaller is called when [VNCRequestFile] changes. It removes the request once the
	// process that made it is gone.
	WatchVNCCaller(context.Context) error
}

// ClusterChores is the upkeep of a member.
type ClusterChores interface {
	// KeepJoinParameters is called when pillar's cluster topics change. It saves the join
	// parameters in the vault, and stores the cluster of an adopted member.
	KeepJoinParameters(context.Context) error
	// RememberPeers is called while k3s is healthy. It keeps [Memory.Peers] up to date until
	// ctx ends.
	RememberPeers(context.Context) error
	// DropStaleLeases is called once a member serves. On a founder it deletes from etcd the
	// lease of its standalone address, and no lease that is in use.
	DropStaleLeases(context.Context) error
}

// AddOnChores is the upkeep of what runs on Kubernetes. Each is called again and
// again on an installed node whose k3s is healthy.
type AddOnChores interface {
	// KeepNodeLabels leaves the Node with the labels by which pillar and Longhorn know it.
	KeepNodeLabels(context.Context) error
	// KeepDebugUser makes the debug user again if it is missing, has expired or is from
	// another CA.
	KeepDebugUser(context.Context) error
	// KeepBootImage leaves this release's boot image in containerd, and removes those of other
	// releases.
	KeepBootImage(context.Context) error
	// ImportImages imports each archive in /images of which containerd lacks an image. It is
	// also called during first boot.
	ImportImages(context.Context) error
	// KeepFeatureGates gives a KubeVirt from an older release the feature gates of this one,
	// once.
	KeepFeatureGates(context.Context) error
	// KeepCDIProxy sends CDI's imports through pillar's management proxy, for as long as the
	// node's own downloads go that way.
	KeepCDIProxy(context.Context) error
	// RepairLonghorn mends the ways in which Longhorn overlooks this node. A Longhorn that is
	// not ready does not fail it.
	RepairLonghorn(context.Context) error
	// KeepNsmounter leaves EVE's nsmounter in each of Longhorn's CSI pods on this node.
	KeepNsmounter(context.Context) error
	// KeepStorageManifests keeps EVE's storage classes and Longhorn settings where the
	// cluster's type wants them, and takes them away where it does not.
	KeepStorageManifests(context.Context) error
	// KeepSRIOV leaves the SR-IOV plugins installed on a node that has such a device.
	KeepSRIOV(context.Context) error
	// KeepRegistration hands [RegistrationFile] to a member's k3s. In a base cluster it does
	// nothing until the add-ons are gone.
	KeepRegistration(context.Context) error
	// KeepKubeVIP has kube-vip serve the addresses that pillar names for a cluster, and
	// removes it when there are none.
	KeepKubeVIP(context.Context) error
}

// The files whose changes wake an EVE node's chores.
const (
	DebugKubeconfigFile = "/var/lib/rancher/k3s/user.yaml"
	EVEK3sBinary        = "/var/lib/k3s/bin/k3s"
	K3sVersionTopic     = "/persist/status/zedkube/KubeConfig/global.json"
	ClusterStatusTopic  = "/run/zedkube/EdgeNodeClusterStatus/global.json"
	ClusterConfigTopic  = "/persist/status/zedagent/EdgeNodeClusterConfig/global.json"
	// LaterClusterConfigTopic replaces ClusterConfigTopic in EVE from April 2026.
	LaterClusterConfigTopic = "/run/zedagent/EdgeNodeClusterConfig/global.json"
	RegistrationFile        = "/persist/vault/manifests/registration.yaml"
	MultusRequestFile       = "/var/lib/request-retouch-multus"
	VNCRequestFile          = "/run/edgeview/VncParams/vmiVNC.run"
)
