// Package containerd is what is true of containerd on any host: how to ask it, how to tell
// whether its store is whole, and how to mend that. It knows the store of versions 1.6 to 2.
package containerd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
)

// namespace is the kubelet's.
const namespace = "k8s.io"

// Runtime is one containerd.
type Runtime struct {
	Host   actions.Host
	Socket string
	// Client is the command that runs ctr.
	Client []string
	// Root holds its store, and State what it has running in this boot. Only the methods
	// that read files need them.
	Root, State string
}

// Ctr runs ctr in the kubelet's namespace, and returns the words that it prints.
func (r Runtime) Ctr(ctx context.Context, args ...string) ([]string, error) {
	all := slices.Concat(r.Client[1:], []string{"-a", r.Socket, "-n", namespace}, args)
	out, err := r.Host.Launcher.Run(ctx, actions.Command{Path: r.Client[0], Args: all})
	return strings.Fields(string(out)), err
}

// Answers returns nil if containerd can read its store. It starts no process.
func (r Runtime) Answers(ctx context.Context) error {
	// Not its version, which fails for good once a power cut has emptied its UUID.
	return r.ask(ctx, "containerd.services.namespaces.v1.Namespaces/List", "list its namespaces")
}

// ServesKubelet returns nil once the CRI plugin is up. containerd runs on if that fails to load.
func (r Runtime) ServesKubelet(ctx context.Context) error {
	return r.ask(ctx, "runtime.v1.RuntimeService/Version", "serve the kubelet")
}

// ask makes a gRPC call that takes no arguments.
func (r Runtime) ask(ctx context.Context, method, purpose string) error {
	ctx, cancel := actions.WithTimeout(ctx, r.Host.Clock, 10*time.Second)
	defer cancel()
	// A message starts with a flag and a length, and an empty one is no more than that.
	frame := make([]byte, 5)
	body, err := r.Host.Network.Fetch(ctx, actions.Request{
		Method: http.MethodPost, URL: "http://containerd/" + method, Socket: r.Socket,
		Header: map[string]string{"Content-Type": "application/grpc", "TE": "trailers"}, Body: slices.Clone(frame),
	})
	if err != nil {
		return err
	}
	defer body.Close()
	if _, err = io.ReadFull(body, frame); errors.Is(err, io.EOF) { // a failure has no message
		return fmt.Errorf("containerd cannot %s", purpose)
	}
	return err
}
