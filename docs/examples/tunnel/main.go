//go:build linux

// Command tunnel is an EVE runner with one more add-on. A node that has been given
// a configuration for it runs a tunnel's daemon, and has a namespace for its users.
package main

import (
	"context"
	"os"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
	"github.com/nodefsm/nodefsm/runner/cli"
	"github.com/nodefsm/nodefsm/runner/node"
)

const program, config = "/usr/bin/tunnel", "/persist/tunnel.conf"

var namespace = actions.Ref{Kind: "v1/Namespace", Name: "tunnel"}

var tunnel = node.AddOn{
	Name: "tunnel", Doc: "Make the tunnel's namespace, and start its daemon.",
	Apply: func(ctx context.Context, host actions.Host) error {
		return kube.Manifest{kube.Bare(namespace)}.Apply(ctx, host)
	},
	Missing: func(ctx context.Context, host actions.Host) string {
		if _, err := host.Kubernetes.Get(ctx, namespace); err != nil {
			return kube.Explain("the tunnel's namespace", err)
		}
		return ""
	},
	Remove: func(ctx context.Context, host actions.Host) error {
		return kube.Delete(ctx, host.Kubernetes, namespace)
	},
	// This is its fact: while the file is not there, addon-tunnel is "unwanted".
	Wanted: func(host actions.Host) bool { return files.Present(host.FS, config) },
	Inputs: []string{config},
	Daemon: func(actions.Host) actions.Program {
		return actions.Program{Prepare: func(context.Context) (actions.Command, error) {
			return actions.Command{Path: program, Args: []string{"--config", config}, Log: "/persist/kubelog/tunnel.log"}, nil
		}}
	},
}

func main() { os.Exit(cli.Main(node.EVE().With(tunnel))) }
