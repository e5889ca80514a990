// Package containerd ends the containers of static pods, and reads the configuration of the image's runtime.
package containerd

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/pods"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/containerd"
)

// Runtime is the image's containerd.
type Runtime struct{ containerd.Runtime }

// At returns the one on a socket.
func At(host actions.Host, socket string) Runtime {
	return Runtime{containerd.Runtime{Host: host, Socket: socket, Client: []string{"ctr"}}}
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
