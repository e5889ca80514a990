//go:build linux

package cli

import (
	"context"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodefsm/nodefsm/actions/system"
	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
	"github.com/nodefsm/nodefsm/runner/cli/internal/footprint"
	"github.com/nodefsm/nodefsm/runner/cli/internal/watchdog"
	"github.com/nodefsm/nodefsm/runner/node"
)

func runCommand(s site) *cobra.Command {
	var chosen configFlags
	cmd := &cobra.Command{
		Use: "run", Short: "Run the daemon", Args: cobra.NoArgs,
		Long: `Run the daemon, until SIGTERM. The node's services go on running after that,
and the next runner adopts them. This process stays as a watchdog, and replaces
the runner, its child, if that dies or stalls.

On a host that is not of its profile, or beside EVE's own script or daemon, it
refuses and touches nothing. With a mistake in its configuration it runs what is
installed, and waits for the file to be corrected.`,
		Example: `  noderunner run
  noderunner run --config /etc/nodefsm/lab.yaml
  noderunner run --profile linux
  noderunner run --profile cloud --kube-env /etc/kube-env.yaml`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			role := watchdog.Assume()
			p, err := chosen.findProfile(s)
			if err != nil {
				return err
			}
			var opts node.Options
			if opts.Files, err = s.inputFiles(p, cmd.Flags()); err == nil && (role.Service || !role.Runner && !role.Heir) { // the others have nobody to refuse to
				err = s.admit(p, chosen, opts)
			}
			if err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, os.Interrupt)
			defer stop()
			// Both processes outlive their terminal and their log collector.
			signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE)
			stdout, stderr := newLossy(cmd.OutOrStdout()), newLossy(cmd.ErrOrStderr())
			defer stdout.flush(time.Second)
			defer stderr.flush(time.Second)
			out := outputs{controller: io.Discard, logs: []io.Writer{stderr, logFile(p.LogFile)}}
			if p.Announces {
				out.controller = stdout
			}
			if role.Runner {
				return s.serve(ctx, p, chosen, opts, role, out)
			}
			return s.keepRunning(ctx, p, role, out)
		},
	}
	chosen.addProfileFlag(s, cmd)
	chosen.addConfigFlag(cmd)
	s.addFileFlags(cmd)
	return cmd
}

// serve runs the node as its only runner.
func (s site) serve(ctx context.Context, p profile, chosen configFlags, opts node.Options, role watchdog.Role, out outputs) error {
	opts.Deaths, out.logs = role.Deaths, append(out.logs, footprint.NewTidier())
	d, err := newDaemon(s, p, chosen, opts, out)
	var lock io.Closer
	if err == nil {
		lock, err = system.Lock(node.LockFile)
	}
	if err != nil {
		d.log.Error("the runner cannot start: " + err.Error())
		return cmdline.ExitError{Status: 1}
	}
	defer lock.Close()
	go role.Serve(ctx, d.node.Busy, commandLine("noderunner"))
	go d.node.Serve(ctx)
	if d.run(ctx) {
		return cmdline.ExitError{Status: watchdog.RenewStatus}
	}
	return nil
}
