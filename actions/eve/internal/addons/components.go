package addons

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/kube"
)

const (
	updater    = "/usr/bin/update-component"
	updaterLog = device.LogDir + "/upgrade-component.log"
	// versionsFile takes the place of the image's list, which may be stale.
	versionsFile = device.RunDir + "/expected_versions.yaml"

	checkLimit = 2 * time.Minute
	readyLimit = 10 * time.Minute
	// upgradeLimit runs only while no image is arriving.
	upgradeLimit = 30 * time.Minute
	// upgradePause follows a failed upgrade, so that the controller gets to show the failure.
	upgradePause = 15 * time.Minute
)

// failedUpdate is the last upgrade that failed, and the uptime at which it did.
type failedUpdate struct {
	err error
	at  time.Duration
}

// component is an add-on that has releases.
type component struct {
	name pillar.Component
	// workload tells the release by the tag of its image.
	workload actions.Ref
	wanted   string
}

func (s *Steps) components() []component {
	return []component{
		{pillar.Multus, multusDaemonSet(), s.d.Shipped().Multus},
		{pillar.KubeVirt, kubeVirt().operator, s.kubeVirtTarget()},
		{pillar.CDI, cdi().operator, s.d.Versions().CDI},
		{pillar.Longhorn, longhornRef(kube.DaemonSet, longhornManager), s.longhornVersion()},
	}
}

// kubeVirtTarget returns the image's release, the only one that has an operator
// fit for EVE, or "" if the configuration keeps the node below it.
func (s *Steps) kubeVirtTarget() string {
	shipped := s.d.Shipped().KubeVirt
	if compare(s.d.Versions().KubeVirt, shipped) == behind {
		return ""
	}
	return shipped
}

// standing counts KubeVirt as behind until its operator has replaced its workloads too.
func (s *Steps) standing(ctx context.Context, c component) (standing, error) {
	standing, err := s.standingOf(ctx, c.workload, c.wanted)
	if c.name != pillar.KubeVirt || standing != level || err != nil {
		return standing, err
	}
	object, err := kube.Get[struct {
		Status struct{ ObservedKubeVirtVersion string }
	}](ctx, s.d.Kubernetes, kubeVirt().object)
	return compare(object.Status.ObservedKubeVirtVersion, c.wanted), kube.IgnoreNotFound(err)
}

// componentsDue reports whether the add-ons are of an older generation than the image's.
func (s *Steps) componentsDue() bool {
	return s.d.Number(device.AppliedVersion) < s.d.Versions().Components && files.Present(s.d.FS, updater)
}

// toUpdate returns the components but for those that have yet to work, and whether
// the generation or one of them is behind.
func (s *Steps) toUpdate(ctx context.Context) (components []component, due bool, err error) {
	missing, err := s.missing()
	if files.IgnoreMissing(err) != nil {
		return nil, false, err
	}
	due = s.componentsDue()
	for _, c := range s.components() {
		if slices.ContainsFunc(missing, func(a addOn) bool { return a.name == addOnName(c.name) }) {
			continue
		}
		standing, err := s.standing(ctx, c)
		if err != nil {
			return nil, false, err
		}
		components, due = append(components, c), due || standing == behind
	}
	return components, due, nil
}

// UpdateComponents brings the add-ons of a standalone node or a replicated
// cluster up to the image's versions, and tells the controller how that goes.
func (s *Steps) UpdateComponents(ctx context.Context) error {
	clusterType, err := s.clusterType()
	if err != nil {
		return err
	}
	if clusterType != actions.ReplicatedCluster || !files.Present(s.d.FS, updater) {
		return errors.Join(s.endK3sUpdate(ctx), s.endAddOnUpdate(ctx))
	}
	components, due, err := s.toUpdate(ctx)
	if !due {
		if err == nil {
			err = s.endAddOnUpdate(ctx)
		}
		return errors.Join(err, s.endK3sUpdate(ctx))
	}
	if last := s.failedUpdate.Load(); last != nil && s.d.Clock.Uptime()-last.at < upgradePause {
		return last.err
	}
	if err := s.passBreakpoint(ctx, "update_cluster_pre"); err != nil {
		return err
	}
	if err := s.listVersions(); err != nil {
		return err
	}
	if err := s.awaitCheck(ctx, "the API to list a Node", "--check-api-ready"); err != nil {
		return err
	}
	for _, c := range components {
		installed, err := s.hasNamespace(ctx, c.workload.Namespace)
		if installed {
			err = s.updateComponent(ctx, c)
		}
		if err != nil {
			return err
		}
	}
	if err := errors.Join(s.endUpdating(ctx), s.d.Sync()); err != nil {
		return err
	}
	generation := max(s.d.Number(device.AppliedVersion), s.d.Versions().Components)
	if err := s.d.Note(device.AppliedVersion, strconv.Itoa(generation)); err != nil {
		return err
	}
	return s.passBreakpoint(ctx, "update_cluster_post")
}

