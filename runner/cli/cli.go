//go:build linux

// Package cli makes a program of any [node.Profile]:
//
//	func main() { os.Exit(cli.Main(node.EVE().With(tunnel))) }
//
// It has every command of noderunner, with the watchdog, the configuration file,
// redacted logs, metrics and Events.
package cli

import (
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
	"github.com/nodefsm/nodefsm/runner/node"
)

// Main runs the command that the process's arguments name, and returns the exit
// status. The first profile is the default, and --profile picks one of the others.
func Main(first node.AnyProfile, others ...node.AnyProfile) int {
	s := thisMachine()
	for _, p := range append([]node.AnyProfile{first}, others...) {
		s.profiles = append(s.profiles, profile{p.Kind()})
	}
	return cmdline.Run(newProgram(s, os.Args))
}

// newProgram returns the command that goes by the program's name, given its arguments.
func newProgram(s site, argv []string) *cobra.Command {
	root := k3sScript(s, argv[0])
	if root == nil {
		root = newRoot(s)
	}
	root.PersistentPreRunE = func(*cobra.Command, []string) error { return s.checkProfiles() }
	root.SetArgs(argv[1:])
	return root
}

func newRoot(s site) *cobra.Command {
	root := &cobra.Command{
		Use: "noderunner", Short: "Run a Kubernetes node as a state machine", Version: cmdline.Version(), Args: cobra.NoArgs,
		Example: `  noderunner run
  noderunner status
  noderunner wait --for running --timeout 10m`,
		RunE: func(*cobra.Command, []string) error { return cmdline.UsageErrorf("a command is needed") },
	}
	add := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, cmd := range commands {
			cmd.GroupID, cmd.Version = title, root.Version
			root.AddCommand(cmd)
		}
	}
	add("Run a node:", slices.Concat([]*cobra.Command{runCommand(s), configCommand(s)}, s.serviceCommands(), s.fileCommands())...)
	add("See where it stands:", statusCommand(s), waitCommand(s), historyCommand(s), planCommand(s), doctorCommand(s), bundleCommand(s), diagramCommand(s))
	add("Step in:", retryCommand(s), pauseCommand(s), resumeCommand(s), k3sCommand(s), backupCommand(s), restoreCommand(s), recoverCommand(s))
	return root
}

func printJSON[T any](w io.Writer, value T) error { return cmdline.PrintJSON(w, value, "  ") }
