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
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/cluster"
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

	metrics *metrics
	// current is nil in a follower.
	current atomic.Pointer[term]

	mu     sync.Mutex
	text   []byte
	loaded *maintconfig.Config
	// invalid is what is wrong with text, or with reading it.
	invalid error
}

// Run serves HTTP on the listener and takes its turns as leader, until ctx ends.
func (c *Controller) Run(ctx context.Context, listener net.Listener) error {
	c.metrics = newMetrics()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	server := &http.Server{Handler: c.handler(), ReadHeaderTimeout: 10 * time.Second}
	served := make(chan error, 1)
	go func() {
		served <- server.Serve(listener)
		cancel()
	}()
	go wait.Until(func() { c.config() }, time.Second, ctx.Done())

	_, port, err := net.SplitHostPort(listener.Addr().String())
	for err == nil && ctx.Err() == nil {
		err = c.campaign(ctx, port)
	}
	server.Close()
	if failure := <-served; !errors.Is(failure, http.ErrServerClosed) {
		return failure
	}
	return err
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
		c.loaded, err = maintconfig.Parse(c.ConfigFile, text, os.Getenv)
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
	c.metrics.configValid.Set(1)
	c.Log.Info("config loaded", zap.String("file", c.ConfigFile), zap.Strings("warnings", c.loaded.Warnings))
	for name := range c.loaded.Profiles {
		c.metrics.transitionFailures.WithLabelValues(name) // so that the first failure is an increase
	}
	if t := c.current.Load(); t != nil {
		t.wake(func(*cluster.Node) bool { return true })
	}
	return c.loaded
}
