//go:build linux

// Command embed is an EVE runner with one more state in its first boot. It is
// the whole of a program that embeds nodefsm: see docs/embedding.md.
package main

import (
	"context"
	"os"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/cli"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

const plantNamespace fsm.State = "plant-namespace"

// extend puts a state before addons-ready. Its parent gives it a running k3s, a
// deadline, retries and a place in the store.
func extend(b *fsm.Builder[actions.EVE]) {
	b.Redirect(lifecycle.AddOnsReady, plantNamespace)
	b.State(plantNamespace).In(lifecycle.AddOns).
		Doc("Make the namespace of the plant's applications.").
		Do(func(node actions.EVE, ctx context.Context) error {
			return node.Host.Kubernetes.Apply(ctx, actions.Ref{Kind: "v1/Namespace", Name: "plant"},
				[]byte(`{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "plant"}}`))
		}).
		On(fsm.Done).To(lifecycle.AddOnsReady)
}

func main() { os.Exit(cli.Main(node.EVE().With(node.Extension[actions.EVE]{Extend: extend}))) }
