// Package maintenance is the host's side of a maintenance round. It talks to
// nodemaint through two annotations on the node's own Node.
package maintenance

import (
	"context"
	"errors"
	"path"
	"sync/atomic"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/boot"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const (
	// requestKey holds the ID of the boot that asks. An approval is for that boot
	// alone, so any reboot or power cut spends it.
	requestKey  = "nodefsm.github.io/reboot-required"
	approvalKey = "nodefsm.github.io/reboot-approved"

	stateLabel, inMaintenance = "cloud.sap/maintenance-state", "in-maintenance"
)

// Steps implements [actions.Maintainer].
type Steps struct {
	*device.Device
	// approved is true only while RequestReboot runs, and so is never stale.
	approved atomic.Bool
}

// Request observes the sentinel, and the answer to it.
func (s *Steps) Request() actions.RebootRequest {
	if !s.Settings.Maintenance.Reboot {
		return actions.RebootRequest{}
	}
	info, err := s.FS.Lstat(s.Settings.Maintenance.Sentinel)
	needed := err == nil && !info.IsDir()
	return actions.RebootRequest{Enabled: true, Needed: needed, Approved: needed && s.approved.Load()}
}

// RequestReboot implements [actions.Maintainer].
func (s *Steps) RequestReboot(ctx context.Context) error {
	defer s.approved.Store(false)
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var changed actions.Signal
	s.Kubernetes.Watch(ctx, kube.Only(s.node()), &changed)
	return actions.Await(ctx, s.Clock, &changed, time.Minute, func() string {
		approved, err := s.ask(ctx)
		if s.approved.Swap(approved) != approved {
			s.Changes.Notify()
		}
		if approved {
			return "the lifecycle to start the approved reboot"
		}
		return kube.Explain("a maintenance profile to approve a reboot", err)
	})
}

// ask makes this boot's request, unless it stands, and returns the answer.
func (s *Steps) ask(ctx context.Context) (approved bool, err error) {
	id := s.BootID()
	if id == "" {
		return false, boot.ErrNoBootID
	}
	node, err := kube.Get[kube.Node](ctx, s.Kubernetes, s.node())
	if err != nil {
		return false, err
	}
	// An approval outside maintenance was left by a profile that has been detached.
	approved = node.Annotations[approvalKey] == "true"
	if node.Annotations[requestKey] == id && (!approved || node.Labels[stateLabel] == inMaintenance) {
		return approved, nil
	}
	return false, s.endRound(ctx, &id)
}

// ReleaseReboot implements [actions.Maintainer].
func (s *Steps) ReleaseReboot(ctx context.Context) error {
	node, err := kube.Get[kube.Node](ctx, s.Kubernetes, s.node())
	if err != nil || node.Annotations[requestKey] == "" && node.Annotations[approvalKey] == "" {
		return kube.IgnoreNotFound(err)
	}
	return s.endRound(ctx, nil)
}

// endRound removes the approval, which tells the profile that the node is back,
// and leaves the given request or none. A Ready from before the reboot does not count.
func (s *Steps) endRound(ctx context.Context, request *string) error {
	if err := kube.AwaitNodeReady(ctx, s.Host, s.Identity().Node, s.BootID()); err != nil {
		return err
	}
	return kube.Set(ctx, s.Kubernetes, s.node(), map[string]*string{requestKey: request, approvalKey: nil}, "metadata", "annotations")
}

// RebootForMaintenance implements [actions.Maintainer].
func (s *Steps) RebootForMaintenance(ctx context.Context) error {
	machine := boot.Steps{Device: s.Device}
	if rebooted, err := machine.Rebooted(); rebooted || err != nil {
		return err
	}
	// A sentinel that outlasted the reboot would ask for another, without end.
	sentinel := s.Settings.Maintenance.Sentinel
	if err := errors.Join(files.IgnoreMissing(s.FS.Remove(sentinel)), files.IgnoreMissing(files.Sync(s.FS, path.Dir(sentinel)))); err != nil {
		return err
	}
	return machine.RebootFor(ctx, "maintenance, asked for by "+sentinel)
}

func (s *Steps) node() actions.Ref { return kube.NodeRef(s.Identity().Node) }
