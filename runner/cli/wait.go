//go:build linux

package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
	"github.com/nodefsm/nodefsm/runner/cli/report"
	"github.com/nodefsm/nodefsm/runner/node"
)

const waitEvery = 100 * time.Millisecond

func waitCommand(s site) *cobra.Command {
	var target string
	var timeout time.Duration
	cmd := &cobra.Command{
		Use: "wait --for STATE", Short: "Wait until the node reaches a state", Args: cobra.NoArgs,
		Long: `Wait until the node is in a state or has passed through it, showing progress.
For "running", the node must be ready too: its daemons, API, Node and add-ons
must work. The runner need not be up yet, and may restart meanwhile.`,
		Example: `  noderunner wait --for running --timeout 10m
  noderunner wait --for single-to-cluster`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case !slices.Contains(s.stateNames(), target):
				return cmdline.UsageErrorf("there is no state %q; the shell completes those that there are", target)
			case timeout < 0:
				return cmdline.UsageErrorf("--timeout %v is negative", timeout)
			}
			return s.wait(cmd.Context(), cmd.OutOrStdout(), fsm.State(target), timeout)
		},
	}
	cmd.Flags().StringVar(&target, "for", "", "the `state`, or a parent of it")
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "give up after this long (default: never)")
	_ = cmd.MarkFlagRequired("for")
	_ = cmd.RegisterFlagCompletionFunc("for", func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		return s.stateNames(), cobra.ShellCompDirectiveNoFileComp
	})
	return cmd
}

func (s site) stateNames() (names []string) {
	for _, p := range s.profiles {
		for _, spec := range p.machine().States() {
			names = append(names, string(spec.Name))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (s site) wait(ctx context.Context, progress io.Writer, target fsm.State, timeout time.Duration) error {
	clock := s.clock()
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = actions.WithTimeout(ctx, clock, timeout)
		defer cancel()
	}
	tails := map[string]*journalTail{}
	for _, p := range s.profiles {
		tails[p.machine().Name()] = follow(s.journal(p), p.machine())
	}
	shown := "no answer from the runner"
	for ; ctx.Err() == nil; clock.Wait(ctx, waitEvery, nil) {
		status, err := s.ask(ctx, node.AskStatus)
		line := "waiting for the runner to answer"
		switch t := tails[status.Machine]; {
		case errors.Is(err, fs.ErrPermission):
			return err
		case ctx.Err() != nil:
			continue
		case err != nil:
		case t != nil && !t.has(target):
			return cmdline.UsageErrorf("this node's %s machine has no state %q", status.Machine, target)
		default:
			line = strings.Join(append([]string{report.Headline(status)}, unready(status)...), "\n  ")
		}
		if line != shown {
			shown = line
			fmt.Fprintln(progress, line)
		}
		if status.State == target && (status.Ready || target != node.Running) || slices.Contains(status.In, target) {
			return nil
		}
		for _, t := range tails {
			if target != node.Running && t.left(target) { // that is left also with k3s down
				fmt.Fprintf(progress, "%s has been passed\n", target)
				return nil
			}
		}
	}
	if timeout > 0 {
		return fmt.Errorf("not in %s after %v; last seen: %s", target, timeout, shown)
	}
	return context.Cause(ctx)
}

// unready says why a running node is not ready.
func unready(s node.Status) (lines []string) {
	for _, sentence := range s.Degraded {
		if s.State == node.Running && !s.Ready {
			lines = append(lines, cmdline.Plain(sentence))
		}
	}
	return lines
}

// journalTail reads what is added to a journal. That shows the states which came and
// went between two looks, or just before the runner ended.
type journalTail struct {
	journal *runner.Journal
	machine *fsm.Table
	size    int64
	last    runner.Entry
}

func follow(journal *runner.Journal, machine *fsm.Table) *journalTail {
	t := &journalTail{journal: journal, machine: machine}
	t.news()
	return t
}

func (t *journalTail) has(state fsm.State) bool {
	_, known := t.machine.Spec(state)
	return known
}

func (t *journalTail) left(state fsm.State) bool {
	return slices.ContainsFunc(t.news(), func(e runner.Entry) bool {
		from, _ := t.machine.Spec(e.From)
		return e.Machine == t.machine.Name() && from.Is(state)
	})
}

func (t *journalTail) news() []runner.Entry {
	info, err := t.journal.FS.Stat(path.Join(t.journal.Dir, runner.JournalFile))
	if err != nil || info.Size() == t.size {
		return nil
	}
	entries, _ := t.journal.Read() // if that fails, the status is all there is to go by
	if len(entries) == 0 {
		return nil
	}
	news := entries
	for i, e := range entries {
		if e.Time.Equal(t.last.Time) && e.Machine == t.last.Machine && e.From == t.last.From && e.Note == t.last.Note {
			news = entries[i+1:]
		}
	}
	t.size, t.last = info.Size(), entries[len(entries)-1]
	return news
}
