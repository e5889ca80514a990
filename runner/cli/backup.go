//go:build linux

package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/control"
	"github.com/nodefsm/nodefsm/runner/node"
)

func backupCommand(s site) *cobra.Command {
	var list, asJSON bool
	cmd := &cobra.Command{
		Use: "backup", Short: "Back up the datastore now, or list the backups", Args: cobra.NoArgs,
		Long: `Take a checked backup of the datastore while k3s runs, and print its name. The node
also takes backups by itself. --list shows them, with what a leave, a join, a
roll-back, a cure or a restore has set aside.`,
		Example: "  noderunner backup\n  noderunner backup --list",
		RunE: func(cmd *cobra.Command, _ []string) error {
			aside, err := s.aside()
			if err != nil {
				return err
			} else if !list {
				return s.backUp(cmd, aside, asJSON)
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
	cmd.Flags().BoolVar(&list, "list", false, "list the backups and what is set aside")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

// backUp has the runner take a backup, since only it knows when the datastore is being replaced.
func (s site) backUp(cmd *cobra.Command, aside node.AsideControl, asJSON bool) error {
	name, err := aside.AskBackup(cmd.Context(), func() error {
		if _, err := s.ask(cmd.Context(), node.AskStatus); errors.Is(err, control.ErrNotRunning) {
			return fmt.Errorf("a backup needs the runner: %w", err)
		}
		return nil
	})
	if err != nil {
		return err
	} else if !asJSON {
		_, err = fmt.Fprintln(cmd.OutOrStdout(), name)
		return err
	}
	entries, err := aside.SetAside()
	i := slices.IndexFunc(entries, func(e actions.ListedAside) bool { return e.Name == name })
	if i < 0 {
		return cmp.Or(err, fmt.Errorf("%s: %w", name, actions.ErrNotFound))
	}
	return printJSON(cmd.OutOrStdout(), entries[i])
}

func restoreCommand(s site) *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use: "restore NAME", Short: "Go back to a backup, or to something that was set aside", Args: cobra.ExactArgs(1),
		Long: `Bring back an entry of "noderunner backup --list". For a backup k3s restarts, and for
any other entry the node reboots. What the entry replaces is set aside. It refuses
an entry that the controller's wish would undo at once. A member's backup makes it
the whole cluster, as "noderunner recover" does. Without --yes it only says what
would be lost.`,
		Example: "  noderunner restore backup-20260301-120000 --yes",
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
			entry, err := aside.CheckRestore(cmd.Context(), status.State, args[0])
			switch {
			case err != nil:
				return err
			case entry.IsSnapshot():
				return s.recover(cmd.Context(), cmd.OutOrStdout(), status, entry, yes)
			case !yes:
				return screen(cmd.OutOrStdout(), s.clock().Now()).Restore(cmd.OutOrStdout(), entry)
			case status.Paused:
				return errors.New(`the machine is paused: run "noderunner resume" first`)
			}
			if err := s.submit(cmd.Context(), restoration(aside, entry.Name)); err != nil {
				return err
			}
			next := "The node reboots now."
			if entry.Kind == actions.AsideBackup {
				next = "k3s restarts now."
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "Restoring %s. %s\n", entry.Name, next)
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

func restoration(aside node.AsideControl, name string) request {
	return request{
		work:     "restore " + name,
		make:     func() error { return aside.AskRestore(name) },
		withdraw: aside.WithdrawRestore,
		taken:    func(fsm.State) bool { return aside.Restoring() == name },
	}
}
