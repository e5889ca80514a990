//go:build linux

package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
	"github.com/nodefsm/nodefsm/runner/cli/internal/config"
	"github.com/nodefsm/nodefsm/runner/cli/internal/doctor"
	"github.com/nodefsm/nodefsm/runner/node"
)

func doctorCommand(s site) *cobra.Command {
	var asJSON bool
	var chosen configFlags
	cmd := &cobra.Command{
		Use: "doctor", Short: "Check the host, inputs, programs, disks, clock and snapshot", Args: cobra.NoArgs,
		Long: `Check what the node depends on, and give a remedy for each flaw. It changes
nothing and runs no program, and also works on a node that EVE's own script runs.
The exit status is 1 if a check fails, as it does on a node that is past a
deadline or in a crash loop. A warning does not count.`,
		Example: `  noderunner doctor
  noderunner doctor --json | jq '.[] | select(.verdict != "ok")'`,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if _, err := chosen.findProfile(s); err != nil {
				return err
			}
			findings := s.examine(cmd.Context(), s.subject(chosen))
			if asJSON {
				err = printJSON(cmd.OutOrStdout(), findings)
			} else {
				err = screen(cmd.OutOrStdout(), s.clock().Now()).Findings(cmd.OutOrStdout(), findings)
			}
			if err == nil && slices.ContainsFunc(findings, func(f actions.Finding) bool { return f.Verdict == actions.Failed }) {
				return cmdline.ExitError{Status: 1}
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	chosen.addProfileHint(s, cmd)
	chosen.addConfigFlag(cmd)
	return cmd
}

// subject is a node that is looked into whatever state its configuration is in.
type subject struct {
	profile
	// config is the default one if there is a configErr.
	config    config.Config
	configErr error
}

func (s site) subject(chosen configFlags) subject {
	p, cfg, err := chosen.load(s)
	if err != nil {
		cfg = config.Default(p.About)
	}
	return subject{p, cfg, err}
}

func (s site) examine(ctx context.Context, p subject) []actions.Finding {
	host := s.host(p.System)
	own := s.offline(p.profile, p.config.Options()).Examine()
	status, err := s.ask(ctx, node.AskStatus)
	if err != nil {
		status.Deaths = s.deaths()
	}
	return slices.Concat(own,
		[]actions.Finding{doctor.Config(p.configErr), doctor.Runner(status, s.explainSilence(err), p.rival(host.FS))}, doctor.Degraded(status),
		doctor.Store(host.FS, p.StoreDir, host.Clock.Now()))
}
