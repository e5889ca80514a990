// Package k3s installs, configures, starts and updates k3s and the daemons that
// come with it.
package k3s

import (
	"context"
	"sync"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/kube"
)

// probation is how long k3s must stay healthy to prove a change. Its API can
// answer before its kubelet has rejected the configuration.
const probation = 15 * time.Second

// Steps implements [actions.Installer], [actions.Updater], [actions.Overrider]
// and [actions.Referee], and declares the daemons.
type Steps struct {
	*device.Device

	cni sync.Mutex // one copy of the CNI programs at a time

	mu        sync.Mutex
	lastStart start
	answer    answer
	watch     watch
	// setbacks counts the failures of slow work, see patiently.
	setbacks int
}

// New returns the steps.
func New(d *device.Device) *Steps { return &Steps{Device: d} }

// VerifyK3s implements [actions.Updater]. The runner cancels it if k3s fails meanwhile.
func (s *Steps) VerifyK3s(ctx context.Context) error {
	var first bool
	s.noteWatch(func(w *watch) { first, w.answered = !w.answered, true })
	if first {
		actions.Progressed(ctx) // only once, or a k3s that keeps restarting would never time out
	}
	if err := kube.AwaitHeartbeat(ctx, s.Host, s.Identity().Node, s.last().at); err != nil {
		return err
	}
	actions.Waiting(ctx, "k3s to stay healthy for "+probation.String())
	if err := actions.Sleep(ctx, s.Clock, probation); err != nil {
		return err
	}
	return s.Kubernetes.Ready(ctx)
}
