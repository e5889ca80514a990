//go:build linux

package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
	"github.com/nodefsm/nodefsm/runner/node"
)

// serviceCommands returns none unless the program has a profile that installs itself.
func (s site) serviceCommands() []*cobra.Command {
	i := slices.IndexFunc(s.profiles, func(p profile) bool { return p.FileIsWish })
	if i < 0 {
		return nil
	}
	return []*cobra.Command{installCommand(s, s.profiles[i]), uninstallCommand(s, s.profiles[i])}
}

func installCommand(s site, p profile) *cobra.Command {
	var dryRun bool
	cmd := &cobra.Command{
		Use: "install", Short: "Make this Linux host a node, or take over its k3s", Args: cobra.NoArgs,
		Long: `Check the host, put this program and a systemd unit in place, and show progress
until k3s is ready. A k3s that get.k3s.io has installed is taken over with its
data, arguments and environment, and its pods run on. Run it again to update the
runner. The node goes on if this command is interrupted while it waits.`,
		Example: "  sudo noderunner install --dry-run\n  sudo noderunner install",
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, cfg, err := configFlags{profile: p.Name}.load(s)
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			tools, err := s.serviceTools(p, cfg.Settings, err == nil)
			if err != nil {
				return err
			}
			out, findings := cmd.OutOrStdout(), tools.Examine()
			if !p.hasRun(s.files()) && slices.ContainsFunc(findings, func(f actions.Finding) bool { return f.Verdict == actions.Failed }) {
				return errors.Join(errors.New("nothing is installed, since a check has failed"), screen(out, s.clock().Now()).Findings(out, findings))
			}
			self, err := os.Executable()
			if err != nil {
				return err
			}
			tasks, err := tools.Service.Install(cmd.Context(), self)
			if err == nil {
				err = carryOut(cmd, tasks, dryRun)
			}
			if err != nil || dryRun {
				return err
			}
			if err := s.wait(cmd.Context(), out, node.Running, 0); err != nil {
				return err
			}
			_, err = fmt.Fprintln(out, `k3s is ready. "noderunner status" shows how the node is doing, and on a server "kubectl get nodes" works.`)
			return err
		},
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only say what would be done")
	return cmd
}

func uninstallCommand(s site, p profile) *cobra.Command {
	var dryRun, purge bool
	cmd := &cobra.Command{
		Use: "uninstall", Short: "Remove the runner from this Linux host", Args: cobra.NoArgs,
		Long: `Stop and remove the runner. A k3s that it has taken over goes back to its own unit,
and its pods run on. Any other k3s is stopped with its pods, and its data stays
for a later install. --purge deletes k3s with all its data, backups and local volumes.`,
		Example: "  sudo noderunner uninstall\n  noderunner uninstall --purge --dry-run",
		RunE: func(cmd *cobra.Command, _ []string) error {
			tools, err := s.serviceTools(p, actions.Settings{}, false)
			if err != nil {
				return err
			}
			tasks, err := tools.Service.Uninstall(cmd.Context(), purge)
			if err != nil {
				return err
			}
			return carryOut(cmd, tasks, dryRun)
		},
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only say what would be done")
	cmd.Flags().BoolVar(&purge, "purge", false, "also delete k3s and all its data")
	return cmd
}

// serviceTools refuses a host that is another kind of node.
func (s site) serviceTools(p profile, settings actions.Settings, configured bool) (*node.Offline, error) {
	if found, err := s.profile(); err == nil && found != p {
		return nil, fmt.Errorf("this host has the %s profile, which is not installed this way", found.Name)
	}
	var opts node.Options
	if configured {
		opts.Settings = &settings
	}
	tools := s.offline(p, opts)
	if tools.Service == nil {
		return nil, fmt.Errorf("the %s profile does not install itself", p.Name)
	}
	return tools, nil
}

func carryOut(cmd *cobra.Command, tasks []actions.Task, dryRun bool) error {
	if !dryRun && os.Geteuid() != 0 {
		return errors.New("this takes root: run it with sudo")
	}
	for _, task := range tasks {
		fmt.Fprintln(cmd.OutOrStdout(), cmdline.Plain(task.What))
		if dryRun {
			continue
		}
		if err := task.Do(cmd.Context()); err != nil {
			return err
		}
	}
	return nil
}
