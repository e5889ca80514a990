package actions

import (
	"context"
	"slices"
)

// TurnTaker has the members of a cluster do their planned work one at a time.
type TurnTaker interface {
	// WatchTurns is a chore that runs while work waits or is under way. It keeps
	// [K3sObservation.Round] current, and the Lease alive while this member holds it.
	WatchTurns(context.Context) error
	// TakeTurn returns once this member holds the Lease for [Memory.Turn]. For work that
	// stops k3s, the others can then do without it, and one of them leads etcd.
	TakeTurn(context.Context) error
	// EndTurn is a chore that follows the work, with k3s healthy. It tells the others how
	// that went, gives the Lease back, and clears [Memory.Turn].
	EndTurn(context.Context) error
}

// WorkKind is a kind of work for which a member takes a turn.
type WorkKind string

// The kinds of work.
const (
	DefragmentWork WorkKind = "defragmentation"
	TokenWork      WorkKind = "token"
	OverrideWork   WorkKind = "override"
	ReleaseWork    WorkKind = "release"
	RestartWork    WorkKind = "restart"
	RebootWork     WorkKind = "reboot"
	AddOnWork      WorkKind = "add-ons"
)

// PlannedWork is what a turn is for. It holds no secret.
type PlannedWork struct {
	Kind WorkKind `json:"kind"`
	// Change is a release's version, an override's digest, or the reason for a restart.
	Change string `json:"change,omitempty"`
}

// Stops reports whether the member neither votes nor serves during the work.
func (w PlannedWork) Stops() bool { return w.Kind != TokenWork && w.Kind != AddOnWork }

// Tried reports whether the work is a [Trial], which may be rolled back.
func (w PlannedWork) Tried() bool { return w.Kind == OverrideWork || w.Kind == ReleaseWork }

// CanWait reports whether the work is left until the update window.
func (w PlannedWork) CanWait() bool {
	return w.Tried() || w.Kind == AddOnWork || w == PlannedWork{RestartWork, string(ForCertificates)}
}

func (w PlannedWork) String() string {
	switch w.Kind {
	case ReleaseWork:
		return "k3s " + w.Change
	case OverrideWork:
		return "a changed override"
	case RestartWork:
		return "a restart for its " + w.Change
	case TokenWork:
		return "a rotation of the token"
	case AddOnWork:
		return "an update of the add-ons"
	}
	return "a " + string(w.Kind)
}

// Turn is a member's own, from when it begins to wait for the Lease until it has given that back.
// A trial that needs no Lease is one too, until the others have been told how it went.
type Turn struct {
	PlannedWork
	// Over says that the work is done, or was never begun.
	Over bool `json:"over,omitempty"`
}

// Round is what decides whether work may begin. But for Shut, it is looked at only
// while a member has work.
type Round struct {
	// Shut says that the update window is.
	Shut bool
	// Known says that the Lease can be read.
	Known bool
	// Spared says that the cluster can do without this member, or will once the present turn is over.
	Spared bool
	// Begun lists changes that some member has had its turn for, and Halted those that
	// another has rolled back.
	Begun, Halted []PlannedWork
	// Waived says that the cluster has long taken no write, so that no turn can be had.
	Waived bool
}

// InTime reports whether the update window allows the work. A round that has begun goes on after it.
func (r Round) InTime(w PlannedWork) bool {
	return !r.Shut || !w.CanWait() || slices.Contains(r.Begun, w)
}

// Admits reports whether a member may wait for its turn to do the work.
func (r Round) Admits(w PlannedWork) bool {
	return r.Known && (r.Spared || !w.Stops()) && r.InTime(w) && !slices.Contains(r.Halted, w)
}
