//go:build linux

package cli

import (
	"github.com/spf13/cobra"
)

func planCommand(s site) *cobra.Command {
	var root string
	var asJSON bool
	var chosen configFlags
	cmd := &cobra.Command{
		Use: "plan", Short: "Show what the runner would do, changing nothing", Args: cobra.NoArgs,
		Long: `Show the facts, the states that the node would pass if every action succeeded,
which of them destroy data, and any input that cannot be used. It runs no
program, and takes the cluster wish as settled and k3s as healthy.`,
		Example: `  noderunner plan
  noderunner plan --root ./unpacked-bundle --json`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, err := s.at(root)
			if err != nil {
				return err
			}
			p, cfg, err := chosen.load(s)
			if err != nil {
				return err
			}
			opts := cfg.Options()
			if opts.Files, err = s.inputFiles(p, cmd.Flags()); err != nil {
				return err
			}
			plan, err := s.offline(p, opts).Plan()
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), plan)
			}
			return screen(cmd.OutOrStdout(), s.clock().Now()).Plan(cmd.OutOrStdout(), plan)
		},
	}
	addRootFlag(cmd, &root)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	chosen.addProfileHint(s, cmd)
	chosen.addConfigFlag(cmd)
	s.addFileFlags(cmd)
	return cmd
}
