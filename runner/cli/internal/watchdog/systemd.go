//go:build linux

package watchdog

import (
	"context"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

// assumeService returns the role of a runner that systemd has started with a watchdog. A second
// watchdog would hide the runner from that one.
func assumeService() (role Role, ok bool) {
	patience, _ := daemon.SdWatchdogEnabled(false) // what cannot be read is none
	return Role{Runner: true, Service: true, Patience: patience}, patience > 0
}

// serveSystemd says that the runner is ready once, and that it is alive for as long as it is not stuck.
func (r Role) serveSystemd(ctx context.Context, busy func() time.Duration) {
	for state := daemon.SdNotifyReady; ctx.Err() == nil; state = daemon.SdNotifyWatchdog {
		if busy() < r.Patience {
			_, _ = daemon.SdNotify(false, state) // failing that, systemd replaces us
		}
		select {
		case <-ctx.Done():
		case <-time.After(r.Patience / beats):
		}
	}
}
