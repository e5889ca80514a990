//go:build linux

// Command tunnel is an EVE runner with one more add-on. A node that has been given
// a configuration for it runs a tunnel's daemon, and has a namespace for its users.
package main

import (
	"context"
	"errors"
	"os"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/runner/cli"
	"github.com/nodefsm/nodefsm/runner/node"
)

const config = "/persist/tunnel.conf"

var namespace = actions.Ref{Kind: "v1/Namespace", Name: "tunnel"}

var tunnel = node.AddOn{
	Name: "tunnel", Doc: "Make the tunnel's namespace, and start its daemon.",
	Apply: func(ctx context.Context, host actions.Host) error {
		return host.Kubernetes.Apply(ctx, namespace, []byte(`{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "tunnel"}}`))
	},
	Missing: func(ctx context.Context, host actions.Host) string {
		if _, err := host.Kubernetes.Get(ctx, namespace); err != nil {
			return "the tunnel's namespace (" + err.Error() + ")"
		}
		return ""
	},
	Remove: func(ctx context.Context, host actions.Host) error {
		if err := host.Kubernetes.Delete(ctx, namespace); !errors.Is(err, actions.ErrNotFound) {
			return err
		}
		return nil
	},
	// This is its fact: while the file is not there, addon-tunnel is "unwanted".
	Wanted: func(host actions.Host) bool { return files.Present(host.FS, config) },
	Inputs: []string{config},
	Daemon: func(actions.Host) actions.Program {
		return actions.Program{Prepare: func(context.Context) (actions.Command, error) {
			return actions.Command{Path: "/usr/bin/tunnel", Args: []string{"--config", config}, Log: "/persist/kubelog/tunnel.log"}, nil
		}}
	},
}

func main() { os.Exit(cli.Main(node.EVE().With(tunnel))) }
