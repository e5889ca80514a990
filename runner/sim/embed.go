package sim

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/runner/runnertest"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

// Option adapts what [Sweep] and [Play] do. A [Check], a [Daemon], a [Command], [Files] and an [Effort] are each one.
type Option interface{ apply(*trial) }

// Check says what is wrong with a node once a run has settled, or returns nil.
// It can look at the node's files, at [Node.Report], and through [Node.Serves] at its API.
type Check func(*Node) error

// Daemon is the absolute path of a program that the nodes' image is to have. Once
// started, it runs until it is stopped, and does nothing.
type Daemon string

// Command is the absolute path of a program that the nodes' image is to have. It does
// nothing, and succeeds after a moment.
type Command string

// Files are texts, by their paths, that each node is given just before the profile first
// runs on it. Only those on a disk, such as /persist on EVE, outlast a reboot.
type Files map[string]string

type trial struct {
	checks   []Check
	programs []program
	files    []Files
	effort   Effort
}

type program struct {
	path string
	run  func(*machine.Process)
}

func (c Check) apply(t *trial)  { t.checks = append(t.checks, c) }
func (f Files) apply(t *trial)  { t.files = append(t.files, f) }
func (e Effort) apply(t *trial) { t.effort = e }

func (d Daemon) apply(t *trial) {
	t.programs = append(t.programs, program{string(d), func(*machine.Process) {}})
}

func (c Command) apply(t *trial) {
	t.programs = append(t.programs, program{string(c), func(p *machine.Process) { p.After(time.Second, func() { p.Exit(nil) }) }})
}

// Sweep plays one of the [Scenarios] with a profile that is made from a stock
// one, once undisturbed and then once for each fault. The test fails if a run
// breaks an invariant, or a check still finds fault half an hour after it has settled.
//
// Nodes that are installed when the scenario begins were installed by the stock profile.
func Sweep(t runnertest.TB, scenario string, profile node.AnyProfile, options ...Option) {
	t.Helper()
	attempt(t, scenario, profile, options, func(s *Simulator, scenario Scenario, how Effort) Report { return s.Sweep(scenario, how) })
}

// SweepDamage is [Sweep] with damage to the nodes' files in place of cuts, as by
// [Simulator.SweepDamage]. The scenario may also be one of the [RestScenarios]. The test
// fails too if the share of runs that do not heal reaches [NamedLimit].
func SweepDamage(t runnertest.TB, scenario string, profile node.AnyProfile, options ...Option) {
	t.Helper()
	attempt(t, scenario, profile, options, func(s *Simulator, scenario Scenario, how Effort) Report {
		report := s.SweepDamage(scenario, how)
		if report.HealsTooFew() {
			first := report.Unhealed[0]
			t.Errorf("%d of %d runs do not heal, such as %q: %s", report.Named, report.Runs, strings.TrimPrefix(first.Replay, replayCommand), first.Message)
		}
		return report
	})
}

// Play is [Sweep] with only the undisturbed run.
func Play(t runnertest.TB, scenario string, profile node.AnyProfile, options ...Option) {
	t.Helper()
	attempt(t, scenario, profile, options, func(s *Simulator, scenario Scenario, how Effort) Report {
		return s.Report(Run{Scenario: scenario, Tamper: how.Tamper})
	})
}

func attempt(t runnertest.TB, name string, profile node.AnyProfile, options []Option, run func(*Simulator, Scenario, Effort) Report) {
	t.Helper()
	scenarios := slices.Concat(Scenarios(), RestScenarios())
	i := slices.IndexFunc(scenarios, func(s Scenario) bool { return s.Name == name })
	if i < 0 {
		t.Errorf(`there is no scenario %q; "nodelab simulate" lists them`, name)
		return
	}
	var tr trial
	for _, option := range options {
		option.apply(&tr)
	}
	scenario, kind, tamper := scenarios[i], profile.Kind(), tr.effort.Tamper
	scenario.Checks = slices.Concat(scenario.Checks, tr.checks)
	tr.effort.Tamper = func(n *Node, a *Assembly) {
		a.Profile = kind
		for _, p := range tr.programs {
			n.Site.Programs[p.path] = p.run
			machine.Must(n.Write(p.path, machine.Executable(p.path, ""), 0o755))
		}
		if !n.furnished {
			n.furnish(tr.files)
		}
		if tamper != nil {
			tamper(n, a)
		}
	}
	report := run(New(), scenario, tr.effort)
	t.Logf("%s: %d points, %d runs, %d failed, %d ready", name, report.Points, report.Runs, report.Violations, report.Ready)
	for _, f := range report.Failures[:min(3, len(report.Failures))] {
		t.Errorf("%s: %s\n\tin the run %q", f.Invariant, f.Message, strings.TrimPrefix(f.Replay, replayCommand))
	}
}

func (n *Node) furnish(sets []Files) {
	n.furnished = true
	for _, set := range sets {
		for _, name := range slices.Sorted(maps.Keys(set)) {
			machine.Must(files.Write(n.Files, name, []byte(set[name]), 0o644))
		}
	}
}

// Runs reports whether a node has a process of the daemon.
func (n *Node) Runs(d Daemon) bool { return len(n.Processes(string(d))) > 0 }

// Serves reports whether the API of an EVE node has an object.
func (n *Node) Serves(ref actions.Ref) bool {
	api, err := n.world.Fleet.API(n.Machine)
	return err == nil && api.Get(ref) != nil
}

const checkPatience = 30 * time.Minute

// check lets a scenario's checks have their say, and gives chores time to satisfy them.
func (w *World) check(checks []Check) {
	var blamed *Node
	flaw := func() error {
		for _, blamed = range w.Nodes {
			for _, check := range checks {
				if blamed.runner == nil {
					break
				} else if err := check(blamed); err != nil {
					return err
				}
			}
		}
		return nil
	}
	for end := w.Site.Elapsed() + checkPatience; w.violation == nil; w.Pass(checkPatience / 60) {
		if err := flaw(); err == nil {
			return
		} else if w.Site.Elapsed() >= end {
			blamed.violate("check", "fails a check: %v%s", err, w.describe())
		}
	}
}

// SweepBare is [runnertest.Sweep] for a profile of any kind. Its node runs on a
// blank disk, with no more of a world around it than the scenario gives it.
func SweepBare(t runnertest.TB, profile node.AnyProfile, s runnertest.Scenario) {
	t.Helper()
	kind := profile.Kind()
	table, err := kind.Table()
	if err != nil {
		t.Errorf("%v", err)
		return
	}
	runnertest.SweepSubject(t, runnertest.Subject{
		Machine: table,
		Start: func(ctx context.Context, host actions.Host, observer func(runner.Entry)) (func() runner.Status, error) {
			n, err := kind.New(host, node.Options{Observer: observer})
			if err != nil {
				return nil, err
			}
			host.Clock.Go(func() { n.Run(ctx) })
			return func() runner.Status { return n.Status().Status }, nil
		},
	}, s)
}
