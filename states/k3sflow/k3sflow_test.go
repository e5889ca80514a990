package k3sflow_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/fsm/fsmtest"
	. "github.com/nodefsm/nodefsm/states/k3sflow" //nolint:revive // a path reads better with bare names
)

func plain() *fsm.Machine[actions.K3s] { return Flows[actions.K3s]{}.Declare("plain").MustBuild() }

func TestDeclare_MakesAWholeMachine(t *testing.T) {
	m := plain()
	assert.NotEmpty(t, fsmtest.Exhaust(t, m.Table))
	facts := Facts(Situation{K3s: K3sStopped})
	for _, fact := range m.Facts() {
		assert.Contains(t, fact.Values, facts[fact.Name], "fact %s is not observed", fact.Name)
	}
	for _, s := range m.States() {
		assert.True(t, s.Resumable, "%s would be forgotten in a power cut", s.Name)
	}
}

// The lifecycle's paths take every rule of the two trials.
func TestPaths(t *testing.T) {
	starting := fsmtest.From(K3sInstall).When(fsm.Is(K3sStopped)).To(NodeReady)
	fsmtest.Follow(t, plain(), fsmtest.Paths{
		"a blank node comes to run":                 starting.To(Running).Stays(),
		"a release that will not start is replaced": starting.When(fsm.Is(K3sFailing), ReleaseStaged.Yes()).To(K3sInstall),
		"a staged release is tried":                 fsmtest.From(Running).When(ReleaseStaged.Yes(), fsm.Is(TrialOfRelease)).To(BackUpK3s),
		"so is a changed override":                  fsmtest.From(Running).When(OverrideChanged.Yes(), fsm.Is(TrialOfOverride)).To(StageOverride),
	})
}

func TestFacts_NoChangeIsTheRescueFromAFaultOfTheHost(t *testing.T) {
	running, _ := plain().Spec(Running)
	s := Situation{State: running, K3s: K3sFailing}
	s.StagedK3s, s.Fitness.Health = "v1.35.0+k3s1", actions.Down
	assert.Equal(t, string(TrialOfRelease), Facts(s)["trial"])
	s.Hindered = true
	assert.Equal(t, string(TrialWaiting), Facts(s)["trial"])
	s.Fitness.Health = actions.Broken
	assert.Equal(t, string(TrialOfRelease), Facts(s)["trial"], "it has stayed down for long after that fault")
}
