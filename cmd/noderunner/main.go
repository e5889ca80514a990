//go:build linux

// Command noderunner brings a Kubernetes node up and keeps it so, and tells an
// operator where it stands.
package main

import (
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/nodefsm/nodefsm/cmd/internal/cli"
)

func main() { os.Exit(cli.Run(newProgram(thisMachine(), os.Args))) }

// newProgram returns the command that goes by the program's name, given its arguments.
func newProgram(s site, argv []string) *cobra.Command {
	root := k3sScript(s, argv[0])
	if root == nil {
		root = newRoot(s)
	}
	root.SetArgs(argv[1:])
	return root
}

func newRoot(s site) *cobra.Command {
	root := &cobra.Command{
		Use: "noderunner", Short: "Run a Kubernetes node as a state machine", Version: cli.Version(), Args: cobra.NoArgs,
		Example: `  noderunner run
  noderunner status
  noderunner wait --for running --timeout 10m`,
		RunE: func(*cobra.Command, []string) error { return cli.UsageErrorf("a command is needed") },
	}
	add := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, cmd := range commands {
			cmd.GroupID, cmd.Version = title, root.Version
			root.AddCommand(cmd)
		}
	}
	add("Run a node:", runCommand(s), configCommand(s), kubeEnvCommand())
	add("See where it stands:", statusCommand(s), waitCommand(s), historyCommand(s), planCommand(s), doctorCommand(s), bundleCommand(s))
	add("Step in:", retryCommand(s), pauseCommand(s), resumeCommand(s), k3sCommand(s), backupCommand(s), restoreCommand(s))
	return root
}

func printJSON[T any](w io.Writer, value T) error { return cli.PrintJSON(w, value, "  ") }
