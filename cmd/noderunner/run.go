//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions/system"
	"github.com/nodefsm/nodefsm/runner/control"
	"github.com/nodefsm/nodefsm/runner/node"
)

// The commands of the control socket. Each is answered with the status.
const (
	askStatus control.Command = "status"
	askRetry  control.Command = "retry"
	askPause  control.Command = "pause"
	askResume control.Command = "resume"
)

func runCommand() *cobra.Command {
	var chosen choice
	cmd := &cobra.Command{
		Use: "run", Short: "Run the daemon", Args: cobra.NoArgs,
		Long: `Run the daemon, until SIGTERM. The node's services go on running after that,
and the next runner adopts them. On a host that is not of its profile it
refuses, and touches nothing.`,
		Example: `  noderunner run
  noderunner run --config /etc/nodefsm/lab.yaml
  noderunner run --profile cloud --kube-env /etc/kube-env.yaml`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			p, cfg, err := chosen.load(system.NewFS("/"))
			if err != nil {
				return err
			}
			opts := cfg.Options()
			opts.Log = newLog(p.logFile, cmd.ErrOrStderr())
			n, err := p.assemble(p.host(), opts, cmd.Flags())
			if err != nil {
				return err
			}
			return serve(cmd.Context(), n, opts.Log)
		},
	}
	chosen.addProfileFlag(cmd)
	chosen.addConfigFlag(cmd)
	cmd.Flags().String(kubeEnvFlag, "", "read a cloud node's kube-env from this `file`, not from $GCE_METADATA_HOST")
	return cmd
}

// serve runs the node as its only runner. A node without its control socket is
// still a working node, so that failing is no reason to stop.
func serve(ctx context.Context, n *node.Node, log *zap.Logger) error {
	lock, err := system.Lock(filepath.Join(runDir, "lock"))
	if err != nil {
		return err
	}
	defer lock.Close()
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM, os.Interrupt)
	defer stop()
	// Nothing restarts a runner, so it outlives its terminal and its log collector.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE)
	listener, err := control.Listen(socket)
	go func() {
		if err == nil {
			err = control.Serve(ctx, listener, func(c control.Command) (node.Status, error) { return answer(n, c) })
		}
		if err != nil {
			log.Error("no control socket", zap.Error(err))
		}
	}()
	n.Run(ctx)
	log.Info("the runner stops, and leaves the services running")
	return nil
}

func answer(n *node.Node, c control.Command) (status node.Status, err error) {
	switch c {
	case askStatus:
	case askRetry:
		err = n.Retry()
	case askPause:
		err = n.Pause()
	case askResume:
		err = n.Resume()
	default:
		err = fmt.Errorf("unknown command %q", c)
	}
	return n.Status(), err
}
