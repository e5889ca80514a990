package k3sflow

import (
	"cmp"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

// Trial is how far a change of k3s's override or release has come.
type Trial string

// The stages of a change.
const (
	TrialNone Trial = "none"
	// TrialWaiting is a change for which the node is not fit, or that waits for the update window or a turn.
	TrialWaiting Trial = "waiting"
	// TrialOfOverride and TrialOfRelease are the change to try now.
	TrialOfOverride       = Trial(actions.OverrideWork)
	TrialOfRelease        = Trial(actions.ReleaseWork)
	TrialUnderWay   Trial = "under-way"
)

// Fact implements [fsm.Value].
func (Trial) Fact() fsm.Fact {
	return fsm.NewFact("trial", TrialNone, TrialWaiting, TrialOfOverride, TrialOfRelease, TrialUnderWay)
}

// weakTries is how many trials of one change may rest on a guess: that it rescues a
// k3s which is down, or that a member's wait was for quorum. The others are kept
// for a healthy node and a cause that was seen.
const weakTries = 2

func (s Situation) trial() Trial {
	m := s.Memory
	switch {
	case s.State.Is(K3sUpdate), s.State.Is(OverrideTrial):
		return TrialUnderWay
	case !s.State.Is(Running) && !s.State.Is(AwaitTurn), !m.Override.Due(s.Override) && !m.K3s.Due(s.StagedK3s):
		return TrialNone
	}
	for _, w := range s.trials() {
		if s.MayBegin(w) {
			return Trial(w.Kind)
		}
	}
	return TrialWaiting
}

// trials lists the changes for which the node is fit.
func (s Situation) trials() (works []actions.PlannedWork) {
	if s.mayTry(s.Memory.Override, s.Override) {
		works = append(works, actions.PlannedWork{Kind: actions.OverrideWork, Change: s.Override})
	}
	if s.mayTry(s.Memory.K3s, s.StagedK3s) && !s.Fitness.Skewed {
		works = append(works, actions.PlannedWork{Kind: actions.ReleaseWork, Change: s.StagedK3s})
	}
	return works
}

// mayTry wants a healthy node, or one whose k3s will not start as it is.
func (s Situation) mayTry(t actions.Trial, change string) bool {
	health := s.Fitness.Health
	rescue := health == actions.Broken || health == actions.Down && s.K3s == K3sFailing && !s.Hindered
	return t.Due(change) && (health == actions.Serving && s.K3s == K3sHealthy || rescue && t.Begin(change).Tries <= weakTries)
}

// excuse says why a trial that ends with this step may have failed through no fault
// of the change, or "".
func (s Situation) excuse(t actions.Trial, step fsm.Step) string {
	switch {
	case s.Fitness.Mishap != "":
		return s.Fitness.Mishap
	case step.From == BackUpK3s, step.From == StageOverride:
		return "its trial could not be prepared"
	case step.On == fsm.Timeout && s.Memory.Stage.Clustered() && !t.Alone && t.Tries < weakTries:
		return "the cluster may have lacked quorum"
	case step.On == fsm.Timeout && s.Memory.Stage == actions.StageAgent && t.Tries < weakTries:
		return "its servers may have been away"
	}
	return ""
}

func (p passage) begin(t actions.Trial, change string) actions.Trial {
	t = t.Begin(change)
	t.Alone = p.Fitness.Alone
	return t
}

func beginsRelease(m *actions.Memory, p passage) {
	m.K3s = p.begin(m.K3s, p.StagedK3s)
	countAsTurn(m, actions.PlannedWork{Kind: actions.ReleaseWork, Change: p.StagedK3s})
}

func beginsOverride(m *actions.Memory, p passage) {
	m.Override = p.begin(m.Override, p.Override)
	countAsTurn(m, actions.PlannedWork{Kind: actions.OverrideWork, Change: p.Override})
}

// excuseIfFailed is for the end of a check of k3s without the change.
func (p passage) excuseIfFailed(t *actions.Trial) {
	if p.Step.On != fsm.Done {
		t.Excuse = cmp.Or(t.Excuse, "k3s failed without it too")
	}
}

func rejectsRelease(m *actions.Memory, p passage) {
	if m.K3s.Rejected != m.K3s.Trying {
		m.K3s.Rejected, m.K3s.Excuse = m.K3s.Trying, p.excuse(m.K3s, p.Step)
		m.Cures = m.Cures.Made() // a backup that was of no use to that release may fit the old one
	}
}

func rejectsOverride(m *actions.Memory, p passage) {
	m.Override = actions.Trial{Rejected: m.Override.Trying, Tries: m.Override.Tries, Excuse: p.excuse(m.Override, p.Step)}
}

func endsTrials(m *actions.Memory, _ passage) { m.K3s.Trying, m.Override.Trying = "", "" }
