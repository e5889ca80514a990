// Command nodelab runs noderunner where it can do no harm: in a lab of
// sandboxed nodes on real Kubernetes, or in a simulator.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
)

func main() {
	playLabPart()
	os.Exit(run(newRoot()))
}

func newRoot() *cobra.Command {
	root := group("nodelab", "Run EVE nodes on this machine")
	root.CompletionOptions.DisableDefaultCmd = true
	root.AddCommand(labCommands()...)
	return root
}

// group makes a command that does nothing without one of its subcommands.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short, Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return usageErrorf("a command is needed") },
	}
	cmd.AddCommand(commands...)
	return cmd
}

// exitError ends the program with a status of its own, silently if err is nil.
type exitError struct {
	status int
	err    error
}

func (e exitError) Error() string { return fmt.Sprint(e.err) }

const usageStatus = 2

// usageErrorf reports wrong usage that only a command's RunE can detect.
func usageErrorf(format string, args ...any) error {
	return exitError{usageStatus, fmt.Errorf(format, args...)}
}

// run executes root and returns the exit status: 2 for an error in flags or
// arguments, and 1 for one from the command itself.
func run(root *cobra.Command) int {
	exit := exitError{status: usageStatus}
	root.SilenceErrors, root.SilenceUsage = true, true
	root.PersistentPreRun = func(*cobra.Command, []string) { exit.status = 1 }
	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	if !errors.As(err, &exit) {
		exit.err = err
	}
	if exit.err != nil {
		root.PrintErrln("nodelab:", exit.err)
		if exit.status == usageStatus {
			root.PrintErr(cmd.UsageString())
		}
	}
	return exit.status
}
