package mutants_test

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/fsm/fsmtest"
	"github.com/nodefsm/nodefsm/states/internal/mutants"
)

const loaded fsm.Flag = "loaded"

type label string

func (label) Trait() {}

func washer() *fsm.Machine[struct{}] {
	work := func(struct{}, context.Context) error { return nil }
	m := fsm.New[struct{}]("washer", "idle")
	m.State("idle").Doc("Wait.").Resting().Stops("pump").On(fsm.Changed).If(loaded.Yes()).To("wash")
	m.State("busy").Doc("Work.").Resumable().Uninterruptible().Needs("pump").Retry(time.Second, time.Minute).With(label("a"), label("b"))
	m.State("wash").In("busy").Doc("Wash.").Destructive().Do(work).Wants("heater").Deadline(time.Hour).With(label("c"), label("d")).
		On(fsm.Done).To("empty").
		On(fsm.Timeout).To("idle")
	m.State("empty").In("busy").Doc("Empty.").Breakpoint("door").Do(work).Expects(loaded.No()).On(fsm.Done).To("idle")
	m.Chore("descale", work).Doc("Descale.").If(loaded.No()).Every(time.Hour).Files("/water").Deadline(time.Minute).With(label("e"), label("f"))
	return m.MustBuild()
}

type recorder struct{ log, errors string }

func (*recorder) Helper()                             {}
func (r *recorder) Logf(format string, args ...any)   { r.log += fmt.Sprintf(format, args...) }
func (r *recorder) Errorf(format string, args ...any) { r.errors += fmt.Sprintf(format, args...) }

func TestMutant_DiffersInOneTargetAlone(t *testing.T) {
	original, built := washer(), 0
	for _, mutant := range mutants.Of(original) {
		m, err := mutant.Declare().Build()
		if err != nil {
			continue
		}
		built++
		assert.Equal(t, original.States(), m.States())
		assert.Equal(t, original.Chores(), m.Chores())
		differing := 0
		for i, rule := range m.Rules() {
			if right := original.Rules()[i]; rule.To != right.To {
				differing, rule.To = differing+1, right.To
			}
			assert.Equal(t, original.Rules()[i], rule)
		}
		assert.Equal(t, 1, differing, mutant)
	}
	require.NotZero(t, built)
}

// A new field must be added to the declaration, and to this list.
func TestMutant_DeclaresEveryFieldOfAState(t *testing.T) {
	var fields []string
	for field := range reflect.TypeFor[fsm.Spec]().Fields() {
		fields = append(fields, field.Name)
	}
	assert.Equal(t, strings.Fields("Name In Leaf Doc Action Expects Needs Traits Breakpoint Deadline Retry "+
		"Destructive Resting Resumable Uninterruptible Detour"), fields)
}

func TestMeasure_NamesWhatNoPathNotices(t *testing.T) {
	var r recorder
	washes := fsmtest.Paths{"a wash": fsmtest.From("idle").When(loaded.Yes()).To("wash", "empty", "idle")}
	survivors := mutants.Measure(&r, washer(), mutants.Paths[struct{}](washes),
		mutants.Invariants[struct{}](func(t fsmtest.TB, table *fsm.Table) { fsmtest.Exhaust(t, table) }))
	assert.Equal(t, []string{"wash on timeout to empty, in place of idle", "wash on timeout to wash, in place of idle"}, survivors)
	assert.Contains(t, r.log, "0 killed by the invariants of every case\n    2 survive\n")
	assert.Contains(t, r.errors, "under 95%")

	washes["a wash that hangs"] = fsmtest.From("wash").TimesOut().To("idle")
	assert.Empty(t, mutants.Measure(t, washer(), mutants.Paths[struct{}](washes)))
}

func TestMeasure_ATestThatAlwaysFailsKillsNothing(t *testing.T) {
	var r recorder
	mutants.Measure(&r, washer(), mutants.Paths[struct{}](fsmtest.Paths{"wrong": fsmtest.From("wash").To("idle")}))
	assert.Contains(t, r.errors, "the expected paths fail with no mutation")
	assert.Empty(t, r.log)
}
