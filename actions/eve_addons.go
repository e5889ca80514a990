package actions

import "context"

// AddOn is something that a node has on top of Kubernetes. Only Name and Doc are
// required. A power cut can end any of its functions, so each must be safe to call
// again. None has to sync what it writes.
type AddOn struct {
	// Name is that of its state in first boot, of its chore and of its daemon.
	Name string
	// Doc says in one sentence what applying it does.
	Doc string
	// Revision is raised by a release that changes the add-on. A node that has had only
	// a lower one applies it again, and waits until it works, as if it were new there.
	// A node that has had a higher one leaves it alone for as long as it works.
	Revision int

	// Apply puts it on a node whose k3s is healthy, without waiting for it to work.
	Apply func(context.Context, Host) error
	// Missing completes "waiting for", or returns "" if the add-on works. It is
	// asked every minute, so it must start no process and write nothing.
	Missing func(context.Context, Host) string
	// Remove takes it off for base mode. It must succeed if there is nothing to remove.
	Remove func(context.Context, Host) error

	// Wanted says whether this node is to have it. It is quick and reads only files,
	// and a change to one of Inputs has it asked at once. An add-on that is no longer
	// wanted stays in the cluster, but its daemon stops.
	Wanted func(Host) bool
	Inputs []string
	// Daemon returns a program that runs on the node, from when Apply has first succeeded.
	Daemon func(Host) Program

	// Refresh is called at each start of k3s, to bring over what a new image has changed.
	Refresh func(context.Context, Host) error
	// Tend is called every minute. With nothing to do, it must write nothing.
	Tend func(context.Context, Host) error
	// Watches are the objects whose changes have Missing asked at once, during a wait.
	Watches []Query
	// Files are the patterns of what it needs in the image, for doctor to check.
	Files []string
	// Loss is the sentence that status shows while the node runs without it.
	Loss string
}

// AddOnKeeper does with each [AddOn] what the lifecycle asks. A name is that of a
// stock add-on or of an included one.
type AddOnKeeper interface {
	// IncludeAddOn adds to the stock add-ons. It is called before any step.
	IncludeAddOn(AddOn)
	// ApplyAddOn applies one, if the node is to have it.
	ApplyAddOn(ctx context.Context, name string) error
	// AddAddOn applies an included one to an installed node, and waits until it works.
	// Whatever the outcome, it is among [Observation.TriedAddOns] afterwards.
	AddAddOn(ctx context.Context, name string) error
	// TendAddOn applies an included one again if it is missing, and calls [AddOn.Tend].
	TendAddOn(ctx context.Context, name string) error
	// RemoveAddOn marks the node as one that only its snapshot makes standalone
	// again, and then removes one. Multus is the last, and leaves the node in base mode.
	RemoveAddOn(ctx context.Context, name string) error
	// UninstallLonghorn has Longhorn delete its volumes, before it is removed.
	UninstallLonghorn(context.Context) error
	// RefreshAddOns calls [AddOn.Refresh] of each that is wanted.
	RefreshAddOns(context.Context) error
}

// AddOnMender lets a node run without the add-ons that first boot could not get
// to work, and goes on trying.
type AddOnMender interface {
	// DeferAddOns notes those that do not work, so that the node counts as installed.
	DeferAddOns(context.Context) error
	// KeepAddOns tries again for them, and fails with the reason while one is missing.
	KeepAddOns(context.Context) error
	// ResumeFirstBoot follows the arrival of the last. It leaves the markers of a
	// first boot if the node has no workloads yet, and else those of a standalone node.
	ResumeFirstBoot(context.Context) error
}

// AddOnRestorer puts back the stock add-ons that have worked, and are now missing from the
// API in whole or in part. It gives [Observation.PutBack].
type AddOnRestorer interface {
	// PutBackAddOns returns once all their objects are there, from the release that the
	// cluster had. It leaves alone those that still are, and does nothing in a base cluster.
	PutBackAddOns(context.Context) error
	// PostponePutBack starts a pause. It does not fail.
	PostponePutBack(context.Context) error
}

// Job is how work stands that takes a node out of running for a while.
type Job struct {
	// Due says that there is such work, and that no pause after an earlier attempt lasts.
	Due bool
	// GivenUp says that the present attempt has failed for good.
	GivenUp bool
}

// ComponentUpdater brings the add-ons up to the image's versions, and tells the
// controller how that goes. It gives [Observation.Components].
type ComponentUpdater interface {
	// CheckComponents finds out whether an update is due. It upgrades nothing.
	CheckComponents(context.Context) error
	// BeginComponentUpdate returns once EVE's updater can reach the API.
	BeginComponentUpdate(context.Context) error
	// UpdateComponent returns once the cluster runs the image's release of the named
	// add-on, or a newer one. It skips one that is not installed or has never worked.
	UpdateComponent(ctx context.Context, name string) error
	// FinishComponentUpdate records the add-ons' generation.
	FinishComponentUpdate(context.Context) error
	// PostponeComponentUpdate reports the failure, and starts a pause. It does not fail.
	PostponeComponentUpdate(context.Context) error
}

// TieBreaker moves all work off the member that is there only for etcd's quorum.
// It gives [Observation.TieBreaker]. On any other node its steps change nothing, and give up.
type TieBreaker interface {
	// CheckTieBreaker finds out whether the work is due. It changes nothing in the cluster.
	CheckTieBreaker(context.Context) error
	// CordonTieBreaker labels the three Nodes, and cordons this one.
	CordonTieBreaker(context.Context) error
	// DrainTieBreaker returns once its pods have left, but for those that serve volumes.
	DrainTieBreaker(context.Context) error
	// MoveReplicas returns once no volume needs this node.
	MoveReplicas(context.Context) error
	// ConfineAddOns keeps the add-ons to the other Nodes, and labels all as set up.
	ConfineAddOns(context.Context) error
	// PostponeTieBreaker starts a pause. It does not fail.
	PostponeTieBreaker(context.Context) error
}
