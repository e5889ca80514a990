//go:build linux

package main

import (
	"context"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nodefsm/nodefsm/actions/system"
	"github.com/nodefsm/nodefsm/cmd/internal/cli"
	"github.com/nodefsm/nodefsm/cmd/noderunner/internal/watchdog"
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
  noderunner run --profile cloud --kube-env /etc/kube-env.yaml`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			role := watchdog.Assume()
			p, err := chosen.findProfile()
			if err == nil && !role.Runner && !role.Heir { // those two have nobody to refuse to
				err = p.admit(s.files(), cmd.Flags())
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
			out := outputs{controller: io.Discard, logs: []io.Writer{stderr, logFile(p.logFile)}}
			if p.isEVE() {
				out.controller = stdout
			}
			if role.Runner {
				return s.serve(ctx, p, chosen, cmd.Flags(), role, out)
			}
			return s.keepRunning(ctx, p, role, out)
		},
	}
	chosen.addProfileFlag(cmd)
	chosen.addConfigFlag(cmd)
	cmd.Flags().String(kubeEnvFlag, "", "read a cloud node's kube-env from this `file`, not from $GCE_METADATA_HOST")
	return cmd
}

// serve runs the node as its only runner.
func (s site) serve(ctx context.Context, p profile, chosen configFlags, flags *pflag.FlagSet, role watchdog.Role, out outputs) error {
	host := s.host(p.system)
	d, err := newDaemon(host, p, chosen, func(opts node.Options) (*node.Node, error) {
		opts.Deaths = role.Deaths
		return p.assemble(host, opts, flags)
	}, out)
	var lock io.Closer
	if err == nil {
		lock, err = system.Lock(node.LockFile)
	}
	if err != nil {
		d.log.Error("the runner cannot start: " + err.Error())
		return cli.ExitError{Status: 1}
	}
	defer lock.Close()
	go role.Serve(ctx, d.node.Busy, commandLine("noderunner"))
	go d.node.Serve(ctx)
	if d.run(ctx) {
		return cli.ExitError{Status: watchdog.RenewStatus}
	}
	return nil
}
