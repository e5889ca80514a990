//go:build linux

package main

import (
	"fmt"
	"io"
	"os"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/nodefsm/nodefsm/actions/system"
	"github.com/nodefsm/nodefsm/runner/node"
)

func planCommand() *cobra.Command {
	var root string
	var asJSON bool
	var chosen choice
	cmd := &cobra.Command{
		Use: "plan", Short: "Show what the runner would do, changing nothing", Args: cobra.NoArgs,
		Long: `Show the facts, the states that the node would pass if every action succeeded,
which of them destroy data, and any input that cannot be used. It runs no
program, and takes the cluster wish as settled and k3s as healthy.`,
		Example: `  noderunner plan
  noderunner plan --root ./copy-of-node --json`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			p, err := makePlan(root, chosen)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), p)
			}
			return printPlan(cmd.OutOrStdout(), p)
		},
	}
	cmd.Flags().StringVar(&root, "root", "", "plan for the copy of a node's files in this directory")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	chosen.addConfigFlag(cmd)
	return cmd
}

func makePlan(root string, chosen choice) (node.Plan, error) {
	host, plan := eveHost(), node.PlanEVE
	if root != "" {
		if _, err := os.ReadDir(root); err != nil {
			return node.Plan{}, err
		}
		host.FS, plan = system.NewFS(root), node.PlanEVECopy
	}
	_, cfg, err := chosen.load(host.FS)
	if err != nil {
		return node.Plan{}, err
	}
	return plan(host, cfg.Options())
}

func printPlan(out io.Writer, p node.Plan) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "State: %s\nFacts: %s\n", p.State, p.Facts)
	if p.WishWaitsFor != "" {
		fmt.Fprintf(w, "The cluster wish is unknown: waiting for %s\n", p.WishWaitsFor)
	}
	if len(p.Path) == 0 {
		fmt.Fprintln(w, "Nothing to do.")
	}
	for _, step := range p.Path {
		mark := ""
		if step.Destructive {
			mark = "DESTRUCTIVE"
		}
		fmt.Fprintf(w, "  %s\t%s\t%s\n", step.State, mark, step.Doc)
	}
	for _, problem := range p.Problems {
		fmt.Fprintf(w, "Problem: %s: %s\n", problem.Path, problem.Message)
	}
	return w.Flush()
}
