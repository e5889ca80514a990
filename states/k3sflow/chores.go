package k3sflow

import (
	"time"

	"github.com/nodefsm/nodefsm/fsm"
)

// NeedsNoSettings is the trait of a chore that keeps what is installed at work, and does
// nothing that a setting could forbid. While an EVE node's configuration cannot be used,
// only such chores run.
type NeedsNoSettings struct{}

// Trait implements [fsm.Trait].
func (NeedsNoSettings) Trait() {}

// LogChore declares the chore that bounds the logs.
func (Flows[E]) LogChore(b *fsm.Builder[E]) {
	b.Chore("logs", E.RotateLogs).If(fsm.Not(PhaseStarting)).Every(time.Minute).
		With(NeedsNoSettings{}).Doc("Rotate logs past 5 MiB, and prune k3s's old ones.")
}

// PasswordChore declares the chore that keeps the node's password usable.
func (Flows[E]) PasswordChore(b *fsm.Builder[E]) {
	b.Chore("node-password", E.KeepNodePassword).If(fsm.Not(PhaseStarting), fsm.Is(K3sHealthy)).Deadline(time.Minute).
		With(NeedsNoSettings{}).Doc("Save the node password if that has failed, and delete its Secret if it was made for one that is lost.")
}

// ReleaseChores declares the chores that download the wanted release. No update begins without them.
func (f Flows[E]) ReleaseChores(b *fsm.Builder[E]) {
	b.Chore("k3s-release", E.StageK3s).If(fsm.Is(PhaseSteady)).Every(10*time.Minute).
		Files(f.VersionFile, f.Binary).
		Doc("Download and verify the wanted release of k3s, while the old one runs.")

	b.Chore("k3s-rescue", E.StageK3s).If(fsm.Is(PhaseInstalling), fsm.Is(K3sFailing)).Every(time.Minute).Files(f.VersionFile).
		Doc("Do the same during first boot, in place of a release that will not start.")
}

// AsideChore declares the chore that deletes what a roll-back or a repair has set aside.
func (Flows[E]) AsideChore(b *fsm.Builder[E]) {
	b.Chore("set-aside", E.PruneAside).If(fsm.Not(PhaseStarting)).Every(time.Minute).
		With(NeedsNoSettings{}).Doc("Delete what was set aside 7 days ago, or sooner if the disk needs the room.")
}
