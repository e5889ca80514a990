// Package containerd is what is true of containerd on any host: how to ask it, how to tell
// whether its store is whole, and how to mend that. It knows the store of versions 1.6 to 2.
package containerd

import (
	"context"
	"slices"
	"strings"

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
