//go:build linux

package cli

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"reflect"
	"time"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/cli/internal/config"
	"github.com/nodefsm/nodefsm/runner/cli/internal/events"
	"github.com/nodefsm/nodefsm/runner/cli/internal/metrics"
	"github.com/nodefsm/nodefsm/runner/cli/internal/newlog"
	"github.com/nodefsm/nodefsm/runner/node"
)

// rereadEvery is how often a configuration is read again that cannot be used, or has just changed.
const rereadEvery = time.Second

// daemon is a node with all that tells of it: its log, metrics and Events, and on
// EVE the controller's lines.
type daemon struct {
	site    site
	host    actions.Host
	profile profile
	chosen  configFlags
	// config asks for nothing if there is a configErr.
	config    config.Config
	configErr error

	node    *node.Node
	log     *zap.Logger
	metrics *metrics.Exporter
	events  *events.Poster
	teller  *newlog.Teller
}

// outputs are where a daemon's lines go. The controller's must not block.
type outputs struct {
	controller io.Writer
	logs       []io.Writer
}

// newDaemon touches nothing.
func newDaemon(s site, p profile, chosen configFlags, opts node.Options, out outputs) (*daemon, error) {
	host := s.host(p.System)
	d := &daemon{site: s, host: host, profile: p, chosen: chosen, metrics: metrics.New(host.Clock, p.machine())}
	d.log = newLog(d.redact, out.logs...)
	d.events, d.teller = events.New(host, p.machine().Name(), d.log), newlog.New(host, p.machine().Name(), out.controller)
	d.config, d.configErr = d.readConfig()
	if d.configErr != nil {
		opts.BadConfig = &node.BadConfig{File: chosen.name(), Err: d.configErr}
	} else {
		opts.Settings, opts.Deadlines = &d.config.Settings, d.config.Deadlines
	}
	opts.Log, opts.Observer = d.log, func(e runner.Entry) {
		d.metrics.Observe(e)
		d.events.Observe(e)
		d.teller.Observe(e)
	}
	var err error
	d.node, err = p.New(host, opts)
	return d, err
}

func (d *daemon) readConfig() (config.Config, error) {
	if info, err := d.chosen.place(d.host.FS).Stat(d.chosen.name()); err == nil && !info.Mode().IsRegular() {
		return config.Config{}, fmt.Errorf("%s: not a regular file, which each runner could read again", d.chosen.name())
	}
	_, cfg, err := d.chosen.load(d.site)
	return cfg, err
}

func (d *daemon) redact(text string) string {
	if d.node == nil { // it is being assembled, and has read no secret
		return text
	}
	return d.node.Redact(text)
}

// run runs the node until ctx ends, or until it is time for a new daemon.
func (d *daemon) run(ctx context.Context) (renew bool) {
	running, stop := context.WithCancel(ctx)
	defer stop()
	if d.configErr != nil {
		d.log.Error("the configuration cannot be used; the node only runs what it has installed", zap.Error(d.configErr))
	}
	if d.configErr != nil || d.profile.FileIsWish {
		d.host.Clock.Go(func() {
			defer stop()
			d.awaitOtherConfig(running)
		})
	}
	if d.config.Events && d.host.Kubernetes != nil {
		d.host.Clock.Go(func() { d.events.Run(running, d.node.Status) })
	}
	if d.profile.Announces {
		d.host.Clock.Go(func() {
			d.teller.Run(running, d.node.Status, func(s node.Status) { leaveReports(d.host, d.profile, d.site.liveLook(s)) })
		})
	}
	if address := d.config.Metrics.Address; address != "" {
		go metrics.Serve(running, d.host.Clock, address, d.metrics.Handler(d.node.Status), func(err error) {
			d.log.Warn("cannot serve metrics, will retry", zap.Error(err))
		})
	}
	d.node.Run(running)
	if ctx.Err() == nil {
		d.log.Info("the configuration has changed; a new runner takes over")
		return true
	}
	d.log.Info("the runner stops, and leaves the services running")
	return false
}

// awaitOtherConfig returns once the file says something else, and has said so
// twice: an editor may empty it first, and an empty file is valid.
func (d *daemon) awaitOtherConfig(ctx context.Context) {
	var changed actions.Signal
	file, _ := filepath.Abs(d.chosen.name()) // without a watch, it is read each minute
	_ = d.host.Watcher.Watch(ctx, []string{file}, &changed)
	last, lastErr := d.config, fmt.Sprint(d.configErr)
	for ctx.Err() == nil {
		wake := changed.Next()
		cfg, err := d.readConfig()
		says := func(c config.Config, text string) bool { return fmt.Sprint(err) == text && reflect.DeepEqual(cfg, c) }
		switch same := says(d.config, fmt.Sprint(d.configErr)); {
		case same && d.configErr == nil:
			d.host.Clock.Wait(ctx, time.Minute, wake)
		case !same && says(last, lastErr):
			return
		default:
			d.host.Clock.Wait(ctx, rereadEvery, nil)
		}
		last, lastErr = cfg, fmt.Sprint(err)
	}
}
