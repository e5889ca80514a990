// Package controller runs the maintenance profiles of a cluster's nodes.
//
// A [Controller] campaigns for a Lease. While it holds it, a term watches the
// nodes and gives each a pass: a step of each of its profiles on a draft of the
// node, which is then saved by a patch that applies to that version alone.
package controller

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/cluster"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/notify"
)

// Controller is one replica. Set its exported fields, then call Run once.
type Controller struct {
	Client     kubernetes.Interface
	Log        *zap.Logger
	ConfigFile string
	// Namespace holds the leader's Lease, which lasts for LeaseDuration.
	Namespace     string
	LeaseDuration time.Duration
	// Host is the name or address at which the other replicas reach this one.
	Host string
	// LastScrape is how long Run may wait at its end for the metrics to be collected.
	LastScrape time.Duration

	metrics *metrics
	// current is nil in a follower.
	current atomic.Pointer[term]

	mu     sync.Mutex
	text   []byte
	loaded *maintconfig.Config
	// invalid is what is wrong with text, or with reading it.
	invalid error
}

// Loader returns the way to read a config file for a controller.
func Loader() maintconfig.Loader {
	return maintconfig.Loader{Getenv: os.Getenv, Fields: reflect.TypeFor[notify.Fields]()}
}

// Run serves HTTP and takes its turns as leader, until ctx ends. The listeners
// for probes serve nothing else.
func (c *Controller) Run(ctx context.Context, listener net.Listener, probes ...net.Listener) (err error) {
	c.metrics = newMetrics(c)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	serve := func(l net.Listener, handler http.Handler) *http.Server {
		server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
		go func() { cancel(serveError{server.Serve(l)}) }()
		return server
	}
	defer shutDown(serve(listener, c.handler()))
	for _, l := range probes {
		defer shutDown(serve(l, probeHandler()))
	}
	go wait.Until(func() { c.config() }, time.Second, ctx.Done())

	_, port, err := net.SplitHostPort(listener.Addr().String())
	for err == nil && ctx.Err() == nil {
		err = c.campaign(ctx, port)
	}
	if failure, ok := errors.AsType[serveError](context.Cause(ctx)); ok {
		return failure
	}
	c.awaitScrape()
	return err
}

type serveError struct{ error }

// shutDown lets the answers that are under way finish, for a moment.
func shutDown(server *http.Server) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if server.Shutdown(ctx) != nil {
		server.Close()
	}
}

// awaitScrape keeps the shuffles of a leader that has drained its own node from being lost.
func (c *Controller) awaitScrape() {
	if s := c.metrics.shuffles; s.scraped.Load() && s.fresh.Load() {
		c.Log.Info("waiting for a last scrape of the metrics", zap.Duration("timeout", c.LastScrape))
		for deadline := time.Now().Add(c.LastScrape); s.fresh.Load() && time.Now().Before(deadline); {
			time.Sleep(100 * time.Millisecond)
		}
	}
}

// config returns what the file says now, or nil while it is invalid. To read and
// compare it costs microseconds, and notices every way of replacing a file.
func (c *Controller) config() *maintconfig.Config {
	c.mu.Lock()
	defer c.mu.Unlock()
	text, err := maintconfig.ReadFile(c.ConfigFile)
	if err == nil && c.text != nil && bytes.Equal(text, c.text) {
		return c.loaded
	}
	c.text, c.loaded = text, nil
	if err == nil {
		c.loaded, err = Loader().Parse(c.ConfigFile, text)
	}
	if err != nil {
		if c.invalid == nil || c.invalid.Error() != err.Error() {
			c.Log.Error("invalid config; no node moves until it is corrected", zap.Error(err))
		}
		c.invalid = err
		c.metrics.configValid.Set(0)
		return nil
	}
	c.invalid = nil
	c.metrics.configured(c.loaded)
	c.Log.Info("config loaded", zap.String("file", c.ConfigFile), zap.Strings("warnings", c.loaded.Warnings))
	if len(c.loaded.Faults) > 0 {
		c.Log.Error("unusable instances; the profiles that name them are held", zap.Strings("faults", c.loaded.Faults))
	}
	if t := c.current.Load(); t != nil {
		t.wake(func(*cluster.Node) bool { return true })
	}
	return c.loaded
}
