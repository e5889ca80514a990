package main

import (
	"encoding/json"
	"fmt"
	"io"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
	"github.com/nodefsm/nodefsm/runner/sim"
)

// shownFailures is how many of a scenario's failures are printed as text.
const shownFailures = 5

type simulateFlags struct {
	seed                            uint64
	count, stride                   int
	faults, kinds                   []string
	sweep, damage, exhaustive, json bool

	nameWidth int // of the longest scenario's name
}

func simulateCommand() *cobra.Command {
	var flags simulateFlags
	var list strings.Builder
	scenarios := allScenarios()
	for _, s := range scenarios {
		flags.nameWidth = max(flags.nameWidth, len(s.Name))
	}
	for _, s := range scenarios {
		fmt.Fprintf(&list, "\n  %-*s %s", flags.nameWidth, s.Name, s.Doc)
	}
	cmd := &cobra.Command{
		Use:   "simulate [SCENARIO]",
		Short: "Play a scenario in the simulator, or sweep it with power cuts or damaged files",
		Long: "Run the real state machines on modelled disks, k3s and EVE, in virtual time. It needs no root.\n" +
			"With no scenario it plays first-boot; with --seed, history; with --sweep, all that are neither histories nor at rest;\n" +
			"with --damage, all but the histories and the cloud's.\n\nScenarios:" + list.String(),
		Example: `  nodelab simulate join
  nodelab simulate first-boot --sweep --json
  nodelab simulate rest --damage
  nodelab simulate --seed 7`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("seed") && flags.seed == 0 {
				return cmdline.UsageErrorf("seeds start at 1")
			}
			return flags.run(cmd.OutOrStdout(), args)
		},
	}
	cmd.Flags().Uint64Var(&flags.seed, "seed", 0, "add random cuts, crashes, outages, gaps in the inputs, full disks and clock jumps; in a sweep, pick the samples")
	cmd.Flags().IntVar(&flags.count, "count", 1, "play this many seeds, from --seed on, and report only violations")
	cmd.Flags().StringArrayVar(&flags.faults, "fault", nil, "replay one fault of a sweep, such as cut@120 or noise@1:/persist/nodefsm/state.json")
	cmd.Flags().BoolVar(&flags.sweep, "sweep", false, "cut the power after each side effect, fail each, and cut again during recovery")
	cmd.Flags().BoolVar(&flags.damage, "damage", false, "sweep with damage: empty, halve, garble, delete and make unreadable each stored file")
	cmd.Flags().BoolVar(&flags.exhaustive, "exhaustive", false, "in a sweep, try every kind of fault at every point")
	cmd.Flags().IntVar(&flags.stride, "stride", 1, "in a sweep, try only one in this many points")
	cmd.Flags().StringSliceVar(&flags.kinds, "only", nil, "in a sweep, try only these kinds of fault, such as gap,full")
	cmd.Flags().BoolVar(&flags.json, "json", false, "print the counts as JSON")
	cmd.MarkFlagsMutuallyExclusive("sweep", "damage", "fault", "count")
	return cmd
}

func allScenarios() []sim.Scenario {
	return slices.Concat(sim.Scenarios(), sim.RestScenarios(), sim.Histories())
}

func (f simulateFlags) scenarios(args []string) ([]sim.Scenario, error) {
	switch {
	case len(args) == 0 && f.sweep:
		return sim.Scenarios(), nil
	case len(args) == 0 && f.damage:
		return sim.DamageScenarios(), nil
	case len(args) == 0 && (f.seed != 0 || f.count > 1):
		return sim.Histories()[:1], nil
	case len(args) == 0:
		return sim.Scenarios()[:1], nil
	}
	var names []string
	for _, s := range allScenarios() {
		if s.Name == args[0] {
			return []sim.Scenario{s}, nil
		}
		names = append(names, s.Name)
	}
	return nil, cmdline.UsageErrorf("no scenario %q; there are %s", args[0], strings.Join(names, ", "))
}

