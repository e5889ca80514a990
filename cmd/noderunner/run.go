//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve"
	"github.com/nodefsm/nodefsm/actions/system"
	"github.com/nodefsm/nodefsm/cmd/internal/cli"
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
	var profile string
	cmd := &cobra.Command{
		Use: "run", Short: "Run the daemon", Args: cobra.NoArgs,
		Long: `Run the daemon, until SIGTERM. The node's services go on running after that,
and the next runner adopts them. On a host that is not of its profile it
refuses, and touches nothing.`,
		Example: "  noderunner run",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if profile != "eve" {
				return cli.UsageErrorf("unknown profile %q", profile)
			}
			log := newLog(eve.LogFile, cmd.ErrOrStderr())
			n, err := node.NewEVE(eveHost(), node.Options{Log: log})
			if err != nil {
				return err
			}
			return serve(cmd.Context(), n, log)
		},
	}
	cmd.Flags().StringVar(&profile, "profile", "eve", "the kind of node")
	return cmd
}

func eveHost() actions.Host {
	return system.New(system.Config{RunDir: runDir, Kubeconfig: actions.KubeconfigFile, EtcdURL: eve.EtcdURL, EtcdTLSDir: eve.EtcdTLSDir})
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

func newLog(file string, console io.Writer) *zap.Logger {
	format := zap.NewDevelopmentEncoderConfig()
	format.EncodeTime, format.ConsoleSeparator = zapcore.TimeEncoderOfLayout(time.DateTime+" :"), " "
	sinks := zapcore.NewMultiWriteSyncer(zapcore.AddSync(logFile(file)), zapcore.AddSync(console))
	return zap.New(zapcore.NewCore(zapcore.NewConsoleEncoder(format), zapcore.Lock(sinks), zap.InfoLevel), zap.ErrorOutput(zapcore.AddSync(io.Discard)))
}

// logFile opens its file for each line, since EVE may empty the directory at any time.
type logFile string

func (name logFile) Write(line []byte) (int, error) {
	if err := os.MkdirAll(filepath.Dir(string(name)), 0o755); err != nil {
		return 0, err
	}
	f, err := os.OpenFile(string(name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return 0, err
	}
	n, err := f.Write(line)
	return n, errors.Join(err, f.Close())
}
