package mutants

import (
	"fmt"
	"strings"

	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/fsm/fsmtest"
)

// floor is the percentage that must be killed, of the mutants that Build accepts.
const floor = 95

// Test is a test of a machine, which kills a mutant by failing.
type Test[E any] struct {
	Name string
	Run  func(fsmtest.TB, Subject[E])
}

// Subject is the machine under test, built and as a declaration.
type Subject[E any] struct {
	*fsm.Machine[E]
	Declare func() *fsm.Builder[E]
}

// Paths is the test that follows expected paths.
func Paths[E any](paths ...fsmtest.Paths) Test[E] {
	return Test[E]{"the expected paths", func(t fsmtest.TB, s Subject[E]) { fsmtest.Follow(t, s, paths...) }}
}

// Invariants is a test that needs only the table.
func Invariants[E any](check func(fsmtest.TB, *fsm.Table)) Test[E] {
	return Test[E]{"the invariants of every case", func(t fsmtest.TB, s Subject[E]) { check(t, s.Table) }}
}

// Measure gives each mutant that Build accepts to the tests in turn, until one
// kills it. It logs the counts and the survivors, which it returns, and fails if too
// many survive. The tests must pass on the machine itself, or their kills would mean nothing.
func Measure[E any](t fsmtest.TB, m *fsm.Machine[E], tests ...Test[E]) (survivors []string) {
	t.Helper()
	unchanged := Mutant[E]{original: m, rule: -1}
	if i, failure := judge(Subject[E]{unchanged.Declare().MustBuild(), unchanged.Declare}, tests); i < len(tests) {
		t.Errorf("%s: %s fail with no mutation: %s", m.Name(), tests[i].Name, failure)
		return nil
	}

	all, built, killed := Of(m), 0, make([]int, len(tests))
	for _, mutant := range all {
		machine, err := mutant.Declare().Build()
		if err != nil {
			continue
		}
		built++
		if i, _ := judge(Subject[E]{machine, mutant.Declare}, tests); i < len(tests) {
			killed[i]++
		} else {
			survivors = append(survivors, mutant.String())
		}
	}

	var report strings.Builder
	fmt.Fprintf(&report, "%s: %d mutants of %d rules\n", m.Name(), len(all), len(m.Rules()))
	fmt.Fprintf(&report, "%5d refused by Build\n", len(all)-built)
	for i, test := range tests {
		fmt.Fprintf(&report, "%5d killed by %s\n", killed[i], test.Name)
	}
	fmt.Fprintf(&report, "%5d survive", len(survivors))
	for _, survivor := range survivors {
		fmt.Fprintf(&report, "\n      %s", survivor)
	}
	t.Logf("%s", &report)
	if dead := built - len(survivors); 100*dead < floor*built {
		t.Errorf("%s: the tests kill %d of the %d mutants that Build accepts, which is under %d%%", m.Name(), dead, built, floor)
	}
	return survivors
}

// judge returns the index of the first test that fails and a message of it, or len(tests).
func judge[E any](s Subject[E], tests []Test[E]) (int, string) {
	for i, test := range tests {
		var v verdict
		if test.Run(&v, s); v.failed {
			return i, v.message
		}
	}
	return len(tests), ""
}

// verdict implements [fsmtest.TB], and keeps the last failure.
type verdict struct {
	failed  bool
	message string
}

func (*verdict) Helper()             {}
func (*verdict) Logf(string, ...any) {}

func (v *verdict) Errorf(format string, args ...any) {
	v.failed, v.message = true, fmt.Sprintf(format, args...)
}
