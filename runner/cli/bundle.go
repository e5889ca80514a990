//go:build linux

package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
	"github.com/nodefsm/nodefsm/runner/cli/internal/bundle"
	"github.com/nodefsm/nodefsm/runner/cli/internal/config"
	"github.com/nodefsm/nodefsm/runner/cli/report"
)

// apiPatience is how long a bundle waits for an API server that hangs.
const apiPatience = 30 * time.Second

func bundleCommand(s site) *cobra.Command {
	var output string
	var chosen configFlags
	cmd := &cobra.Command{
		Use: "bundle", Short: "Write an archive for support, without secrets", Args: cobra.NoArgs,
		Long: `Write a .tar.gz of the record, journal, logs, markers and inputs, with reports of
status, plan and doctor, the Nodes, and the add-ons' workloads, pods and Events,
and print its name. Tokens, keys and Secrets are left out. It is laid out as the
node's root, so status, history and plan read it with --root.`,
		Example: `  noderunner bundle
  noderunner bundle -o - | ssh support 'cat >node.tar.gz'
  mkdir node && tar -xf node.tar.gz -C node && noderunner plan --root node`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := s.profile(); err != nil {
				return err
			}
			b := s.bundle(cmd.Context(), s.subject(chosen))
			if output == "-" {
				return b.Write(cmd.OutOrStdout())
			}
			name := cmp.Or(output, b.Time.UTC().Format("noderunner-20060102-150405.tar.gz"))
			f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
			if err != nil {
				return err
			}
			if err := errors.Join(b.Write(f), f.Close()); err != nil {
				return errors.Join(err, os.Remove(name))
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), cmdline.Plain(name))
			return err
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", "", "write this new `file`, or - for standard output (default noderunner-TIME.tar.gz)")
	chosen.addConfigFlag(cmd)
	return cmd
}

func (s site) bundle(ctx context.Context, p subject) bundle.Bundle {
	host, tools := s.host(p.System), s.offline(p.profile, p.config.Options())
	b := bundle.Bundle{
		FS: host.FS, StoreDir: p.StoreDir, Logs: p.Logs, Limit: bundle.DefaultLimit, Time: host.Clock.Now(),
		Files: tools.Evidence(), Redact: tools.Redact,
	}
	if tools.Blind != nil {
		if err := tools.Blind(); err != nil {
			b.Logs = []string{p.LogFile + "*"}
			b.Files["/reports/logs.txt"] = fmt.Appendf(nil, "The logs of other programs are left out, since they cannot be cleared of secrets: %v.\n", err)
		}
	}
	// What cannot be reported leaves its error in the file's place.
	add := func(name string, write func(io.Writer) error) {
		var content bytes.Buffer
		if err := write(&content); err != nil {
			fmt.Fprintln(&content, cmdline.Plain(err.Error()))
		}
		b.Files[name] = content.Bytes()
	}
	plain := report.Screen{Now: b.Time}
	add("/reports/plan.txt", func(w io.Writer) error {
		plan, err := tools.Plan()
		if err != nil {
			return err
		}
		return plain.Plan(w, plan)
	})
	if l, err := s.look(ctx); err == nil { // else the doctor's report says why not
		add("/reports/status.txt", func(w io.Writer) error { return l.print(w, plain) })
		add("/reports/status.json", func(w io.Writer) error { return printJSON(w, l) })
	}
	add("/reports/doctor.txt", func(w io.Writer) error { return plain.Findings(w, s.examine(ctx, p)) })
	add(config.DefaultFile, p.config.Write)
	b.Files["/reports/version.txt"] = []byte(cmdline.Version() + "\n")
	if host.Kubernetes != nil {
		ctx, cancel := actions.WithTimeout(ctx, host.Clock, apiPatience)
		defer cancel()
		b.AddObjects(ctx, host.Kubernetes, p.Namespaces)
	}
	return b
}
