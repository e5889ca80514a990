// Package containerd looks at the image's container runtime, and ends its containers.
package containerd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/pods"
	"github.com/nodefsm/nodefsm/actions/files"
)

// Runtime is the containerd on a socket.
type Runtime struct {
	Host   actions.Host
	Socket string
}

// Ctr runs ctr in the kubelet's namespace, and returns the words that it prints.
func (r Runtime) Ctr(ctx context.Context, args ...string) ([]string, error) {
	out, err := r.Host.Launcher.Run(ctx, actions.Command{Path: "ctr", Args: append([]string{"--address", r.Socket, "--namespace", "k8s.io"}, args...)})
	return strings.Fields(string(out)), err
}

// Answers returns nil if containerd can read its store. It starts no process.
func (r Runtime) Answers(ctx context.Context) error {
	ctx, cancel := actions.WithTimeout(ctx, r.Host.Clock, 10*time.Second)
	defer cancel()
	// A gRPC message starts with a flag and a length, and an empty one is no more than that.
	frame := make([]byte, 5)
	// Not its version, which fails for good once a power cut has emptied its UUID.
	body, err := r.Host.Network.Fetch(ctx, actions.Request{
		Method: http.MethodPost, URL: "http://containerd/containerd.services.namespaces.v1.Namespaces/List", Socket: r.Socket,
		Header: map[string]string{"Content-Type": "application/grpc", "TE": "trailers"}, Body: slices.Clone(frame),
	})
	if err != nil {
		return err
	}
	defer body.Close()
	if _, err = io.ReadFull(body, frame); errors.Is(err, io.EOF) {
		return errors.New("containerd cannot list its namespaces")
	}
	return err
}

// Running returns the IDs of the running containers of a node's static pods.
func (r Runtime) Running(ctx context.Context, node string, components ...string) ([]string, error) {
	args := []string{"containers", "list", "--quiet"}
	for _, name := range components { // any one filter may match
		args = append(args, fmt.Sprintf(`labels."io.kubernetes.pod.namespace"==%q,labels."io.kubernetes.pod.name"==%q,labels."io.kubernetes.container.name"==%q`,
			pods.Namespace, name+"-"+node, name))
	}
	ids, err := r.Ctr(ctx, args...)
	if err != nil || len(ids) == 0 {
		return nil, err
	}
	tasks, err := r.Ctr(ctx, "tasks", "list", "--quiet")
	return slices.DeleteFunc(ids, func(id string) bool { return !slices.Contains(tasks, id) }), err
}

// End kills the containers of a node's static pods, and returns once they are gone. A
// kubelet that runs and still has their manifests starts them again.
func (r Runtime) End(ctx context.Context, node string, components ...string) error {
	return actions.Await(ctx, r.Host.Clock, new(actions.Signal), 500*time.Millisecond, func() string {
		ids, err := r.Running(ctx, node, components...)
		for _, id := range ids {
			_, killErr := r.Ctr(ctx, "tasks", "kill", "--signal", "SIGKILL", id)
			err = errors.Join(err, killErr)
		}
		switch what := strings.Join(components, ", ") + " to end"; {
		case err != nil:
			return fmt.Sprintf("%s (%v)", what, err)
		case len(ids) > 0:
			return what
		}
		return ""
	})
}

// CNIDir returns where the image's configuration has containerd look for CNI plugins.
func CNIDir(fsys actions.FS) string {
	config, _ := files.Read(fsys, "/etc/containerd/config.toml", 1<<20) // without one, the default holds
	if found := regexp.MustCompile(`(?m)^\s*bin_dirs?\s*=\s*\[?\s*["']([^"']+)`).FindSubmatch(config); found != nil {
		return string(found[1])
	}
	return "/opt/cni/bin"
}
