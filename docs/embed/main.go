//go:build linux

// Command embed is an EVE runner with one more state in its first boot. It is
// the whole of a program that embeds nodefsm: see docs/embedding.md.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/system"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

const plantNamespace fsm.State = "plant-namespace"

// extend puts a state before addons-ready. Its parent gives it a running k3s, a
// deadline, retries and a place in the store.
func extend(b *fsm.Builder[actions.EVE], api actions.Kubernetes) {
	b.Redirect(lifecycle.AddOnsReady, plantNamespace)
	b.State(plantNamespace).In(lifecycle.AddOns).
		Doc("Make the namespace of the plant's applications.").
		Do(func(_ actions.EVE, ctx context.Context) error {
			return api.Apply(ctx, actions.Ref{Kind: "v1/Namespace", Name: "plant"},
				[]byte(`{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "plant"}}`))
		}).
		On(fsm.Done).To(lifecycle.AddOnsReady)
}

func main() {
	log := zap.Must(zap.NewProduction())
	if err := run(log); err != nil {
		log.Error("cannot run", zap.Error(err))
		os.Exit(1)
	}
}

func run(log *zap.Logger) error {
	host := system.New(node.EVESystem())
	n, err := node.NewEVE(host, node.Options{Log: log, Extend: func(b *fsm.Builder[actions.EVE]) { extend(b, host.Kubernetes) }})
	if err != nil {
		return err // the host is no EVE node, or the table has a flaw
	}
	lock, err := system.Lock(node.LockFile)
	if err != nil {
		return err
	}
	defer lock.Close()

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE) // outlive a terminal or a log collector
	go n.Serve(ctx)                                                         // for noderunner status, wait, retry, pause and resume
	n.Run(ctx)
	return nil
}
