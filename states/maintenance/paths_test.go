package maintenance_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/fsm/fsmtest"
	. "github.com/nodefsm/nodefsm/states/maintenance" //nolint:revive // a path reads better with bare names
)

func TestPaths(t *testing.T) {
	table := kernelTable(t)
	assert.Empty(t, fsmtest.Follow(t, table, paths(table)), "rules that no path takes")
}

func kernelTable(t *testing.T) *fsm.Table {
	t.Helper()
	profile, err := Compile("kernel", kernel())
	require.NoError(t, err)
	return profile.Table()
}

// paths are those of the profile that kernel returns.
func paths(table *fsm.Table) fsmtest.Paths {
	facts := map[string]fsm.Fact{}
	for _, fact := range table.Facts() {
		facts[fact.Name] = fact
	}
	is := func(name string, values ...string) fsm.Cond { return fsm.Cond{Fact: facts[name], Allowed: values} }
	entered := func(state fsm.State) fsm.Cond { return is("entry-done", string(state)) }
	const outdated, itsTurn, mended, other = "outdated", "(outdated && (night || urgent))", "(!outdated && ready)", "other-profile"

	operational := fsmtest.From(Operational).When(entered(Operational))
	required := operational.When(is(outdated, "yes")).To(Required)
	waiting := required.When(entered(Required)).Stays()
	draining := waiting.When(is(itsTurn, "yes")).To(InMaintenance)
	return fsmtest.Paths{
		"a node that is not known to be outdated is left alone": operational.When(is(outdated, "no", "unknown")).Stays(),
		"an outdated node has its turn, and comes back":         draining.When(entered(InMaintenance)).Stays().When(is(mended, "yes")).To(Operational),
		"the need passes while it waits":                        waiting.When(is(other, "idle", "in-maintenance"), is(outdated, "no")).To(Operational),
		"it waits for another profile to finish":                waiting.When(is(other, "in-maintenance"), is(itsTurn, "yes")).Stays().When(is(other, "idle")).To(InMaintenance),
		"it does not skip a state's entry work":                 required.When(is(itsTurn, "yes")).Stays(),
		"it does not come back in mid-drain":                    draining.When(is(mended, "yes")).Stays(),
		"a check that cannot be evaluated moves nothing":        waiting.When(is(outdated, "unknown"), is(itsTurn, "unknown")).Stays(),
	}
}
