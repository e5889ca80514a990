package main

import (
	"fmt"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/go-logr/zapr"
	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/controller"
	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
)

func runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the controller",
		Long: `Run takes part in a leader election, and while it leads it moves the nodes. It
follows changes to the config file, and moves nothing while that is invalid.`,
		Example: "  nodemaint run --config maintenance.yaml --kubeconfig ~/.kube/config --namespace nodemaint",
		Args:    cobra.NoArgs,
	}
	var c controller.Controller
	file, kubeconfig, flags := configFlag(cmd), kubeconfigFlag(cmd), cmd.Flags()
	listen := flags.String("listen", ":8080", "the `ADDRESS` of /metrics, /healthz and /api/v1/info")
	flags.StringVar(&c.Host, "advertise", "", "the `HOST` at which other replicas reach this one (default: that of --listen, or the host name)")
	flags.StringVar(&c.Namespace, "namespace", "", "the `NAMESPACE` of the leader's Lease (default: the pod's, or the kubeconfig's)")
	flags.DurationVar(&c.LeaseDuration, "lease-duration", 15*time.Second, "how long a dead leader is waited for")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if c.LeaseDuration < time.Second || c.LeaseDuration%time.Second != 0 {
			return cmdline.UsageErrorf("--lease-duration is %s; want a whole number of seconds above zero", c.LeaseDuration)
		}
		c.ConfigFile = *file
		if err := prepare(&c, kubeconfig); err != nil {
			return err
		}
		listener, err := net.Listen("tcp", *listen)
		if err != nil {
			return fmt.Errorf("--listen: %w", err)
		}
		defer listener.Close()
		if c.Host == "" {
			if c.Host, err = hostOf(listener); err != nil {
				return err
			}
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		c.Log.Info("starting", zap.String("version", cmdline.Version()), zap.Stringer("listen", listener.Addr()), zap.String("namespace", c.Namespace))
		return c.Run(ctx, listener)
	}
	return cmd
}

func prepare(c *controller.Controller, kubeconfig clientcmd.ClientConfig) (err error) {
	// A replica that starts with a bad file fails, which stops a rollout.
	if _, err := maintconfig.Load(c.ConfigFile); err != nil {
		return err
	}
	if c.Client, err = connect(kubeconfig); err != nil {
		return err
	}
	if c.Namespace == "" {
		if c.Namespace, _, err = kubeconfig.Namespace(); err != nil {
			return fmt.Errorf("kubeconfig: %w", err)
		}
	}
	encoding := zap.NewProductionEncoderConfig()
	encoding.EncodeTime = zapcore.RFC3339NanoTimeEncoder
	c.Log = zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(encoding), zapcore.Lock(os.Stderr), zap.InfoLevel))
	klog.SetLogger(zapr.NewLogger(c.Log))
	return nil
}

func hostOf(listener net.Listener) (string, error) {
	if ip := listener.Addr().(*net.TCPAddr).IP; !ip.IsUnspecified() {
		return ip.String(), nil
	}
	return os.Hostname()
}
