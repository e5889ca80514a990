//go:build linux

package main

import (
	"context"
	"io"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/cmd/noderunner/internal/config"
	"github.com/nodefsm/nodefsm/cmd/noderunner/internal/events"
	"github.com/nodefsm/nodefsm/cmd/noderunner/internal/metrics"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/node"
)

// daemon is a node with all that tells of it: its log, metrics and Events.
type daemon struct {
	node    *node.Node
	clock   actions.Clock
	config  config.Config
	log     *zap.Logger
	metrics *metrics.Exporter
	events  *events.Poster
}

// newDaemon touches nothing.
func newDaemon(host actions.Host, machine *fsm.Table, cfg config.Config, assemble func(node.Options) (*node.Node, error), logs ...io.Writer) (*daemon, error) {
	d := &daemon{clock: host.Clock, config: cfg, metrics: metrics.New(host.Clock, machine)}
	d.log = newLog(d.redact, logs...)
	d.events = events.New(host, machine.Name(), d.log)
	opts := cfg.Options()
	opts.Log, opts.Observer = d.log, func(e runner.Entry) {
		d.metrics.Observe(e)
		d.events.Observe(e)
	}
	var err error
	d.node, err = assemble(opts)
	return d, err
}

func (d *daemon) redact(text string) string {
	if d.node == nil { // it is being assembled, and has read no secret
		return text
	}
	return d.node.Redact(text)
}

// run runs the node until ctx ends.
func (d *daemon) run(ctx context.Context) {
	if d.config.Events {
		d.clock.Go(func() { d.events.Run(ctx, d.node.Status) })
	}
	if address := d.config.Metrics.Address; address != "" {
		go metrics.Serve(ctx, d.clock, address, d.metrics.Handler(d.node.Status), func(err error) {
			d.log.Warn("cannot serve metrics, will retry", zap.Error(err))
		})
	}
	d.node.Run(ctx)
	d.log.Info("the runner stops, and leaves the services running")
}
