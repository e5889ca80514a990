package k3sflow

import "github.com/nodefsm/nodefsm/fsm"

// K3sHealth is how the k3s service is doing.
type K3sHealth string

// The degrees of health.
const (
	K3sStopped  K3sHealth = "stopped"
	K3sStarting K3sHealth = "starting"
	K3sHealthy  K3sHealth = "healthy"
	// K3sFailing has failed several starts in a row.
	K3sFailing K3sHealth = "failing"
)

// Fact implements [fsm.Value].
func (K3sHealth) Fact() fsm.Fact {
	return fsm.NewFact("k3s", K3sStopped, K3sStarting, K3sHealthy, K3sFailing)
}

// Phase sums up the current state, for the guards of chores. It is also the trait
// by which a state declares its phase. One that declares none is steady.
type Phase string

// The phases.
const (
	PhaseStarting   Phase = "starting"
	PhaseInstalling Phase = "installing"
	// PhaseSteady includes the wait for a founder, while nothing has changed yet.
	PhaseSteady     Phase = "steady"
	PhaseConverting Phase = "converting"
	PhaseLeaving    Phase = "leaving"
	PhaseUpdating   Phase = "updating"
	PhaseRecovering Phase = "recovering"
)

// Fact implements [fsm.Value].
func (Phase) Fact() fsm.Fact {
	return fsm.NewFact("phase", PhaseStarting, PhaseInstalling, PhaseSteady, PhaseConverting, PhaseLeaving, PhaseUpdating, PhaseRecovering)
}

// Trait implements [fsm.Trait].
func (Phase) Trait() {}

// The facts that are yes or no.
const (
	// ReleaseStaged says that a wanted release of k3s is ready to switch to.
	ReleaseStaged fsm.Flag = "release-staged"
	// OverrideChanged says that a valid override has not been tried yet.
	OverrideChanged fsm.Flag = "override-changed"
)
