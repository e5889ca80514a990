//go:build linux

package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/nodefsm/nodefsm/runner/control"
	"github.com/nodefsm/nodefsm/runner/node"
)

func retryCommand(s site) *cobra.Command {
	return &cobra.Command{
		Use: "retry", Short: "Try again now whatever has failed", Args: cobra.NoArgs,
		Long: `End the back-off of the state's action, of the services and of the chores, and
let a change that was rolled back be tried again.`,
		Example: "  noderunner retry && noderunner status --watch",
		RunE: func(cmd *cobra.Command, _ []string) error {
			status, err := s.ask(cmd.Context(), node.AskRetry)
			if err == nil {
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "Retrying, in %s.\n", status.State)
			}
			return err
		},
	}
}

func pauseCommand(s site) *cobra.Command {
	return &cobra.Command{
		Use: "pause", Short: "Hold the machine before its next state", Args: cobra.NoArgs,
		Long: `Hold the machine until "noderunner resume", also across reboots. An action under
way is finished. Services and chores go on, and a node that reboots still gets
as far as the state that it was in. It works with no runner running too.
On a cloud node it holds back only a changed kube-env.`,
		Example: "  noderunner pause",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return s.operate(cmd, node.AskPause, (*node.Offline).Pause, "Paused")
		},
	}
}

func resumeCommand(s site) *cobra.Command {
	return &cobra.Command{
		Use: "resume", Short: "Let a paused machine go on", Args: cobra.NoArgs,
		Example: "  noderunner resume && noderunner wait --for running",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return s.operate(cmd, node.AskResume, (*node.Offline).Resume, "Resumed")
		},
	}
}

// operate gives a command to the runner, or with none applies it to the store.
func (s site) operate(cmd *cobra.Command, c control.Command, offline func(*node.Offline) error, done string) error {
	status, err := s.ask(cmd.Context(), c)
	where := "in " + string(status.State)
	if errors.Is(err, control.ErrNotRunning) {
		var p profile
		if p, err = s.profile(); err == nil {
			where, err = "for the next runner: none is running now", offline(s.offline(p, node.Options{}))
		}
	}
	if err == nil {
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s, %s.\n", done, where)
	}
	return err
}
