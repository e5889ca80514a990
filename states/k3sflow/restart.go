package k3sflow

import (
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

// The states of a restart of a k3s that works.
const (
	PlannedRestart fsm.State = "planned-restart"
	StopK3s        fsm.State = "stop-k3s"
	VerifyRestart  fsm.State = "verify-restart"
)

// RestartDue is why a healthy k3s is to be restarted.
type RestartDue actions.RestartReason

// The reasons.
const (
	RestartNone     RestartDue = "none"
	CertificatesDue            = RestartDue(actions.ForCertificates)
	TokenDue                   = RestartDue(actions.ForToken)
)

// Fact implements [fsm.Value].
func (RestartDue) Fact() fsm.Fact {
	return fsm.NewFact("restart-due", RestartNone, CertificatesDue, TokenDue)
}

// dueRestarts lists those that are wanted, and have not been made yet.
func (s Situation) dueRestarts() actions.Restarts {
	return slices.DeleteFunc(slices.Clone(s.Restarts), func(r actions.Restart) bool {
		return s.K3s != K3sHealthy || slices.Contains(s.Memory.Restarts, r)
	})
}

func restartWork(r actions.Restart) actions.PlannedWork {
	return actions.PlannedWork{Kind: actions.RestartWork, Change: string(r.For)}
}

// nextRestart returns the one that a turn is awaited for, or else the first that needs none.
func (s Situation) nextRestart() actions.Restart {
	for _, r := range s.dueRestarts() {
		if w := restartWork(r); s.MayBegin(w) || s.State.Is(AwaitTurn) && w == s.Memory.Turn.PlannedWork {
			return r
		}
	}
	return actions.Restart{For: actions.RestartReason(RestartNone)}
}

// Restarts declares [PlannedRestart]. [Running] begins it while the conditions hold, and
// none of the rules that it has so far does.
func (f Flows[E]) Restarts(b *fsm.Builder[E], while ...fsm.Cond) {
	b.State(Running).On(fsm.Changed).If(fsm.Not(RestartNone), CureDue.No(), TurnDue.No(), fsm.Is(TrialNone, TrialWaiting)).If(while...).Otherwise().To(StopK3s)

	b.State(PlannedRestart).Resumable().Retry(retryFirst, 15*time.Second).
		Doc("Restart a k3s that works, once, for what only a start can do.").
		With(PhaseUpdating)

	b.State(StopK3s).In(PlannedRestart).Stops(K3s).Deadline(5 * time.Minute).Do(E.PrepareRestart).
		Doc("Stop k3s. Pods run on.").
		With(stores(func(m *actions.Memory, p passage) { m.Restarts = m.Restarts.With(p.nextRestart()) })).
		On(fsm.Done).To(VerifyRestart).
		On(fsm.Timeout).To(VerifyRestart)

	f.Curable(f.serving(b.State(VerifyRestart))).In(PlannedRestart).Deadline(trialLimit).Do(E.VerifyK3s).
		Doc("Wait until k3s is healthy again, and stays so.").
		On(fsm.Done).To(Running).
		On(fsm.Timeout).To(Running).
		On(fsm.Changed).If(fsm.Is(K3sFailing), CureDue.No()).To(Running)
}
