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

	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/controller"
	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
)

func runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the controller",
		Long: `Run takes part in a leader election, and while it leads it moves the nodes. It
follows changes to the config file, and moves nothing while that is invalid.
It also takes the flags of sapcc/maintenance-controller.`,
		Example: "  nodemaint run --config maintenance.yaml --kubeconfig ~/.kube/config --namespace nodemaint",
		Args:    cobra.NoArgs,
	}
	cmd.RunE = newReplica(cmd).run
	return cmd
}

// replica is a controller, and what the flags say of it.
type replica struct {
	controller.Controller
	file           *string
	kubeconfig     clientcmd.ClientConfig
	listen, probes string
}

// newReplica gives the command the flags of a replica.
func newReplica(cmd *cobra.Command) *replica {
	r, flags := &replica{file: configFlag(cmd), kubeconfig: kubeconfigFlags(cmd)}, cmd.Flags()
	flags.StringVar(&r.listen, "listen", ":8080", "the `ADDRESS` of the page, /metrics, /api/v1/info and the probes")
	flags.StringVar(&r.probes, "health-addr", ":8081", "a second `ADDRESS` for the probes alone, or 0; with --listen, the default is 0")
	flags.StringVar(&r.Host, "advertise", "", "the `HOST` at which other replicas reach this one (default: that of --listen, or this host's address)")
	flags.StringVar(&r.Namespace, "namespace", "", "the `NAMESPACE` of the leader's Lease (default: the pod's, or the kubeconfig's)")
	flags.DurationVar(&r.LeaseDuration, "lease-duration", 15*time.Second, "how long a dead leader is waited for")
	flags.DurationVar(&r.LastScrape, "metrics-timeout", 65*time.Second, "how long to wait after SIGTERM until the latest shuffles have been scraped")
	managerFlags(flags, &r.listen)
	return r
}

func (r *replica) run(cmd *cobra.Command, _ []string) error {
	flags := cmd.Flags()
	if err := refuseOtherControllers(flags); err != nil {
		return err
	}
	if r.LeaseDuration < time.Second || r.LeaseDuration%time.Second != 0 {
		return cmdline.UsageErrorf("--lease-duration is %s; want a whole number of seconds above zero", r.LeaseDuration)
	}
	if err := r.prepare(cmd); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", r.listen)
	if err != nil {
		return err
	}
	defer listener.Close()
	var probes []net.Listener
	if wanted := flags.Changed("health-addr") || !flags.Changed("listen"); wanted && r.probes != "0" && r.probes != "" && r.probes != r.listen {
		l, err := net.Listen("tcp", r.probes)
		if err != nil {
			return fmt.Errorf("--health-addr: %w", err)
		}
		defer l.Close()
		probes = append(probes, l)
	}
	if r.Host == "" {
		if r.Host, err = hostOf(listener, r.kubeconfig); err != nil {
			return err
		}
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	r.Log.Info("starting", zap.String("version", cmdline.Version()), zap.Stringer("listen", listener.Addr()),
		zap.String("namespace", r.Namespace), zap.Strings("flagsWithoutEffect", ignoredFlags(flags)))
	return r.Run(ctx, listener, probes...)
}

func (r *replica) prepare(cmd *cobra.Command) (err error) {
	// A replica that starts with a bad file fails, which stops a rollout.
	r.ConfigFile = *r.file
	if _, err := controller.Loader().Load(r.ConfigFile); err != nil {
		return err
	}
	if r.Client, err = connect(r.kubeconfig); err != nil {
		return err
	}
	if r.Namespace == "" {
		if r.Namespace, _, err = r.kubeconfig.Namespace(); err != nil {
			return fmt.Errorf("kubeconfig: %w", err)
		}
	}
	encoding := zap.NewProductionEncoderConfig()
	encoding.EncodeTime = zapcore.RFC3339NanoTimeEncoder
	r.Log = zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(encoding), zapcore.Lock(zapcore.AddSync(cmd.ErrOrStderr())), zap.InfoLevel))
	klog.SetLogger(zapr.NewLogger(r.Log))
	return nil
}
