package main

import (
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
)

// manager is what the chart of sapcc/maintenance-controller calls the program. The
// chart gives it flags, and no command.
const manager = "manager"

// managerFlags adds that controller's flags, except those that run shows as its own.
func managerFlags(flags *pflag.FlagSet, listen *string) {
	other := pflag.NewFlagSet(manager, pflag.ContinueOnError)
	other.StringVar(listen, "metrics-addr", *listen, "")
	for _, name := range []string{"enable-leader-election", "enable-esx-maintenance", "enable-kubernikus-maintenance", "zap-devel"} {
		other.Bool(name, false, "")
	}
	for _, name := range []string{"zap-encoder", "zap-log-level", "zap-stacktrace-level", "zap-time-encoding"} {
		other.String(name, "", "")
	}
	hide(other)
	flags.AddFlagSet(other)
}

func hide(flags *pflag.FlagSet) { flags.VisitAll(func(f *pflag.Flag) { f.Hidden = true }) }

func refuseOtherControllers(flags *pflag.FlagSet) error {
	for _, name := range []string{"ESX", "Kubernikus"} {
		flag := "enable-" + strings.ToLower(name) + "-maintenance"
		if on, _ := flags.GetBool(flag); on {
			return cmdline.UsageErrorf("--%s: nodemaint does not have the %s controller, which is specific to SAP's infrastructure", flag, name)
		}
	}
	return nil
}

func ignoredFlags(flags *pflag.FlagSet) (names []string) {
	flags.Visit(func(f *pflag.Flag) {
		if strings.HasPrefix(f.Name, "zap-") {
			names = append(names, f.Name)
		}
	})
	return names
}

// actAsManager makes the root command run the controller if it is given any flag,
// or is called by the manager's name.
func actAsManager(root *cobra.Command, program string) {
	r := newReplica(root)
	hide(root.Flags())
	root.RunE = func(cmd *cobra.Command, args []string) error {
		if cmd.Flags().NFlag() == 0 && program != manager {
			return cmdline.UsageErrorf("a command is needed")
		}
		return r.run(cmd, args)
	}
}

var singleDash = regexp.MustCompile(`^-[a-z][-a-z]+(=|$)`)

// withTwoDashes lets a long flag have one dash, as that controller does.
func withTwoDashes(args []string) []string {
	long := make([]string, len(args))
	for i, arg := range args {
		if long[i] = arg; singleDash.MatchString(arg) {
			long[i] = "-" + arg
		}
	}
	return long
}
