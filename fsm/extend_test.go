package fsm_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/fsm/fsmtest"
)

const dirty, dry, empty fsm.Flag = "dirty", "dry", "empty"

type kitchen struct{ did string }

func (k *kitchen) scrub(context.Context) error { k.did = "scrub"; return nil }
func (k *kitchen) wipe(context.Context) error  { k.did = "wipe"; return nil }

func kitchenWork() *fsm.Builder[*kitchen] {
	b := fsm.New[*kitchen]("kitchen", "rest")
	b.State("rest").Doc("Rest.").Resting().On(fsm.Changed).If(dirty.Yes(), dry.No()).To("clean")
	b.State("clean").Doc("Clean.").Do((*kitchen).scrub).Expects(dirty.No()).Retry(1, 1).On(fsm.Done).To("rest")
	return b
}

func TestBuild_AStateThatIsDeclaredTwiceIsRefused(t *testing.T) {
	for name, again := range map[string]func(*fsm.StateBuilder[*kitchen]){
		"action":      func(s *fsm.StateBuilder[*kitchen]) { s.Do((*kitchen).wipe) },
		"description": func(s *fsm.StateBuilder[*kitchen]) { s.Doc("Mine.") },
	} {
		b := kitchenWork()
		again(b.State("clean"))
		_, err := b.Build()
		assert.ErrorContains(t, err, "at clean: it is declared twice", name)
	}

	b, k := kitchenWork(), new(kitchen)
	b.State("clean").Instead((*kitchen).wipe)
	require.NoError(t, b.MustBuild().Action("clean")(k, t.Context()))
	assert.Equal(t, "wipe", k.did)
}

func TestOtherwise_GivesWayToEarlierRulesAndOverlapsWithNone(t *testing.T) {
	b := kitchenWork()
	b.State("shop").Doc("Shop.").Resting()
	b.State("rest").On(fsm.Changed).If(empty.Yes()).Otherwise().To("shop")
	for _, c := range fsmtest.Exhaust(t, b.MustBuild()) {
		if c.At.State != "rest" || c.On != fsm.Changed {
			continue
		}
		var want fsm.State
		if c.Facts["dirty"] == "yes" && c.Facts["dry"] == "no" {
			want = "clean"
		} else if c.Facts["empty"] == "yes" {
			want = "shop"
		}
		assert.Equal(t, want, c.To, "%v", c)
	}

	b.State("rest").On(fsm.Changed).If(empty.Yes(), dry.Yes()).Otherwise().To("clean")
	_, err := b.Build()
	assert.ErrorContains(t, err, "overlap", "a rule that could never apply")
}

type room string

func (room) Trait() {}

func TestTraits_AreInherited(t *testing.T) {
	b := kitchenWork()
	b.State("work").Doc("Work.").With(room("house"))
	b.State("clean").In("work").With(room("kitchen"))
	m := b.MustBuild()
	clean, _ := m.Spec("clean")
	nearest, _ := fsm.Nearest[room](clean.Traits)
	assert.Equal(t, room("kitchen"), nearest)
	assert.Equal(t, []room{"house", "kitchen"}, fsm.All[room](clean.Traits))
	rest, _ := m.Spec("rest")
	_, found := fsm.Nearest[room](rest.Traits)
	assert.False(t, found)
}

func TestForecast_TakesWhatAStateExpectsToComeAbout(t *testing.T) {
	path, err := kitchenWork().MustBuild().Forecast(fsm.Position{State: "rest"}, fsm.Facts{"dirty": "yes", "dry": "no"})
	require.NoError(t, err)
	require.Len(t, path, 3)
	assert.Equal(t, fsm.State("clean"), path[1].Name)
	assert.True(t, path[1].Works)
	assert.Equal(t, "no", path[2].Facts["dirty"])
}

func TestCheckObserved_NamesEachFactThatIsMissingOrWrong(t *testing.T) {
	m := kitchenWork().MustBuild()
	assert.NoError(t, m.CheckObserved(fsm.Facts{"dirty": "no", "dry": "no"}))
	assert.EqualError(t, m.CheckObserved(fsm.Facts{"dry": "damp"}),
		"nothing observes the fact dirty\nthe fact dry is observed as \"damp\", which is none of [no yes]")
}
