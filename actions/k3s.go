package actions

import "context"

// K3s is all that the flows of package k3sflow can do. Package k3s implements it,
// and an [EVE] is one too.
type K3s interface {
	Installer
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

	// ReadyNode returns once the Node is Ready in this boot.
	ReadyNode(context.Context) error
	// KeepNodePassword sees to it that the password which k3s presents is saved, and
	// is the one that the cluster knows. It is called only while k3s is healthy.
	KeepNodePassword(context.Context) error
	// RotateLogs keeps the logs within their bounds, while their writers run.
	RotateLogs(context.Context) error
	// PruneAside deletes what was set aside and is past its time, or in the way of a
	// disk that needs room.
	PruneAside(context.Context) error
}

// Installer installs k3s.
type Installer interface {
	// InstallK3s is called on a blank node, with k3s and its runtime stopped. It leaves a
	// verified release installed and unpacked, and writes the marker for that last.
	InstallK3s(context.Context) error
	// ReinstallK3s is the cure for [PartBinary], called with k3s stopped. It leaves a whole
	// binary of the release that was last installed.
	ReinstallK3s(context.Context) error
}

// PartBinary is the installed k3s.
const PartBinary Part = "k3s-binary"

// Updater replaces k3s with another release.
type Updater interface {
	// StageK3s is a chore. It downloads and verifies the wanted release while the old one
	// runs, and fails for as long as that release is refused.
	StageK3s(context.Context) error
	// BackUpK3s begins an update, with k3s stopped. It keeps the old binary, and a copy of a
	// datastore that no other node shares.
	BackUpK3s(context.Context) error
	// SwitchK3s follows, with k3s still stopped. It leaves the release that [Memory.K3s] is
	// trying in place and unpacked. It first undoes an attempt that was cut short.
	SwitchK3s(context.Context) error
	// VerifyK3s is called after k3s has started on a changed or restored release or override.
	// It returns once the kubelet has reported and k3s has stayed healthy for a while.
	VerifyK3s(context.Context) error
	// FinishUpdate is called when the new release works. It reports that to any controller,
	// and deletes the staged files and the backup.
	FinishUpdate(context.Context) error
	// RollBackK3s is called with k3s stopped, when the new release has failed. It puts the old
	// one back, and across a minor version also the saved datastore, if there is one.
	RollBackK3s(context.Context) error
	// RejectUpdate ends an update that has failed. It reports that to any controller, and
	// deletes the staged files and the backup.
	RejectUpdate(context.Context) error
}

// Overrider tries out the operator's k3s configuration.
type Overrider interface {
	// StageOverride is called with k3s stopped. It copies the override that [Memory.Override]
	// is trying for the next start, unless the file has changed again.
	StageOverride(context.Context) error
	// KeepOverride is called when k3s works with the copy, and makes it the last good one.
	KeepOverride(context.Context) error
	// RevertOverride is called with k3s stopped, when the trial has failed. It notes why and
	// drops the copy, so that k3s starts on the last good one. It does not fail.
	RevertOverride(context.Context) error
}

// Places that k3s itself chooses. Package k3s names the others.
const (
	UsualK3sBinary = "/usr/local/bin/k3s"
	KubeconfigFile = "/etc/rancher/k3s/k3s.yaml"
	K3sBundleBin   = "/var/lib/rancher/k3s/data/current/bin"

	K3sAdminCertificate = "/var/lib/rancher/k3s/server/tls/client-admin.crt"
	K3sAPICertificate   = "/var/lib/rancher/k3s/server/tls/serving-kube-apiserver.crt"
	K3sServingCache     = "/var/lib/rancher/k3s/server/tls/dynamic-cert.json"
)

// K3sObservation is what can be seen of k3s's release and configuration at one moment.
type K3sObservation struct {
	// WantedK3s is the release that the node's owner has chosen, else the built-in
	// one, unless that would lower the minor version.
	WantedK3s string
	// StagedK3s is the release to change to, if it is downloaded and verified and
	// Kubernetes supports the move, else empty.
	StagedK3s string
	// Override is a digest of the operator's k3s configuration if that is valid
	// and differs from the last one that worked, else empty.
	Override string
	// Fitness is for the trial of either.
	Fitness Fitness
	// Restarts lists the planned ones that are wanted.
	Restarts Restarts
	// Round says what work may begin.
	Round Round
	// Fragmented says that a member's etcd is near its quota, and that a defragmentation would help.
	Fragmented bool
	Token      TokenChange
	// Hindered says that k3s last failed for a fault of the host or the cluster, such as a full disk.
	Hindered bool
	// Readiness says whether the node works.
	Readiness Readiness
	// Damage lists what has been found damaged, at most once for each part.
	Damage []Damage
	// Restore is what an operator wants back.
	Restore RestoreWish
	// Quorum is for the cures of a member.
	Quorum Quorum
}
