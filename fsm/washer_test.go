package fsm_test

import (
	"testing"

	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/fsm/fsmtest"
)

// These are the tests that docs/fsm.md shows.

func TestWasher_NeverFillsWithItsDoorOpen(t *testing.T) {
	for _, c := range fsmtest.Exhaust(t, washer().MustBuild()) {
		if c.To == "fill" && c.Facts["door"] != "shut" {
			t.Errorf("floods the kitchen: %v", c)
		}
	}
}

func TestWasher_TakesThePathsThatItShould(t *testing.T) {
	filling := fsmtest.From("idle").When(fsm.Is(Shut), Loaded.Yes()).To("fill")
	untaken := fsmtest.Follow(t, washer().MustBuild(), fsmtest.Paths{
		"the laundry waits to be taken out": filling.To("wash", "finished").Stays().When(Loaded.No()).To("idle"),
		"an open door ends the cycle":       filling.When(fsm.Is(Open)).To("idle"),
		"a dry tap ends it too":             filling.Fails().To("finished"),
		"an empty drum is not washed":       fsmtest.From("idle").When(fsm.Is(Shut), Loaded.No()).Stays(),
	})
	if len(untaken) > 0 {
		t.Errorf("no path takes %v", untaken)
	}
}
