//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve"
	"github.com/nodefsm/nodefsm/cmd/internal/cli"
	"github.com/nodefsm/nodefsm/runner/control"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/states/lifecycle"
	"github.com/nodefsm/nodefsm/states/service"
)

// stopLimit allows for k3s's grace after SIGTERM, and as long after SIGKILL.
const stopLimit = 40 * time.Second

func k3sVerbs() []string { return []string{"stop", "start", "status"} }

func k3sCommand(s site) *cobra.Command {
	return &cobra.Command{
		Use: "k3s {stop|start|status}", Short: "Keep an EVE node's k3s down, let it start, or see if it runs",
		Long: `Stop k3s and keep it down, let it start again at once, or see whether it runs.
Pods and containerd go on meanwhile. The output is that of EVE's k3s-control.

Linked as k3s-control, k3s-stop, k3s-start or k3s-status, noderunner is that command.`,
		Example: `  noderunner k3s stop
  noderunner k3s start && noderunner wait --for running`,
		ValidArgs: k3sVerbs(), Args: cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		RunE: func(cmd *cobra.Command, args []string) error { return s.k3s(cmd.Context(), cmd.OutOrStdout(), args[0]) },
	}
}

// k3sScript returns the command that stands in for EVE's script of this name, or
// nil. Like the script, it answers wrong usage with status 1.
func k3sScript(s site, program string) *cobra.Command {
	name := path.Base(program)
	verb, isK3s := strings.CutPrefix(name, "k3s-")
	if !isK3s || verb != "control" && !slices.Contains(k3sVerbs(), verb) {
		return nil
	}
	cmd := k3sCommand(s)
	cmd.Use, cmd.Args, cmd.Version = name, cobra.ArbitraryArgs, cli.Version()
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if verb == "control" && len(args) > 0 {
			verb = args[0]
		}
		if !slices.Contains(k3sVerbs(), verb) {
			fmt.Fprintf(cmd.OutOrStdout(), "Usage: %s {stop|start|status}\n", name)
			return cli.ExitError{Status: 1}
		}
		return s.k3s(cmd.Context(), cmd.OutOrStdout(), verb)
	}
	return cmd
}

func (s site) k3s(ctx context.Context, w io.Writer, verb string) error {
	host := s.host(eveProfile().system)
	if err := eve.Check(host.FS); err != nil {
		return err
	}
	support := node.SupportEVE(host, node.Options{})
	switch verb {
	case "stop":
		if err := s.stopK3s(ctx, host.Clock, support); err != nil {
			fmt.Fprintln(w, "Failed to stop k3s")
			return err
		}
		fmt.Fprintln(w, "k3s stopped")
	case "start":
		if err := support.ReleaseK3s(); err != nil {
			return err
		}
		fmt.Fprintln(w, "k3s start requested (monitor status with k3s-status)")
	default:
		process, flag := support.K3sStatus()
		state, held := "Stopped", "Absent"
		if process.PID != 0 {
			state = fmt.Sprintf("Running (PIDs: %d)", process.PID)
		}
		if flag != "" {
			held = "Present (" + flag + ")"
		}
		fmt.Fprintf(w, "Status: %s\nStop Flag: %s\n", state, held)
	}
	return nil
}

// stopK3s leaves the signals to the runner for as long as there is one.
func (s site) stopK3s(ctx context.Context, clock actions.Clock, support eve.Support) error {
	if err := support.HoldK3s(); err != nil {
		return err
	}
	for began := clock.Uptime(); ctx.Err() == nil; clock.Wait(ctx, waitEvery, nil) {
		status, err := s.ask(ctx, node.AskStatus)
		switch k3s := status.Services[string(lifecycle.K3s)]; {
		case errors.Is(err, control.ErrNotRunning):
			return support.StopK3s(ctx)
		case k3s.PID == 0 && (k3s.State == service.Held || k3s.State == service.Stopped):
			return nil
		case clock.Uptime()-began > stopLimit:
			return errors.Join(fmt.Errorf("the runner has not stopped k3s in %v", stopLimit), err)
		}
	}
	return context.Cause(ctx)
}
