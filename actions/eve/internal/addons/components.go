package addons

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	updater      = "/usr/bin/update-component"
	updaterLog   = device.LogDir + "/upgrade-component.log"
	versionsFile = "/etc/expected_versions.yaml"

	checkLimit   = 2 * time.Minute
	readyLimit   = 10 * time.Minute
	upgradeLimit = 30 * time.Minute
	// upgradePause follows a failed upgrade, so that the controller gets to show the failure.
	upgradePause = 15 * time.Minute
)

// failedUpdate is the last upgrade that failed, and the uptime at which it did.
type failedUpdate struct {
	err error
	at  time.Duration
}

// componentsDue reports whether the add-ons are of an older generation than this release's.
func (s *Steps) componentsDue() bool {
	return s.d.Number(device.AppliedVersion) < s.d.Settings.Versions.Components && files.Present(s.d.FS, updater)
}

// UpdateComponents brings the add-ons of a standalone node or a replicated
// cluster to this release's versions, and tells the controller how that goes.
func (s *Steps) UpdateComponents(ctx context.Context) error {
	clusterType, err := s.clusterType()
	if err != nil {
		return err
	}
	if clusterType != actions.ReplicatedCluster || !s.componentsDue() {
		return s.endK3sUpdate(ctx)
	}
	if last := s.failedUpdate.Load(); last != nil && s.d.Clock.Uptime()-last.at < upgradePause {
		return last.err
	}
	if err := s.passBreakpoint(ctx, "update_cluster_pre"); err != nil {
		return err
	}
	if err := s.awaitCheck(ctx, "the API to list a Node", "--check-api-ready"); err != nil {
		return err
	}
	for _, c := range []struct {
		name      pillar.Component
		namespace string
	}{{pillar.Multus, systemNamespace}, {pillar.KubeVirt, kubeVirtNamespace}, {pillar.CDI, cdiNamespace}, {pillar.Longhorn, longhornNamespace}} {
		installed, err := s.hasNamespace(ctx, c.namespace)
		if installed {
			err = s.updateComponent(ctx, c.name)
		}
		if err != nil {
			return err
		}
	}
	if err := errors.Join(s.endUpdating(ctx), s.d.Sync()); err != nil {
		return err
	}
	if err := s.d.Note(device.AppliedVersion, strconv.Itoa(s.d.Settings.Versions.Components)); err != nil {
		return err
	}
	return s.passBreakpoint(ctx, "update_cluster_post")
}

func (s *Steps) updateComponent(ctx context.Context, c pillar.Component) error {
	args := func(action string) []string {
		return []string{"--versions-file", versionsFile, "--component", string(c), action}
	}
	if err := s.awaitCheck(ctx, string(c)+" to be ready for its update", args("--check-comp-ready")...); err != nil {
		return err
	}
	err := s.runUpdater(ctx, checkLimit, args("--compare")...)
	if err == nil {
		return s.d.Report(ctx, c, pillar.Completed, "")
	} else if _, differs := errors.AsType[*actions.ExitError](err); !differs {
		return err
	}
	if err := s.d.Report(ctx, c, pillar.InProgress, ""); err != nil {
		return err
	}
	actions.Waiting(ctx, "the upgrade of "+string(c))
	err = s.runUpdater(ctx, upgradeLimit, args("--upgrade")...)
	actions.Waiting(ctx, "")
	switch {
	case err == nil:
		return s.d.Report(ctx, c, pillar.Completed, "")
	case ctx.Err() != nil: // interrupted, which says nothing of the upgrade
		return context.Cause(ctx)
	}
	err = fmt.Errorf("upgrade %s (see %s): %w", c, updaterLog, err)
	s.failedUpdate.Store(&failedUpdate{err, s.d.Clock.Uptime()})
	return errors.Join(err, s.d.Report(ctx, c, pillar.Failed, "error in "+updaterLog))
}

func (s *Steps) runUpdater(ctx context.Context, limit time.Duration, args ...string) error {
	_, err := s.d.Run(ctx, limit, actions.Command{Path: updater, Args: args, Env: append(s.d.ProxyEnv(), kubeconfigEnv)})
	return err
}

// awaitCheck waits until one of the updater's checks succeeds.
func (s *Steps) awaitCheck(ctx context.Context, what string, args ...string) error {
	return s.insist(ctx, readyLimit, func() string { return device.Missing(what, s.runUpdater(ctx, checkLimit, args...)) })
}

func (s *Steps) passBreakpoint(ctx context.Context, name string) error {
	return s.d.Await(ctx, 5*time.Second, func() string { return s.d.Breakpoint(name) })
}

// endUpdating reports the one status that the controller does not show as "updating".
func (s *Steps) endUpdating(ctx context.Context) error {
	return s.d.Report(ctx, pillar.Longhorn, pillar.Completed, "")
}

// endK3sUpdate ends "updating" once an update of k3s is reported as complete, as
// one that is called off is too.
func (s *Steps) endK3sUpdate(ctx context.Context) error {
	status, _ := pillar.ReadUpdateStatus(s.d.FS) // without one, nothing is shown
	if status.Component != pillar.K3s || status.Progress != pillar.Completed {
		return nil
	}
	return s.endUpdating(ctx)
}
