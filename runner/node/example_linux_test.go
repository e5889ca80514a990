package node_test

import (
	"context"
	"os/signal"
	"syscall"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions/system"
	"github.com/nodefsm/nodefsm/runner/node"
)

func runNode(ctx context.Context, log *zap.Logger) error {
	n, err := node.EVE().New(system.New(node.EVESystem()), node.Options{Log: log})
	if err != nil {
		return err // the host is no EVE node, or the machine has a flaw
	}
	lock, err := system.Lock(node.LockFile)
	if err != nil {
		return err // another runner has the node
	}
	defer lock.Close()
	go n.Serve(ctx) // for noderunner status, wait, retry, pause and resume
	n.Run(ctx)
	return nil
}

// A program with commands and a log of its own runs an EVE node.
func ExampleProfile_New() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	log := zap.Must(zap.NewProduction())
	if err := runNode(ctx, log); err != nil {
		log.Error("cannot run", zap.Error(err))
	}
}
