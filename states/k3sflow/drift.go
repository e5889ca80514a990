package k3sflow

import (
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

// DriftChores declares the chores that follow the certificates and the network. The first
// asks for a [PlannedRestart]. The others do not wait for one, since k3s is of no use until then.
func (Flows[E]) DriftChores(b *fsm.Builder[E]) {
	b.Chore("certificates", E.KeepCertificates).If(fsm.Is(PhaseSteady), fsm.Is(K3sHealthy)).Every(time.Hour).Deadline(time.Minute).
		Files(actions.K3sAdminCertificate, actions.K3sAPICertificate, actions.K3sServingCache).
		Doc("Ask for a restart 80 days before a certificate ends, and name a CA a year before it does.")

	b.Chore("certificate-rescue", E.RescueCertificates).If(fsm.Not(PhaseStarting), fsm.Is(K3sStarting, K3sFailing)).Every(time.Minute).Deadline(time.Minute).
		Files(actions.K3sServingCache).
		With(NeedsNoSettings{}).Doc("Restart a k3s that is down for a certificate which has ended, or dates from the future.")

	b.Chore("network", E.FollowNetwork).If(fsm.Not(PhaseStarting)).
		With(NeedsNoSettings{}).Doc("Move a standalone k3s to the node's new address, or to one of its own while there is no network.")
}
