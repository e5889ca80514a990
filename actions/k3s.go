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
	// Hindered says that k3s last failed for a fault of the host or the cluster, such as a full disk.
	Hindered bool
}
