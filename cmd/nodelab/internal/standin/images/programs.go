package images

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"path"
	"time"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/pki"
)

const (
	idleName         = "stand-in"
	multusEntrypoint = "entrypoint.sh"
	resync           = 4 * time.Second
)

// Program is a stand-in's main function. Its context ends on SIGTERM.
type Program func(ctx context.Context, args []string) error

// Programs returns the images' programs by name.
func Programs() map[string]Program {
	return map[string]Program{
		idleName:           idle,
		multusEntrypoint:   multus,
		"virt-operator":    virtOperator,
		"cdi-operator":     cdiOperator,
		"longhorn-manager": longhornManager,
		"descheduler":      func(context.Context, []string) error { return nil },
		// Longhorn's driver deployer waits for curl to print 200 for a Service's
		// name, and the lab has no cluster DNS.
		"curl": func(context.Context, []string) error { fmt.Print(http.StatusOK); return nil },
	}
}

func idle(ctx context.Context, _ []string) error {
	<-ctx.Done()
	return nil
}

// multus installs a plugin, as the real image does, but no configuration that
// would put it in the pods' network path.
func multus(ctx context.Context, args []string) error {
	const plugin = "#!/bin/sh\necho 'Multus is a stand-in in this lab' >&2\nexit 1\n"
	if err := os.WriteFile("/host/opt/cni/bin/multus", []byte(plugin), 0o755); err != nil {
		return err
	}
	return idle(ctx, args)
}

// answerProbes serves 200 to any HTTPS request, until the program ends.
func answerProbes(address string) error {
	pair, err := pki.NewCA("probes")
	if err != nil {
		return err
	}
	cert, err := pair.TLS()
	if err != nil {
		return err
	}
	listener, err := tls.Listen("tcp", address, &tls.Config{Certificates: []tls.Certificate{cert}})
	if err != nil {
		return err
	}
	go func() { log.Print(http.Serve(listener, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))) }()
	return nil
}

func logError(err error) { log.Print(err) }

// operate reconciles as the pod's service account until ctx ends.
func operate(ctx context.Context, reconcile func(context.Context, *kube.Client) error) error {
	api, err := kube.InPod()
	if err != nil {
		return err
	}
	kube.Keep(ctx, resync, logError, func(ctx context.Context) error { return reconcile(ctx, api) })
	return nil
}

// owner is an object whose deletion takes what the operator made with it.
type owner struct {
	apiVersion, kind string
	kube.Metadata
}

func (o owner) metadata(name string) string {
	return fmt.Sprintf("{name: %q, namespace: %q, ownerReferences: [{apiVersion: %q, kind: %q, name: %q, uid: %q}]}",
		name, o.Namespace, o.apiVersion, o.kind, o.Name, o.UID)
}

// run keeps a workload on an image, and fails until that has rolled out. Its
// pods have its name as the value of a label.
func (o owner) run(ctx context.Context, api *kube.Client, kind kube.Kind, name, label, image string) error {
	live, err := api.Get(ctx, kind.In(o.Namespace, name))
	if errors.Is(err, kube.ErrNotFound) || err == nil && live.Image() != image {
		err = api.Apply(ctx, o.workload(path.Base(string(kind)), name, label+": "+name, image))
	} else if live.RolledOut() {
		return nil
	}
	return cmp.Or(err, fmt.Errorf("%s is not ready yet", name))
}

// workload returns a DaemonSet, or a Deployment of one replica, that idles.
func (o owner) workload(kind, name, label, image string) string {
	return fmt.Sprintf(`
apiVersion: apps/v1
kind: %s
metadata: %s
spec:
  selector: {matchLabels: {%s}}
  template:
    metadata: {labels: {%[3]s}}
    spec:
      automountServiceAccountToken: false
      containers: [{name: %q, image: %q}]
`, kind, o.metadata(name), label, name, image)
}
