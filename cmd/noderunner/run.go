//go:build linux

package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodefsm/nodefsm/actions/system"
	"github.com/nodefsm/nodefsm/runner/node"
)

func runCommand(s site) *cobra.Command {
	var chosen configFlags
	cmd := &cobra.Command{
		Use: "run", Short: "Run the daemon", Args: cobra.NoArgs,
		Long: `Run the daemon, until SIGTERM. The node's services go on running after that,
and the next runner adopts them. On a host that is not of its profile it
refuses, and touches nothing.`,
		Example: `  noderunner run
  noderunner run --config /etc/nodefsm/lab.yaml
  noderunner run --profile cloud --kube-env /etc/kube-env.yaml`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			p, cfg, err := chosen.load(s.files())
			if err != nil {
				return err
			}
			host := s.host(p.system)
			assemble := func(opts node.Options) (*node.Node, error) { return p.assemble(host, opts, cmd.Flags()) }
			stderr := newLossy(cmd.ErrOrStderr())
			defer stderr.flush(time.Second)
			d, err := newDaemon(host, p.machine(), cfg, assemble, logFile(p.logFile), stderr)
			if err != nil {
				return err
			}
			return serve(cmd.Context(), d)
		},
	}
	chosen.addProfileFlag(cmd)
	chosen.addConfigFlag(cmd)
	cmd.Flags().String(kubeEnvFlag, "", "read a cloud node's kube-env from this `file`, not from $GCE_METADATA_HOST")
	return cmd
}

// serve runs the node as its only runner.
func serve(ctx context.Context, d *daemon) error {
	lock, err := system.Lock(node.LockFile)
	if err != nil {
		return err
	}
	defer lock.Close()
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM, os.Interrupt)
	defer stop()
	// Nothing restarts a runner, so it outlives its terminal and its log collector.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE)
	go d.node.Serve(ctx)
	d.run(ctx)
	return nil
}
