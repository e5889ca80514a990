// Package device is what all steps of an EVE node share: the host, the settings,
// the node's identity and memory, its paths and its markers.
package device

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/aside"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/k3s"
)

// Device is one EVE node. It is safe for concurrent use.
type Device struct {
	actions.Host
	actions.Recall
	Settings actions.Settings
	Log      *zap.Logger
	// Copied says that the files are a copy of a node's, in which /var/lib is its own.
	Copied bool

	mu       sync.Mutex
	aside    *aside.Place
	identity Identity
	shipped  atomic.Pointer[Shipped]
	sampled  sync.Map    // see looksCopied
	sawApril atomic.Bool // since that edition's topic can vanish for a while
	foreign  bool        // see FacesForeignCluster
}

// Identity is who the node is. It is fixed for one boot.
type Identity struct {
	// DeviceName is the controller's, and Node the Kubernetes name made from it.
	DeviceName, Node string
	UUID             string
}

// Identity returns what [Device.SetIdentity] was given.
func (d *Device) Identity() Identity {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.identity
}

// SetIdentity is called once the node knows who it is.
func (d *Device) SetIdentity(id Identity) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.identity = id
}

// BootID identifies this boot.
func (d *Device) BootID() string { return d.Text(actions.BootIDFile) }

// WantsKubeVirt reports whether a standalone node like this one has KubeVirt and CDI.
func (d *Device) WantsKubeVirt() bool { return d.Settings.AddOns.KubeVirt && d.Arch == "amd64" }

// Run runs a program for at most limit, and returns its output.
func (d *Device) Run(ctx context.Context, limit time.Duration, c actions.Command) ([]byte, error) {
	ctx, cancel := actions.WithTimeout(ctx, d.Clock, limit)
	defer cancel()
	output, err := d.Launcher.Run(ctx, c)
	if exit, ok := errors.AsType[*actions.ExitError](err); ok {
		exit.Stderr = d.Redact(exit.Stderr)
	}
	return output, err
}

// Report tells the controller how an update goes, unless it was told the same
// last time. A first install is not shown as an update.
func (d *Device) Report(ctx context.Context, c pillar.Component, p pillar.Progress, failure string) error {
	status := pillar.UpdateStatus{Component: c, Progress: p, Generation: d.Versions().Components, Error: d.Redact(failure)}
	if last, _ := pillar.ReadUpdateStatus(d.FS); last == status || !d.Has(AppliedVersion) {
		return nil
	}
	_, err := d.Run(ctx, time.Minute, status.Publish(d.Identity().DeviceName))
	return err
}

// Breakpoint returns nil, or what the node waits for while an operator's
// breakpoint of this name is set.
func (d *Device) Breakpoint(name string) error {
	if file := BreakpointDir + "/wait_" + name; files.Present(d.FS, file) {
		return actions.BreakpointSet.Errorf("the breakpoint %s to be removed", file)
	}
	return nil
}

// Await is [actions.Await] for what is announced through Changes.
func (d *Device) Await(ctx context.Context, recheck time.Duration, missing func() string) error {
	return actions.Await(ctx, d.Clock, d.Changes, recheck, missing)
}

// Redact implements [actions.Observer].
func (d *Device) Redact(text string) string {
	if text == "" {
		return ""
	}
	return Layout().Redact(d.FS, text, d.Tokens()...)
}

// Tokens returns those of the wanted cluster and of the last one. What cannot be
// read cannot have been used.
func (d *Device) Tokens() []k3s.Token {
	saved, _ := d.SavedJoin()
	return []k3s.Token{pillar.ReadToken(d.FS), saved.Token}
}

// Tolerate logs the failure of something that must not keep k3s down, as most
// writes to a full disk must not.
func (d *Device) Tolerate(what string, err error) {
	if err != nil {
		d.Log.Warn("going on without", zap.String("what", what), zap.Error(err))
	}
}
