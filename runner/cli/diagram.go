//go:build linux

package cli

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/fsm/draw"
	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
)

func diagramCommand(s site) *cobra.Command {
	var chosen configFlags
	var format, parent string
	cmd := &cobra.Command{
		Use: "diagram", Short: "Print this program's own machine, with all that was added to it", Args: cobra.NoArgs,
		Example: `  noderunner diagram --state first-boot
  noderunner diagram --format dot | dot -Tsvg > machine.svg`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			p, err := chosen.findProfile(s)
			if err != nil {
				return err
			}
			view := draw.Of(p.machine())
			if parent != "" {
				if view, err = view.Only(fsm.State(parent)); err != nil {
					return cmdline.UsageErrorf("%w", err)
				}
			}
			render, known := map[string]func() string{
				"mermaid": view.Mermaid, "dot": view.Dot, "markdown": view.Markdown, "json": func() string { return draw.JSON(view) },
			}[format]
			if !known {
				return cmdline.UsageErrorf("there is no format %q: choose mermaid, dot, markdown or json", format)
			}
			_, err = io.WriteString(cmd.OutOrStdout(), render())
			return err
		},
	}
	chosen.addProfileHint(s, cmd)
	cmd.Flags().StringVar(&format, "format", "mermaid", "mermaid, dot, markdown or json")
	cmd.Flags().StringVar(&parent, "state", "", "show only this `parent` state")
	return cmd
}
