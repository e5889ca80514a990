//go:build linux

package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
	"github.com/nodefsm/nodefsm/runner/control"
	"github.com/nodefsm/nodefsm/runner/node"
)

func backupCommand(s site) *cobra.Command {
	var list, asJSON bool
	cmd := &cobra.Command{
		Use: "backup --list", Short: "List what the node has set aside", Args: cobra.NoArgs,
		Long: `List what a leave, a join, a roll-back or a restore has replaced. Each entry is
kept in the vault for 7 days, or until the disk needs the room.`,
		Example: "  noderunner backup --list",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !list {
				return cmdline.UsageErrorf("--list is needed")
			}
			aside, err := s.aside()
			if err != nil {
				return err
			}
			entries, err := aside.SetAside()
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), entries)
			}
			return screen(cmd.OutOrStdout(), s.clock().Now()).SetAside(cmd.OutOrStdout(), entries)
		},
	}
	cmd.Flags().BoolVar(&list, "list", false, "list the entries")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func restoreCommand(s site) *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use: "restore NAME", Short: "Bring back something that was set aside", Args: cobra.ExactArgs(1),
		Long: `Bring back an entry of "noderunner backup --list". The node reboots, and sets aside
what the entry replaces. It refuses an entry that the controller's wish would undo
at once. Without --yes it only says what would be lost.`,
		Example: "  noderunner restore join-20260301-120000 --yes",
		RunE: func(cmd *cobra.Command, args []string) error {
			aside, err := s.aside()
			if err != nil {
				return err
			}
			status, err := s.ask(cmd.Context(), node.AskStatus)
			if errors.Is(err, control.ErrNotRunning) {
				return fmt.Errorf("a restore needs the runner: %w", err)
			} else if err != nil {
				return err
			}
			entry, err := aside.CheckRestore(status.State, args[0])
			switch {
			case err != nil:
				return err
			case !yes:
				return screen(cmd.OutOrStdout(), s.clock().Now()).Restore(cmd.OutOrStdout(), entry)
			case status.Paused:
				return errors.New(`the machine is paused: run "noderunner resume" first`)
			}
			if err := s.restore(cmd.Context(), aside, entry.Name); err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "Restoring %s. The node reboots now.\n", entry.Name)
			return err
		},
	}
	cmd.Flags().BoolVar(&yes, "yes", false, "go ahead")
	return cmd
}

func (s site) aside() (node.AsideControl, error) {
	p := s.likelyProfile()
	open := s.offline(p, node.Options{}).Aside
	if open == nil {
		return nil, fmt.Errorf("a %s node sets nothing aside", p.Name)
	}
	return open()
}

// restore asks for an entry, and waits until the runner has stored that.
func (s site) restore(ctx context.Context, support node.AsideControl, name string) error {
	if err := support.AskRestore(name); err != nil {
		return err
	}
	clock := s.clock()
	ctx, cancel := actions.WithTimeout(ctx, clock, actions.RestorePatience)
	defer cancel()
	for ; ctx.Err() == nil; clock.Wait(ctx, waitEvery, nil) {
		if support.Restoring() == name {
			return nil
		}
	}
	return errors.Join(fmt.Errorf(`the runner has not begun to restore %s; "noderunner status" says what it is doing`, name), support.WithdrawRestore())
}
