package fsmtest_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/fsm/fsmtest"
)

const paid, jammed fsm.Flag = "paid", "jammed"

func turnstile() *fsm.Table {
	m := fsm.New[struct{}]("turnstile", "locked")
	m.State("in-service").Doc("Take fares.").Resumable().
		On(fsm.Changed).If(jammed.Yes()).To("repair")
	m.State("locked").In("in-service").Doc("Wait for a coin.").Resting().
		On(fsm.Changed).If(paid.Yes(), jammed.No()).To("turning")
	m.State("turning").In("in-service").Doc("Let one through.").
		Do(func(struct{}, context.Context) error { return nil }).Retry(time.Second, time.Minute).
		On(fsm.Done).To("locked")
	m.State("repair").Doc("Wait for a mechanic.").
		On(fsm.Changed).If(jammed.No()).To(fsm.Stored)
	return m.MustBuild().Table
}

type recorder struct{ logs, errors []string }

func (*recorder) Helper() {}
func (r *recorder) Logf(format string, args ...any) {
	r.logs = append(r.logs, fmt.Sprintf(format, args...))
}

func (r *recorder) Errorf(format string, args ...any) {
	r.errors = append(r.errors, fmt.Sprintf(format, args...))
}

// planted is a table with a flaw that got past Build.
type planted struct {
	*fsm.Table
	rules []fsm.Rule
	err   error
}

func (p *planted) Rules() []fsm.Rule { return p.rules }

func (p *planted) Fire(at fsm.Position, trigger fsm.Trigger, facts fsm.Facts) (fsm.Step, error) {
	if p.err != nil {
		return fsm.Step{}, p.err
	}
	return p.Table.Fire(at, trigger, facts)
}

func TestExhaust_CountsEveryCase(t *testing.T) {
	var r recorder
	cases := fsmtest.Exhaust(&r, turnstile())
	assert.Empty(t, r.errors)
	// locked reads two flags and the others one. One case of repair has two stored states.
	assert.Len(t, cases, 4*4+2*4+2*4+1)
	require.Len(t, r.logs, 1)
	assert.Contains(t, r.logs[0], "turnstile: fired 33 cases: 3 states x 4 triggers")
	assert.Contains(t, cases, fsmtest.Case{
		At: fsm.Position{State: "repair", Stored: "turning"}, On: fsm.Changed, Facts: fsm.Facts{"jammed": "no"}, To: "turning",
	})
}

func TestExhaust_FailsOnAPlantedFlaw(t *testing.T) {
	const jam, coin, turned, mended = 0, 1, 2, 3 // the rules
	for want, plant := range map[string]func(p *planted){
		`overlap: locked on changed when jammed=yes paid=yes matches ["in-service on changed if jammed=yes to repair" "locked on changed if paid=yes to turning"]`: func(p *planted) {
			p.rules[coin].If = fsm.Guard{paid.Yes()}
		},
		"dead end: no case leads out of repair":                              func(p *planted) { p.rules = p.rules[:mended] },
		"unreachable: no case leads from locked to turning":                  func(p *planted) { p.rules[coin].To = "repair" },
		"unhandled outcome: no rule takes turning on done when jammed=yes":   func(p *planted) { p.rules[turned].If = fsm.Guard{jammed.No()} },
		"no way to rest: no case leads from repair to a resting state":       func(p *planted) { p.rules[turned].To, p.rules[mended].To = "repair", "turning" },
		"mismatch: locked on done when jammed=no paid=no fails: out of fuel": func(p *planted) { p.err = errors.New("out of fuel") },
		`mismatch: turning on changed when jammed=yes leads to "repair", and the table says "locked"`: func(p *planted) {
			p.rules[jam].To = "locked"
		},
	} {
		table := &planted{Table: turnstile(), rules: slices.Clone(turnstile().Rules())}
		plant(table)
		var r recorder
		fsmtest.Exhaust(&r, table)
		assert.Contains(t, r.errors, "turnstile: "+want)
	}
}
