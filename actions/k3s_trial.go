package actions

import "context"

// Referee sees to it that a change of release or override is judged on its own merits.
type Referee interface {
	// WatchTrial keeps [Observation.Fitness] current until its context ends.
	WatchTrial(context.Context) error
	// MatchDatastore is called, with k3s stopped, if the release that was rolled back
	// to has failed too. It leaves a binary and a datastore that go together.
	MatchDatastore(context.Context) error
}

// Rewinder looks after pods that outlive a datastore's revisions.
type Rewinder interface {
	// RestartWatchers restarts those that watch the API, if [RewindFile] exists, and
	// then removes that.
	RestartWatchers(context.Context) error
}

// RewindFile says that revisions have gone backwards in this boot. A reboot, which
// loses it, restarts every pod anyway.
const RewindFile = RunDir + "/rewound"

// Fitness is how a node stands for the trial of a change. It is looked at only
// while a change is waiting or under way.
type Fitness struct {
	Health Health
	// Alone says that the API lists no other Node.
	Alone bool
	// Skewed says that another member is too far behind for the staged release, or may yet fall so far.
	// For an agent it says that the servers are not known to run that release.
	Skewed bool
	// Mishap names something other than the change that has disturbed its trial.
	Mishap string
}

// Health is how k3s is doing before a trial.
type Health string

// The degrees of health.
const (
	// Unfit is a node on which no trial could be judged, or that has not been looked at.
	Unfit Health = ""
	// Serving has an API that answers and a Node that is Ready.
	Serving Health = "serving"
	// Down does not serve, though the host and the cluster give no reason.
	Down Health = "down"
	// Broken has been down for long, or has lost its binary.
	Broken Health = "broken"
)

// maxTries bounds the trials of one change.
const maxTries = 4

// Due reports whether a change is still to be tried.
func (t Trial) Due(change string) bool {
	return change != "" && (change != t.Rejected || t.Excuse != "" && t.Tries < maxTries)
}

// Begin returns the trial of a change, which counts the earlier ones of the same.
func (t Trial) Begin(change string) Trial {
	if change != t.Rejected {
		return Trial{Trying: change, Tries: 1}
	}
	return Trial{Trying: change, Tries: t.Tries + 1}
}

// Reconsidered is for when another change has been kept. That may have been what this one
// lacked, so one that failed with an excuse gets its trials anew.
func (t Trial) Reconsidered() Trial {
	if t.Excuse != "" {
		t.Tries = 1
	}
	return t
}

// Forgiven returns the trial without what is held against an earlier change.
func (t Trial) Forgiven() Trial { return Trial{Trying: t.Trying} }
