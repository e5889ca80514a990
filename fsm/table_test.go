package fsm_test

import (
	"context"
	"errors"
	"math"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/fsm"
)

func TestSpec_InheritsFromAncestors(t *testing.T) {
	m := washer()
	m.State("powered").Doc("Draw power.").Needs("mains").Wants("lamp").Deadline(time.Hour).Retry(time.Second, time.Minute).Resumable()
	m.State("cycle").In("powered").Needs("pump").Destructive()
	m.State("wash").Stops("pump").Deadline(time.Minute).Breakpoint("wash")

	spec, ok := m.MustBuild().Spec("wash")
	require.True(t, ok)
	assert.Equal(t, fsm.Spec{
		Name: "wash", In: []fsm.State{"cycle", "powered"}, Leaf: true, Doc: "Turn the drum.", Action: "Wash", Breakpoint: "wash",
		Needs:    []fsm.Need{{Service: "pump", Demand: fsm.Stopped}, {Service: "mains", Demand: fsm.Needed}, {Service: "lamp", Demand: fsm.Wanted}},
		Deadline: time.Minute, Retry: fsm.Backoff{First: time.Second, Max: time.Minute},
		Destructive: true, Resumable: true,
	}, spec)
}

func TestBuild_IsUnmovedByLaterDeclarations(t *testing.T) {
	m := washer()
	machine := m.MustBuild()
	m.Redirect("wash", "idle")
	m.State("wash").Doc("Other.")
	assert.Equal(t, washer().MustBuild().Rules(), machine.Rules())
	assert.Equal(t, washer().MustBuild().States(), machine.States())
}

func TestChores(t *testing.T) {
	m, clogged := washer(), errors.New("clogged")
	m.Chore("filter", func(*Washer, context.Context) error { return clogged }).
		Doc("Keep the filter clean.").If(fsm.Flag("dirty").Yes()).Every(time.Hour).Files("/lint").Deadline(time.Minute)
	machine := m.MustBuild()

	require.Len(t, machine.Chores(), 1)
	chore := machine.Chores()[0]
	assert.Equal(t, fsm.ChoreSpec{
		Name: "filter", Doc: "Keep the filter clean.", Action: chore.Action, If: fsm.Guard{fsm.Flag("dirty").Yes()},
		Every: time.Hour, Files: []string{"/lint"}, Deadline: time.Minute,
	}, chore)
	assert.Equal(t, clogged, machine.ChoreAction("filter")(nil, t.Context()))
	assert.Nil(t, machine.ChoreAction("other"))
	assert.Equal(t, []fsm.Fact{Open.Fact(), Loaded.Yes().Fact, chore.If[0].Fact}, machine.Facts())
}

func TestBackoff(t *testing.T) {
	b := fsm.Backoff{First: 5 * time.Second, Max: 30 * time.Second}
	for failures, seconds := range map[int]time.Duration{0: 0, 1: 5, 2: 10, 3: 20, 4: 30, math.MaxInt: 30} {
		assert.Equal(t, seconds*time.Second, b.Delay(failures))
	}
	assert.Equal(t, time.Duration(math.MaxInt64), fsm.Backoff{First: time.Second, Max: math.MaxInt64}.Delay(100))
}

func TestFire(t *testing.T) {
	machine := washer().MustBuild()
	open := fsm.Facts{"door": "open", "loaded": "yes"}

	step, err := machine.Fire(fsm.Position{State: "wash"}, fsm.Changed, open)
	require.NoError(t, err)
	assert.Equal(t, fsm.Step{From: "wash", On: fsm.Changed, To: "idle", Because: fsm.Facts{"door": "open"}}, step)

	_, err = machine.Fire(fsm.Position{State: "idle"}, fsm.Changed, open)
	require.ErrorIs(t, err, fsm.ErrNoRule)
	_, err = machine.Fire(fsm.Position{State: "wash"}, fsm.Changed, nil)
	require.ErrorIs(t, err, fsm.ErrNoRule, "an unobserved fact satisfies nothing")

	for _, state := range []fsm.State{"cycle", "rinse", ""} {
		_, err = machine.Fire(fsm.Position{State: state}, fsm.Changed, open)
		require.ErrorContains(t, err, "is not a state that the machine can be in")
	}
}

func TestFire_ToTheCurrentState(t *testing.T) {
	m := washer()
	m.State("cycle").Deadline(time.Hour).
		On(fsm.Timeout).To("fill").
		On(fsm.Changed).If(fsm.Is(Shut), Loaded.No()).To("fill")
	machine, at := m.MustBuild(), fsm.Position{State: "fill"}

	step, err := machine.Fire(at, fsm.Timeout, nil)
	require.NoError(t, err)
	assert.Equal(t, at.State, step.To)
	_, err = machine.Fire(at, fsm.Changed, fsm.Facts{"door": "shut", "loaded": "no"})
	assert.ErrorIs(t, err, fsm.ErrNoRule)
}

func TestFire_ToTheStoredState(t *testing.T) {
	m := washer()
	m.State("cycle").Resumable()
	detour(m).On(fsm.Changed).If(fsm.Is(Shut)).To(fsm.Stored)
	machine, shut := m.MustBuild(), fsm.Facts{"door": "shut"}

	step, err := machine.Fire(fsm.Position{State: "x", Stored: "wash"}, fsm.Changed, shut)
	require.NoError(t, err)
	assert.EqualValues(t, "wash", step.To)
	for _, stored := range []fsm.State{"idle", "cycle", "rinse", ""} {
		_, err = machine.Fire(fsm.Position{State: "x", Stored: stored}, fsm.Changed, shut)
		require.ErrorContains(t, err, "is not resumable")
	}
}

func TestFire_Concurrently(t *testing.T) {
	machine := washer().MustBuild()
	var callers sync.WaitGroup
	for from, to := range map[fsm.State]fsm.State{"fill": "wash", "wash": "finished"} {
		callers.Go(func() {
			for range 2000 {
				step, err := machine.Fire(fsm.Position{State: from}, fsm.Done, nil)
				assert.NoError(t, err)
				assert.Equal(t, to, step.To)
			}
		})
	}
	callers.Wait()
}

func TestExplain(t *testing.T) {
	machine := washer().MustBuild()
	assert.Equal(t, []fsm.Exit{
		{On: fsm.Changed, To: "idle", HeldBy: []fsm.Unmet{{Fact: "door", Is: "shut", Allowed: []string{"open"}}}},
		{On: fsm.Failed, To: "finished"},
		{On: fsm.Done, To: "wash"},
	}, machine.Explain("fill", fsm.Facts{"door": "shut"}))
	assert.Empty(t, machine.Explain("rinse", nil))
	assert.Equal(t, "door is unobserved, not open or shut", fsm.Guard{fsm.Is(Open, Shut)}.Unmet(nil)[0].String())
}

func BenchmarkFire(b *testing.B) {
	machine, facts := washer().MustBuild(), fsm.Facts{"door": "open"}
	for b.Loop() {
		if _, err := machine.Fire(fsm.Position{State: "wash"}, fsm.Changed, facts); err != nil {
			b.Fatal(err)
		}
	}
}