func (s *Steps) listVersions() error {
	var list []byte
	for _, c := range s.components() {
		list = fmt.Appendf(list, "%s: %s\n", c.name, c.wanted)
	}
	return files.Update(s.d.FS, versionsFile, list, 0o644)
}

func (c component) args(action string) []string {
	return []string{"--versions-file", versionsFile, "--component", string(c.name), action}
}

func (s *Steps) updateComponent(ctx context.Context, c component) error {
	standing, err := s.standing(ctx, c)
	if err != nil {
		return err
	} else if standing == ahead || c.name == pillar.KubeVirt && c.wanted == "" {
		return s.d.Report(ctx, c.name, pillar.Completed, "")
	}
	if err := s.awaitCheck(ctx, string(c.name)+" to be ready for its update", c.args("--check-comp-ready")...); err != nil {
		return err
	}
	err = s.runUpdater(ctx, checkLimit, c.args("--compare")...)
	_, differs := errors.AsType[*actions.ExitError](err)
	switch {
	case err != nil && !differs:
		return err
	case !differs && standing == level:
		return s.d.Report(ctx, c.name, pillar.Completed, "")
	}
	if err := s.d.Report(ctx, c.name, pillar.InProgress, ""); err != nil {
		return err
	}
	err = s.patiently(ctx, upgradeLimit, "the upgrade of "+string(c.name), func(ctx context.Context) error { return s.upgrade(ctx, c) })
	switch {
	case err == nil:
		return s.d.Report(ctx, c.name, pillar.Completed, "")
	case ctx.Err() != nil: // interrupted, which says nothing of the upgrade
		return context.Cause(ctx)
	}
	err = fmt.Errorf("upgrade %s (see %s): %w", c.name, updaterLog, err)
	s.failedUpdate.Store(&failedUpdate{err, s.d.Clock.Uptime()})
	return errors.Join(err, s.d.Report(ctx, c.name, pillar.Failed, "error in "+updaterLog))
}

// upgrade returns once the cluster shows the new release. The updater also
// succeeds if it has refused, and before KubeVirt's workloads are replaced.
func (s *Steps) upgrade(ctx context.Context, c component) (err error) {
	switch {
	case c.name == pillar.Multus: // its manifest needs the node's address filled in
		err = s.applyMultus(ctx)
	case c.name == pillar.KubeVirt && s.d.Shipped().Stale: // that image's updater would fetch upstream's operator
		err = s.applyKubeVirtOperator(ctx)
	default:
		err = s.runUpdater(ctx, actions.Forever, c.args("--upgrade")...)
	}
	if err == nil && c.name == pillar.KubeVirt {
		err = s.rescaleKubeVirtOperator(ctx)
	}
	for err == nil {
		if standing, err := s.standing(ctx, c); err == nil && standing != behind {
			return nil
		}
		err = actions.Sleep(ctx, s.d.Clock, 2*time.Second)
	}
	return err
}

// rescaleKubeVirtOperator gives the operator as many replicas as the rest of
// KubeVirt has, in place of its manifest's.
func (s *Steps) rescaleKubeVirtOperator(ctx context.Context) error {
	object, err := kube.Get[struct {
		Spec struct{ Infra struct{ Replicas int } }
	}](ctx, s.d.Kubernetes, kubeVirt().object)
	if err != nil || object.Spec.Infra.Replicas == 0 {
		return err
	}
	return kube.Set(ctx, s.d.Kubernetes, kubeVirt().operator, object.Spec.Infra.Replicas, "spec", "replicas")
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

// endAddOnUpdate ends "updating" when no add-on is behind, whatever was last reported
// of one. Its operator, or a peer, may have finished what the chore did not see through.
func (s *Steps) endAddOnUpdate(ctx context.Context) error {
	status, _ := pillar.ReadUpdateStatus(s.d.FS) // without one, nothing is shown
	ofAddOn := slices.Contains([]pillar.Component{pillar.Multus, pillar.KubeVirt, pillar.CDI, pillar.Longhorn}, status.Component)
	if !ofAddOn || status.Component == pillar.Longhorn && status.Progress == pillar.Completed {
		return nil
	}
	return s.endUpdating(ctx)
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
