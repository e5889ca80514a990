package sim_test

import (
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/runner/sim"
)

func TestMain(m *testing.M) {
	if !underRace { // whose shadow memory multiplies the heap again
		debug.SetGCPercent(sim.GCPercent)
	}
	m.Run()
}

// simulator is shared, so that an origin is seldom prepared.
var simulator = sync.OnceValue(sim.New) //nolint:gochecknoglobals // a cache that changes no result

func scenario(t testing.TB, name string) sim.Scenario {
	t.Helper()
	all := slices.Concat(sim.Scenarios(), sim.RestScenarios(), sim.Histories())
	i := slices.IndexFunc(all, func(s sim.Scenario) bool { return s.Name == name })
	require.GreaterOrEqual(t, i, 0, name)
	return all[i]
}

// world returns a world whose timeline is shown if the test fails.
func world(t *testing.T, from sim.Origin) *sim.World {
	t.Helper()
	return shown(t, simulator().World(from))
}

func shown(t *testing.T, w *sim.World) *sim.World {
	timeline := new(strings.Builder)
	w.Timeline = timeline
	t.Cleanup(func() {
		if w.Close(); t.Failed() {
			t.Log("\n" + timeline.String())
		}
	})
	return w
}

func requireClean(t testing.TB, r sim.Report) {
	t.Helper()
	t.Logf("%s: %d side effects, %d runs", r.Name, r.Points, r.Runs)
	for _, f := range r.Failures[:min(3, len(r.Failures))] {
		t.Errorf("%s: %s\nreplay: %s", f.Invariant, f.Message, f.Replay)
	}
	require.Zero(t, r.Violations)
}

// sampledPoints is about how many side effects of a long scenario get a fault,
// without the soak tag.
const sampledPoints = 6

func TestSweep(t *testing.T) {
	for _, scenario := range sim.Scenarios() {
		t.Run(scenario.Name, func(t *testing.T) {
			how := sim.Effort{Stride: map[string]int{"reboot": 1, "first-boot": 5}[scenario.Name]}
			if how.Stride == 0 || underRace {
				how.Stride = 1 + simulator().Report(sim.Run{Scenario: scenario}).Points/sampledPoints
			}
			if underRace { // leaves out the faults in every state
				how.Only = func(sim.Point) bool { return true }
			}
			report := simulator().Sweep(scenario, how)
			requireClean(t, report)
			assert.Greater(t, report.Runs, report.Points/max(how.Stride, 1))
		})
	}
}

func TestHistories(t *testing.T) {
	requireClean(t, simulator().Explore(scenario(t, "history"), 1, 50))
	requireClean(t, simulator().Explore(scenario(t, "cluster-history"), 1, 10))
	requireClean(t, simulator().Explore(scenario(t, "upkeep-history-3"), 1, 5))
}

// Each of these seeds has led a member too far from another, by a race.
func TestHistories_MembersThatJoinOrRollBackDuringUpdatesStayWithinAMinorVersion(t *testing.T) {
	for _, seed := range []uint64{290, 451} {
		require.NoError(t, simulator().Play(sim.Run{Scenario: scenario(t, "cluster-history"), Seed: seed}).Err())
	}
}

func TestHistories_SameSeedGivesTheSameJournal(t *testing.T) {
	journals := func(seed uint64) (all []string) {
		w := simulator().Play(sim.Run{Scenario: scenario(t, "cluster-history"), Seed: seed})
		for _, n := range w.Nodes {
			all = append(all, n.Offline().Text(sim.StoreDir+"/journal.jsonl"))
		}
		return all
	}
	var previous []string
	for seed := range uint64(3) {
		first := journals(seed + 1)
		require.Contains(t, first[0], "running")
		require.Equal(t, first, journals(seed+1))
		require.NotEqual(t, previous, first)
		previous = first
	}
}

func TestParseFault(t *testing.T) {
	fault, err := sim.ParseFault("tear@12")
	require.NoError(t, err)
	assert.Equal(t, sim.Fault{Kind: sim.Tear, At: 12}, fault)
	assert.Equal(t, "tear@12", fault.String())
	for _, text := range []string{"", "cut", "cut@0", "cut@x", "melt@1"} {
		_, err := sim.ParseFault(text)
		assert.ErrorContains(t, err, "want KIND@N", text)
	}
}

// BenchmarkHistories plays one seeded history per iteration, on every processor. What the
// simulator keeps afterwards must not grow with their number.
func BenchmarkHistories(b *testing.B) {
	for _, history := range sim.Histories() {
		b.Run(history.Name, func(b *testing.B) {
			report := simulator().Explore(history, 1, b.N)
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "histories/s")
			var memory runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&memory)
			b.ReportMetric(float64(memory.HeapAlloc>>20), "MiB-kept")
			require.Zero(b, report.Violations)
		})
	}
}