func (f simulateFlags) run(out io.Writer, args []string) error {
	scenarios, err := f.scenarios(args)
	switch {
	case err != nil:
		return err
	case f.count < 1 || f.stride < 1:
		return cmdline.UsageErrorf("--count and --stride must be at least 1")
	case (f.exhaustive || f.stride > 1 || f.kinds != nil) && !f.sweep && !f.damage:
		return cmdline.UsageErrorf("--only, --exhaustive and --stride need --sweep or --damage")
	}
	debug.SetGCPercent(sim.GCPercent)
	simulator, total := sim.New(), sim.Report{Name: "all"}
	var reports []sim.Report
	for _, scenario := range scenarios {
		report, err := f.play(simulator, scenario, out)
		if err != nil {
			return err
		}
		reports = append(reports, report)
		total.Points, total.Runs, total.Violations = total.Points+report.Points, total.Runs+report.Runs, total.Violations+report.Violations
		total.Ready, total.Named = total.Ready+report.Ready, total.Named+report.Named
		if !f.json {
			f.print(out, report)
		}
	}
	if f.json {
		if err := json.NewEncoder(out).Encode(map[string]any{"scenarios": reports, "total": total}); err != nil {
			return err
		}
	} else if len(reports) > 1 {
		f.print(out, total)
	}
	switch {
	case total.Violations > 0:
		return fmt.Errorf("%d runs broke an invariant", total.Violations)
	case f.damage && len(args) == 0 && total.HealsTooFew():
		return fmt.Errorf("%d of %d runs did not heal, where under %g%% may", total.Named, total.Runs, 100*sim.NamedLimit)
	}
	return nil
}

func (f simulateFlags) play(simulator *sim.Simulator, scenario sim.Scenario, out io.Writer) (sim.Report, error) {
	switch {
	case f.sweep:
		return f.sweepWith(simulator.Sweep, sim.FaultKinds(), scenario)
	case f.damage:
		return f.sweepWith(simulator.SweepDamage, sim.DamageKinds(), scenario)
	case f.count > 1:
		return simulator.Explore(scenario, max(f.seed, 1), f.count), nil
	}
	run := sim.Run{Scenario: scenario, Seed: f.seed}
	for _, text := range f.faults {
		fault, err := sim.ParseFault(text)
		if err != nil {
			return sim.Report{}, cmdline.UsageErrorf("%w", err)
		}
		run.Faults = append(run.Faults, fault)
	}
	if !f.json {
		fmt.Fprintf(out, "%s\n\n min:sec\n", scenario.Doc)
		run.Timeline = out
		defer fmt.Fprintln(out)
	}
	return simulator.Report(run), nil
}

func (f simulateFlags) sweepWith(sweep func(sim.Scenario, sim.Effort) sim.Report, kinds []sim.FaultKind, scenario sim.Scenario) (sim.Report, error) {
	how := sim.Effort{Seed: f.seed, Exhaustive: f.exhaustive, Stride: f.stride}
	for _, kind := range f.kinds {
		if how.Kinds = append(how.Kinds, sim.FaultKind(kind)); !slices.Contains(kinds, sim.FaultKind(kind)) {
			return sim.Report{}, cmdline.UsageErrorf("no kind of fault %q; there are %v", kind, kinds)
		}
	}
	return sweep(scenario, how), nil
}

func (f simulateFlags) print(out io.Writer, r sim.Report) {
	if f.damage {
		fmt.Fprintf(out, "%-*s %5d files %6d runs %6d ready %4d named %4d violations\n", f.nameWidth, r.Name, r.Points, r.Runs, r.Ready, r.Named, r.Violations)
	} else {
		fmt.Fprintf(out, "%-*s %7d side effects %6d runs %4d violations\n", f.nameWidth, r.Name, r.Points, r.Runs, r.Violations)
	}
	for _, failure := range r.Failures[:min(len(r.Failures), shownFailures)] {
		fmt.Fprintf(out, "  %s: %s\n  replay: %s\n", failure.Invariant, strings.ReplaceAll(failure.Message, "\n", "\n  "), failure.Replay)
	}
	for _, run := range r.Unhealed[:min(len(r.Unhealed), shownFailures)] {
		fmt.Fprintf(out, "  named, not healed: %s\n", run.Replay)
	}
}
