package sim

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
)

// Effort says how thoroughly a scenario is swept. The zero value cuts the power
// after each side effect, fails each, and brings about each of the other
// faults in every state. It also samples second cuts and crashes of the runner.
type Effort struct {
	// Seed picks the samples, and which of Cut, Empty and Tear each point gets.
	Seed uint64
	// Exhaustive gives each point all three, and a crash, and a second cut.
	Exhaustive bool
	// Stride, if above 1, tries only one in so many of the side effects, and of
	// the faults in states.
	Stride int
	// Only, if set, keeps the sweep to the side effects that it accepts.
	Only func(Point) bool
	// Kinds, if set, keeps the sweep to the runs that begin with such a fault.
	Kinds []FaultKind
	// Tamper is the worlds'.
	Tamper func(*Node, *Assembly)
}

// Report is what the runs of one scenario came to.
type Report struct {
	Name string `json:"name"`
	// Points counts side effects: of a sweep, those of its undisturbed run. Of a damage sweep, it counts files.
	Points     int       `json:"points"`
	Runs       int       `json:"runs"`
	Violations int       `json:"violations"`
	Failures   []Failure `json:"failures,omitempty"`
	// Ready counts the runs that end in nodes which work. Named counts those, listed in Unhealed,
	// that end in a node which names a damaged file and has destroyed nothing.
	Ready    int       `json:"ready"`
	Named    int       `json:"named"`
	Unhealed []Failure `json:"unhealed,omitempty"`
}

// Failure is a run that broke an invariant.
type Failure struct {
	Invariant string `json:"invariant"`
	Message   string `json:"message"`
	// Replay is the command that plays it again.
	Replay string `json:"replay"`
}

// One in this many points gets a second cut, and one a crash.
const sampled = 10

// recoveryPoints is how far into a recovery a second cut may come.
const recoveryPoints = 250

// Sweep plays a scenario once to count its side effects, then once for each fault.
func (s *Simulator) Sweep(scenario Scenario, how Effort) Report {
	plain := Run{Scenario: scenario, Tamper: how.Tamper}
	w := s.play(plain, injector{record: true})
	runs := []Run{plain}
	if w.Err() == nil {
		for _, faults := range how.plan(w) {
			if how.Kinds == nil || slices.Contains(how.Kinds, faults[0].Kind) {
				runs = append(runs, Run{Scenario: scenario, Tamper: how.Tamper, Faults: faults})
			}
		}
	}
	report := s.playAll(scenario, runs)
	report.Points = len(w.injector.points)
	return report
}

// plan lists the faults of each run, given the world of the undisturbed one.
func (how Effort) plan(w *World) (plan [][]Fault) {
	random, cuts := rand.New(rand.NewPCG(how.Seed, 1)), []FaultKind{Cut, Empty, Tear}
	stride := max(how.Stride, 1)
	turn := random.IntN(len(cuts) * stride)
	for i, point := range w.injector.points {
		// Every step of k3s is tried, and with every loss: there are few, and
		// each leaves different files unsynced.
		at, all := i+1, how.Exhaustive || !point.ByRunner && stride == 1
		if turn++; turn%stride != 0 || how.Only != nil && !how.Only(point) {
			continue
		}
		for j, kind := range cuts {
			if all || j == turn/stride%len(cuts) {
				plan = append(plan, []Fault{{Kind: kind, At: at}})
			}
		}
		if point.ByRunner {
			plan = append(plan, []Fault{{Kind: Fail, At: at}})
		}
		if how.Exhaustive || random.IntN(sampled) == 0 {
			plan = append(plan, []Fault{{Kind: Crash, At: at}})
		}
		if how.Exhaustive || random.IntN(sampled) == 0 {
			again := Fault{Kind: cuts[random.IntN(len(cuts))], At: at + 1 + random.IntN(recoveryPoints)}
			plan = append(plan, []Fault{{Kind: cuts[random.IntN(len(cuts))], At: at}, again})
		}
	}
	kinds := stateKinds(w)
	for state := range choose(how.Only == nil, w.injector.states, 0) {
		for _, kind := range kinds {
			if random.IntN(stride) == 0 {
				plan = append(plan, []Fault{{Kind: kind, At: state + 1}})
			}
		}
	}
	return plan
}

// stateKinds lists the faults in a state that can make a difference to a world.
func stateKinds(w *World) []FaultKind {
	return slices.DeleteFunc(FaultKinds(), func(kind FaultKind) bool {
		return !kind.byState() || kind == Withdraw && len(w.Controller.Clusters) == 0 ||
			kind == Alone && len(w.Nodes) == 1 || !slices.Contains(w.platform().faults, kind)
	})
}

// Explore plays a scenario with each of count seeds, from first on.
func (s *Simulator) Explore(scenario Scenario, first uint64, count int) Report {
	runs := make([]Run, count)
	for i := range runs {
		runs[i] = Run{Scenario: scenario, Seed: first + uint64(i)}
	}
	return s.playAll(scenario, runs)
}

// Report plays one run.
func (s *Simulator) Report(r Run) Report { return s.playAll(r.Scenario, []Run{r}) }

// playAll uses every processor, and reports in the order of the runs.
func (s *Simulator) playAll(scenario Scenario, runs []Run) Report {
	violations := make([]*Violation, len(runs))
	var next, points atomic.Int64
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(runs)); i = next.Add(1) - 1 {
				w := s.Play(runs[i])
				violations[i] = w.violation
				points.Add(int64(w.injector.effects))
			}
		})
	}
	workers.Wait()
	report := Report{Name: scenario.Name, Points: int(points.Load()), Runs: len(runs)}
	for i, v := range violations {
		switch {
		case v == nil:
			report.Ready++
		case v.Invariant == named:
			report.Unhealed = append(report.Unhealed, Failure{v.Invariant, v.Message, runs[i].Command()})
		default:
			report.Failures = append(report.Failures, Failure{v.Invariant, v.Message, runs[i].Command()})
		}
	}
	report.Violations, report.Named = len(report.Failures), len(report.Unhealed)
	return report
}
