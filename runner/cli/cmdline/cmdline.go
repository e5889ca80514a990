// Package cmdline gives the commands one way to report errors, exit and tell their version.
package cmdline

import (
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/spf13/cobra"
)

const usageStatus = 2

// ExitError ends the program with a status of its own, silently if Err is nil.
type ExitError struct {
	Status int
	Err    error
}

func (e ExitError) Error() string { return fmt.Sprint(e.Err) }

// UsageErrorf reports wrong usage that only a command's RunE can detect.
func UsageErrorf(format string, args ...any) error {
	return ExitError{usageStatus, fmt.Errorf(format, args...)}
}

// Run executes root and returns the exit status: 2 for an error in flags or
// arguments, and 1 for one from the command itself.
func Run(root *cobra.Command) int {
	exit := ExitError{Status: usageStatus}
	root.SilenceErrors, root.SilenceUsage = true, true
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		if err == nil {
			exit.Status = 1
		}
		return err
	}
	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	if !errors.As(err, &exit) {
		exit.Err = err
	}
	if exit.Err != nil {
		root.PrintErrln(root.Name()+":", PlainLines(exit.Err.Error()))
		if exit.Status == usageStatus {
			root.PrintErr(cmd.UsageString())
		}
	}
	return exit.Status
}

// Version is the version of the module that the program was built from.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "unknown"
}
