// Fsmdump prints nodefsm's state machines as diagrams, as a reference or as JSON.
package main

//go:generate go test -run TestDocs -update

import (
	"context"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
)

func main() { os.Exit(run(context.Background(), os.Args[1:], os.Stdout, os.Stderr)) }

// run returns the exit status.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	cmd := newCommand()
	cmd.SetContext(ctx)
	cmd.SetOut(stdout)
	cmd.SetErr(stderr)
	cmd.SetArgs(withTwoDashes(cmd, args))
	return cmdline.Run(cmd)
}

// withTwoDashes lets a flag have one dash, as those of Go's own tools do.
func withTwoDashes(cmd *cobra.Command, args []string) []string {
	cmd.InitDefaultHelpFlag()
	cmd.InitDefaultVersionFlag()
	args = append([]string{}, args...) // cobra takes nil for the process's own
	for i, arg := range args {
		if name, _, _ := strings.Cut(arg, "="); strings.HasPrefix(name, "-") && cmd.Flags().Lookup(name[1:]) != nil {
			args[i] = "-" + arg
		}
	}
	return args
}

func newCommand() *cobra.Command {
	var r request
	cmd := &cobra.Command{
		Use: "fsmdump", Version: cmdline.Version(), Args: cobra.NoArgs,
		Long: `Print nodefsm's state machines. A flag may have one dash or two.
"fsmdump completion --help" tells how to have the shell complete them.`,
		Example: `  fsmdump                                          the lifecycle, as Mermaid
  fsmdump -overview -format svg > lifecycle.svg    its main parts, as a picture
  fsmdump -state single-to-cluster -format dot     one part, with its ways in and out
  fsmdump -machine service -format markdown        a reference
  fsmdump -maintenance maintenance.yaml            a profile of nodemaint
  fsmdump -format html -journal /persist/nodefsm/journal.jsonl > node.html
                                                   the path that a node took`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			r.notes = cmd.ErrOrStderr()
			text, err := r.render(cmd.Context())
			if err == nil {
				_, err = io.WriteString(cmd.OutOrStdout(), text)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&r.machine, "machine", "", "the machine's `NAME`: lifecycle, service, cloud or linux\n(default lifecycle; for markdown and json, every machine)")
	flags.StringVar((*string)(&r.format), "format", string(mermaid), "the `FORMAT`: mermaid, dot, svg, html, markdown or json\nsvg and html need Graphviz")
	flags.StringVar((*string)(&r.state), "state", "", "show only this `PARENT` state")
	flags.BoolVar(&r.overview, "overview", false, "fold each parent state of a diagram into one box")
	flags.StringVar(&r.journal, "journal", "", "highlight in a diagram the path that a runner's journal `FILE` records")
	flags.StringVar(&r.maintenance, "maintenance", "", "show the profiles in nodemaint's config `FILE`; -machine then names one")
	for flag, words := range completions() {
		_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
	}
	return cmd
}

func completions() map[string][]string {
	words := map[string][]string{"format": {"mermaid", "dot", "svg", "html", "markdown", "json"}}
	for _, table := range machines() {
		words["machine"] = append(words["machine"], table.Name())
		for _, s := range table.States() {
			if !s.Leaf && !slices.Contains(words["state"], string(s.Name)) {
				words["state"] = append(words["state"], string(s.Name))
			}
		}
	}
	return words
}
