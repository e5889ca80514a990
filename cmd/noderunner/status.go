//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodefsm/nodefsm/cmd/internal/cli"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/control"
	"github.com/nodefsm/nodefsm/runner/node"
)

func statusCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "status", Short: "Show the state, and what it waits for", Args: cobra.NoArgs,
		Example: "  noderunner status --json",
		RunE: func(cmd *cobra.Command, _ []string) error {
			status, err := control.Call[node.Status](cmd.Context(), socket, askStatus)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), status)
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), headline(status))
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func headline(s node.Status) string {
	switch {
	case s.WaitingFor != "":
		return fmt.Sprintf("%s: waiting for %s", s.State, s.WaitingFor)
	case s.LastError != "":
		return fmt.Sprintf("%s: %s", s.State, s.LastError)
	}
	return string(s.State)
}

func waitCommand() *cobra.Command {
	var target string
	var timeout time.Duration
	cmd := &cobra.Command{
		Use: "wait --for STATE", Short: "Wait until the node is in a state", Args: cobra.NoArgs,
		Example: "  noderunner wait --for running --timeout 10m",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if target == "" {
				return cli.UsageErrorf("--for is needed")
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), cmp.Or(timeout, 1<<62))
			defer cancel()
			var shown string
			for tick := time.Tick(100 * time.Millisecond); ; {
				status, err := control.Call[node.Status](ctx, socket, askStatus)
				if line := headline(status); err == nil && line != shown {
					shown = line
					fmt.Fprintln(cmd.OutOrStdout(), line)
				}
				if err == nil && status.Ready && slices.Contains(append(status.In, status.State), fsm.State(target)) {
					return nil
				}
				select {
				case <-tick:
				case <-ctx.Done():
					return fmt.Errorf("not in %s (%s): %w", target, cmp.Or(shown, control.ErrNotRunning.Error()), ctx.Err())
				}
			}
		},
	}
	cmd.Flags().StringVar(&target, "for", "", "the state, or a parent of it")
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "give up after this long (default: never)")
	return cmd
}
