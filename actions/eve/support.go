package eve

import (
	"context"
	"errors"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/daemon"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/eve/internal/server"
	"github.com/nodefsm/nodefsm/actions/files"
)

// Support is what an operator's tools do on a node, beside its runner or
// without one. Only the methods that stop and start k3s change anything.
type Support struct {
	d      *device.Device
	server *server.Steps
}

// NewSupport returns the tools for a node. It touches nothing.
func NewSupport(host actions.Host, settings actions.Settings, recall actions.Recall) Support {
	d := &device.Device{Host: host, Recall: recall, Settings: settings, Log: zap.NewNop()}
	return Support{d: d, server: server.New(d)}
}

// Redact is [actions.Observer.Redact].
func (s Support) Redact(text string) string { return s.d.Redact(text) }

// HoldK3s sets the flag on which a runner stops k3s and keeps it down. That is
// the one which the node's release of EVE knows, or else the one that a reboot clears.
func (s Support) HoldK3s() error { return s.server.SetStopFlag() }

// RestartK3s is [Support.ReleaseK3s], and also has a runner restart a k3s that runs.
func (s Support) RestartK3s() error {
	return errors.Join(files.Update(s.d.FS, string(device.RestartFlag), nil, 0o644), s.ReleaseK3s())
}

// HasDaemon reports whether the image is one in which EVE's daemon had replaced its script.
func (s Support) HasDaemon() bool { return s.d.Since(device.August) }

// ReleaseK3s undoes [Support.HoldK3s], and ends k3s's back-off.
func (s Support) ReleaseK3s() error {
	return errors.Join(
		files.Update(s.d.FS, string(device.StartFlag), nil, 0o644), // first, or a quick start would leave it behind
		s.d.Unmark(device.StopFlag, device.LaterStopFlag))
}

// StopK3s ends the k3s that a runner has started and left. Beside a live runner
// it would send a second SIGTERM, on which k3s exits uncleanly.
func (s Support) StopK3s(ctx context.Context) error {
	return daemon.New(s.d.Host, s.server.Server()).Stop(ctx)
}

// K3sStatus returns the k3s that a runner has started, and the path of the stop
// flag if one holds it.
func (s Support) K3sStatus() (process actions.Process, stopFlag string) {
	return s.d.Launcher.Daemon(s.server.Server().Name).Process(), string(s.server.StopFlag())
}
