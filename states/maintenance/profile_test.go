package maintenance_test

import (
	"flag"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/fsm/fsmtest"
	"github.com/nodefsm/nodefsm/states/maintenance"
)

type transitions = map[fsm.State][]maintenance.Transition

func to(next fsm.State, condition string) maintenance.Transition {
	parsed, err := maintenance.ParseCondition(condition)
	if err != nil {
		panic(err)
	}
	return maintenance.Transition{If: parsed, Next: next}
}

func kernel() transitions {
	return transitions{
		maintenance.Operational:   {to(maintenance.Required, "outdated")},
		maintenance.Required:      {to(maintenance.InMaintenance, "outdated&&(night||urgent)"), to(maintenance.Operational, "!outdated")},
		maintenance.InMaintenance: {to(maintenance.Operational, "!outdated && ready")},
	}
}

func Example() {
	profile, _ := maintenance.Compile("kernel", kernel())
	seen := maintenance.Observation{
		State: maintenance.Required, Entered: true,
		Checks: map[string]bool{"outdated": true, "night": false, "urgent": false},
	}
	fmt.Printf("%q\n", profile.Obstacles(seen, 0))
	seen.Checks["night"] = true
	fmt.Println(profile.Decide(seen))
	// Output:
	// ["night is false" "urgent is false"]
	// 0 true
}

func TestTable(t *testing.T) {
	profile, err := maintenance.Compile("kernel", kernel())
	require.NoError(t, err)
	moves := map[fsm.State]int{}
	for _, c := range fsmtest.Exhaust(t, profile.Table()) {
		if c.To == "" {
			continue
		}
		moves[c.To]++
		assert.EqualValues(t, c.At.State, c.Facts["entry-done"], "leaves before its entry work is done: %v", c)
		if c.To == maintenance.InMaintenance {
			assert.Equal(t, "idle", c.Facts["other-profile"], "two profiles in maintenance: %v", c)
			assert.Equal(t, "yes", c.Facts["(outdated && (night || urgent))"], c)
		}
	}
	assert.Len(t, moves, 3)
}

func TestDecide_LeavesAStateThatNothingLeadsTo(t *testing.T) {
	paused := kernel()
	delete(paused, maintenance.Required)
	profile, err := maintenance.Compile("kernel", paused)
	require.NoError(t, err)
	assert.Len(t, profile.Table().States(), 2)
	_, moves := profile.Decide(maintenance.Observation{
		State: maintenance.InMaintenance, Entered: true, Checks: map[string]bool{"outdated": false, "ready": true},
	})
	assert.True(t, moves)
}

func TestCompile_RefusesWhatIsNoProfile(t *testing.T) {
	for _, bad := range []transitions{
		{"broken": {to(maintenance.Required, "a")}},
		{maintenance.Required: {to("broken", "a")}},
		{maintenance.Required: {{Next: maintenance.Operational}}},
	} {
		_, err := maintenance.Compile("p", bad)
		assert.ErrorContains(t, err, "needs a condition and two of the states")
	}
}

// firstToPass is the meaning of a profile, written without a table.
func firstToPass(list []maintenance.Transition, o maintenance.Observation) (int, bool) {
	for _, t := range list {
		for _, name := range t.If.Checks() {
			if _, ok := o.Checks[name]; !ok {
				return 0, false
			}
		}
	}
	for i, t := range list {
		occupied := o.Busy || o.State == maintenance.InMaintenance
		if o.Entered && t.If.Holds(o.Checks) && (t.Next != maintenance.InMaintenance || !occupied) {
			return i, t.Next != o.State
		}
	}
	return 0, false
}

func TestDecide_TakesTheFirstTransitionThatPasses(t *testing.T) {
	require.NoError(t, flag.Set("rapid.seed", "1"))
	require.NoError(t, flag.Set("rapid.nofailfile", "true"))
	state := rapid.SampledFrom(maintenance.States())
	condition := rapid.SampledFrom([]string{"a", "!a", "b", "a && b", "!(a && b)", "a || !c", "b && (a || c)", "a && !a"})
	transition := rapid.Custom(func(t *rapid.T) maintenance.Transition {
		return to(state.Draw(t, "next"), condition.Draw(t, "if"))
	})
	rapid.Check(t, func(t *rapid.T) {
		all := transitions{}
		for _, from := range maintenance.States() {
			all[from] = rapid.SliceOfN(transition, 0, 4).Draw(t, string(from))
		}
		profile, err := maintenance.Compile("random", all)
		require.NoError(t, err)
		fsmtest.Exhaust(t, profile.Table())

		for bits := range 3 << 6 {
			bit := func(n int) bool { return bits>>n&1 == 1 }
			o := maintenance.Observation{
				State: maintenance.States()[bits>>6], Entered: bit(0), Busy: bit(1),
				Checks: map[string]bool{"a": bit(2), "b": bit(3), "c": bit(4)},
			}
			if bit(5) {
				delete(o.Checks, "c")
			}
			want, wantMove := firstToPass(all[o.State], o)
			got, moves := profile.Decide(o)
			require.Equal(t, wantMove, moves, o)
			for i := range all[o.State] {
				require.Equal(t, wantMove && i == want, moves && i == got, o)
				require.Equal(t, wantMove && i == want, len(profile.Obstacles(o, i)) == 0, o)
			}
		}
	})
}

func TestCondition_Precedence(t *testing.T) {
	checks := map[string]bool{"yes": true, "default": true}
	for text, want := range map[string]bool{
		"yes || no && no": true, "(yes || no) && no": false, "!no&&yes": true, "!(yes\n|| no)": false, "default": true,
	} {
		assert.Equal(t, want, to("", text).If.Holds(checks), text)
	}
	for _, text := range []string{"", "a b", "a & b", "a &&", "(a", "has-hyphen", "a == b"} {
		_, err := maintenance.ParseCondition(text)
		assert.Error(t, err, text)
	}
}

func FuzzParseCondition(f *testing.F) {
	f.Add("a&&!(b || c)")
	f.Add("!(!a)")
	f.Fuzz(func(t *testing.T, text string) {
		condition, err := maintenance.ParseCondition(text)
		if err != nil {
			return
		}
		require.NotEmpty(t, condition.Checks())
		_, err = maintenance.Compile("p", transitions{maintenance.Operational: {{If: condition, Next: maintenance.Required}}})
		require.NoError(t, err)
	})
}
