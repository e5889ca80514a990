// Command nodelab runs noderunner where it can do no harm: in a lab of
// sandboxed nodes on real Kubernetes, or in a simulator.
package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
)

func main() {
	playLabPart()
	os.Exit(cmdline.Run(newRoot()))
}

func newRoot() *cobra.Command {
	root := group("nodelab", "Run EVE nodes on this machine")
	root.Version = cmdline.Version()
	root.Example = `  sudo nodelab up
  sudo nodelab exec node1 -- kubectl get nodes,pods -A
  sudo nodelab down`
	root.AddCommand(labCommands()...)
	root.AddCommand(simulateCommand())
	return root
}

// group makes a command that does nothing without one of its subcommands.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short, Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return cmdline.UsageErrorf("a command is needed") },
	}
	cmd.AddCommand(commands...)
	return cmd
}
