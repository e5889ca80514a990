//go:build linux

package cli

import (
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
)

func historyCommand(s site) *cobra.Command {
	var asJSON, all bool
	var since, root string
	cmd := &cobra.Command{
		Use: "history", Short: "Show the transitions of every boot, and where the time went", Args: cobra.NoArgs,
		Long: `Show each state that the node has left: when, after how long, on which trigger and
facts, and with what error. Operators' commands and the failures of services are
shown between them. This reads the journal, so it needs no runner.`,
		Example: `  noderunner history --since 2h
  noderunner history --since "2026-03-01 14:00" --all
  noderunner history --root ./unpacked-bundle --json`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			now := s.clock().Now()
			from, err := parseSince(since, now)
			if err != nil {
				return err
			}
			s, err := s.at(root)
			if err != nil {
				return err
			}
			p, err := s.profile()
			if err != nil {
				return err
			}
			entries, err := s.journal(p).Read()
			if err != nil {
				return err
			}
			if entries = slices.DeleteFunc(entries, func(e runner.Entry) bool { return e.Time.Before(from) }); !all {
				entries = notable(entries, p)
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), append([]runner.Entry{}, entries...))
			}
			return screen(cmd.OutOrStdout(), now).History(cmd.OutOrStdout(), entries, p.machine().Name())
		},
	}
	cmd.Flags().StringVar(&since, "since", "", "show only what is more recent than this `duration or time`")
	cmd.Flags().BoolVar(&all, "all", false, "also show each transition of the services")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	addRootFlag(cmd, &root)
	return cmd
}

// notable drops the transitions of services, but for their failures.
func notable(entries []runner.Entry, p profile) []runner.Entry {
	return slices.DeleteFunc(entries, func(e runner.Entry) bool { return e.Machine != p.machine().Name() && e.Error == "" })
}

func parseSince(text string, now time.Time) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	if d, err := time.ParseDuration(text); err == nil {
		return now.Add(-d.Abs()), nil
	}
	for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02 15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, text, now.Location()); err == nil {
			return t, nil
		}
	}
	return time.Time{}, cmdline.UsageErrorf(`--since %q is neither a duration such as 90m or 48h, nor a time such as "2026-03-01 14:00"`, text)
}

func (s site) journal(p profile) *runner.Journal {
	return &runner.Journal{FS: s.files(), Dir: p.StoreDir}
}
