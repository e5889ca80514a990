package fsmtest_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/fsm/fsmtest"
)

func TestFollow_ReturnsTheRulesThatNoPathTakes(t *testing.T) {
	var r recorder
	turning := fsmtest.From("locked").Stays().When(paid.Yes()).To("turning")
	untaken := fsmtest.Follow(&r, turnstile(), fsmtest.Paths{
		"a coin lets one through": turning.When(paid.No()).To("locked").Stays(),
		"a failure is retried":    turning.Fails().Stays().To("locked"),
	}, fsmtest.Paths{
		"a jam goes first": turning.When(jammed.Yes()).To("repair").Stays(),
	})
	assert.Empty(t, r.errors)
	assert.Equal(t, turnstile().Rules()[3:], untaken)
	assert.Equal(t, []string{"turnstile: followed 3 paths, which take 3 of 4 rules"}, r.logs)
}

func TestFollow_KeepsTheStoredState(t *testing.T) {
	stuck := fsmtest.From("turning").When(jammed.Yes()).To("repair").When(jammed.No())
	fsmtest.Follow(t, turnstile(), fsmtest.Paths{
		"the fare is not lost":                   stuck.To("turning"),
		"a machine that resumes by its own rule": stuck.Restarts().When(paid.Yes()).To("turning"),
	})
}

func TestFollow_DoesAsARunnerWould(t *testing.T) {
	const hot fsm.Flag = "hot"
	work := func(struct{}, context.Context) error { return nil }
	m := fsm.New[struct{}]("oven", "cold")
	m.State("cold").Doc("Light it.").Do(work).Retry(time.Second, time.Second).On(fsm.Done).To("heating")
	m.State("heating").Doc("Heat.").Resumable().Do(work).Expects(hot.Yes()).Retry(time.Second, time.Second).Deadline(time.Hour).
		On(fsm.Done).If(hot.Yes()).To("ready").
		On(fsm.Done).If(hot.No()).To("cold").
		On(fsm.Timeout).To("cold")
	m.State("ready").Doc("Bake.").Resting()
	fsmtest.Follow(t, m.MustBuild(), fsmtest.Paths{
		"an action brings about what is expected": fsmtest.From("cold").To("heating", "ready"),
		"a deadline passes":                       fsmtest.From("heating").TimesOut().To("cold"),
		"a restart with nothing stored":           fsmtest.From("ready").Restarts().To("heating"),
		"a restart resumes":                       fsmtest.From("heating").To("ready").Restarts().To("ready"),
	})
}

func TestFollow_SaysWhereAPathIsLeft(t *testing.T) {
	locked, turning := fsmtest.From("locked"), fsmtest.From("turning")
	paidIs := func(values ...string) fsm.Cond { return fsm.Cond{Fact: paid.Yes().Fact, Allowed: values} }
	for want, path := range map[string]fsmtest.Path{
		"turning on done leads to locked, and should lead to repair":                      turning.To("repair"),
		"turning on failed leads nowhere, and should lead to repair":                      turning.Fails().To("repair"),
		"locked on changed when jammed=no paid=no leads nowhere, and should lead to fine": locked.To("fine"),
		"locked on changed when jammed=no paid=yes leads to turning, and should stay":     locked.When(paidIs("no", "yes")).Stays(),
		"turning on changed when jammed=yes leads to repair, before failed can happen":    turning.When(jammed.Yes()).Fails().To("repair"),
		"timeout cannot happen in turning, which lacks the action or the deadline":        turning.TimesOut().Stays(),
		"nothing says what comes of failed in turning":                                    turning.Fails().Restarts().Stays(),
		`turnstile: stored state "" is not resumable`:                                     fsmtest.From("repair").To("locked"),
		`"in-service" is not a state that the machine can be in`:                          fsmtest.From("in-service").Stays(),
		`"twice" is not a value of fact paid`:                                             locked.When(paidIs("twice")).Stays(),
		"the condition on paid allows no value":                                           locked.When(paidIs()).To("repair"),
		"a path must end with To or Stays":                                                locked.When(paid.Yes()),
	} {
		var r recorder
		fsmtest.Follow(&r, turnstile(), fsmtest.Paths{"situation": path})
		assert.Equal(t, []string{"turnstile: situation: " + want}, r.errors)
	}
}
