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
	"github.com/nodefsm/nodefsm/actions/internal/input"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const (
	updater    = "/usr/bin/update-component"
	updaterLog = device.LogDir + "/upgrade-component.log"
	// versionsFile takes the place of the image's list, which may be stale.
	versionsFile = actions.RunDir + "/expected_versions.yaml"

	checkLimit = 2 * time.Minute
	readyLimit = 10 * time.Minute
)

// component is an add-on that has releases.
type component struct {
	name pillar.Component
	// workload tells the release by the tag of its image.
	workload actions.Ref
	wanted   string
}

func (s *Steps) components() (all []component) {
	for _, a := range s.addOns() {
		if a.release != nil {
			all = append(all, a.release())
		}
	}
	return all
}

// standing counts KubeVirt as behind until its operator has replaced its workloads too.
func (s *Steps) standing(ctx context.Context, c component) (standing, error) {
	standing, err := s.standingOf(ctx, c.workload, c.wanted)
	if c.name != pillar.KubeVirt || standing != level || err != nil {
		return standing, err
	}
	object, err := kube.Get[struct {
		Status struct{ ObservedKubeVirtVersion string }
	}](ctx, s.api(), kubeVirt().object)
	return compare(object.Status.ObservedKubeVirtVersion, c.wanted), kube.IgnoreNotFound(err)
}

// componentsDue reports whether the add-ons are of an older generation than the image's.
func (s *Steps) componentsDue() bool {
	return s.d.Number(device.AppliedVersion) < s.d.Versions().Components && files.Present(s.d.FS, updater)
}

// generationDue is [Steps.componentsDue] but for a first install, which is no update.
func (s *Steps) generationDue() bool { return s.d.Has(device.AppliedVersion) && s.componentsDue() }

// updatesComponents reports whether that is this node's business: if it is standalone
// or in a replicated cluster.
func (s *Steps) updatesComponents() (bool, error) {
	clusterType, err := s.clusterType()
	return err == nil && clusterType == actions.ReplicatedCluster && files.Present(s.d.FS, updater), err
}

// toUpdate returns the components but for those that have yet to work.
func (s *Steps) toUpdate() ([]component, error) {
	missing, err := s.missing()
	return slices.DeleteFunc(s.components(), func(c component) bool {
		return slices.ContainsFunc(missing, func(a addOn) bool { return a.Name == string(c.name) })
	}), files.IgnoreMissing(err)
}

// updateDue reports whether the generation or one of the components is behind.
func (s *Steps) updateDue(ctx context.Context) (bool, error) {
	components, err := s.toUpdate()
	if err != nil || s.generationDue() {
		return err == nil, err
	}
	for _, c := range components {
		if standing, err := s.standing(ctx, c); err != nil || standing == behind {
			return err == nil, err
		}
	}
	return false, nil
}

// CheckComponents implements [actions.ComponentUpdater]. It also records the
// generation of a first install.
func (s *Steps) CheckComponents(ctx context.Context) error {
	updates, err := s.updatesComponents()
	due := false
	if updates {
		due, err = s.updateDue(ctx)
	}
	if err != nil {
		return err
	}
	if s.update.setDue(due); due {
		return nil
	}
	if updates && s.componentsDue() {
		return s.recordGeneration()
	}
	return errors.Join(s.endK3sUpdate(ctx), s.endAddOnUpdate(ctx))
}

// BeginComponentUpdate implements [actions.ComponentUpdater].
func (s *Steps) BeginComponentUpdate(ctx context.Context) error {
	return s.update.step(ctx, func(ctx context.Context) error {
		return s.awaitCheck(ctx, "the API to list a Node", "--check-api-ready")
	})
}

// UpdateComponent implements [actions.ComponentUpdater].
func (s *Steps) UpdateComponent(ctx context.Context, name string) error {
	return s.update.step(ctx, func(ctx context.Context) error {
		components, err := s.toUpdate()
		i := slices.IndexFunc(components, func(c component) bool { return string(c.name) == name })
		if err != nil || i < 0 {
			return err
		}
		if installed, err := s.hasNamespace(ctx, components[i].workload.Namespace); !installed {
			return err
		}
		if err := s.listVersions(); err != nil { // a reboot loses the list
			return err
		}
		if err := s.updateComponent(ctx, components[i]); err != nil {
			return err
		}
		s.upgrading.Store(nil)
		return nil
	})
}

// FinishComponentUpdate implements [actions.ComponentUpdater].
func (s *Steps) FinishComponentUpdate(ctx context.Context) error {
	return s.update.step(ctx, func(ctx context.Context) error {
		if err := s.endUpdating(ctx); err != nil {
			return err
		}
		if err := s.recordGeneration(); err != nil {
			return err
		}
		s.update.finish(s.d.Clock, jobRest)
		return nil
	})
}

// PostponeComponentUpdate implements [actions.ComponentUpdater].
func (s *Steps) PostponeComponentUpdate(ctx context.Context) error {
	s.update.postpone(s.d.Clock)
	if name := s.upgrading.Swap(nil); name != nil {
		s.d.Tolerate("a report of the failed upgrade", s.d.Report(ctx, *name, pillar.Failed, "error in "+updaterLog))
	}
	return nil
}

func (s *Steps) recordGeneration() error {
	if err := s.d.Sync(); err != nil {
		return err
	}
	return s.d.Note(device.AppliedVersion, strconv.Itoa(max(s.d.Number(device.AppliedVersion), s.d.Versions().Components)))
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
	s.upgrading.Store(&c.name)
	actions.Progressed(ctx)
	if err := s.following(ctx, "the upgrade of "+string(c.name), func(ctx context.Context) error { return s.upgrade(ctx, c) }); err != nil {
		return fmt.Errorf("the upgrade of %s %w (see %s): %w", c.name, errFinal, updaterLog, err)
	}
	return s.d.Report(ctx, c.name, pillar.Completed, "")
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

func (s *Steps) runUpdater(ctx context.Context, limit time.Duration, args ...string) error {
	_, err := s.d.Run(ctx, limit, actions.Command{Path: updater, Args: args, Env: append(s.d.ProxyEnv(), kubeconfigEnv)})
	return err
}

// awaitCheck waits until one of the updater's checks succeeds.
func (s *Steps) awaitCheck(ctx context.Context, what string, args ...string) error {
	return s.insist(ctx, readyLimit, func() string { return input.Missing(what, s.runUpdater(ctx, checkLimit, args...)) })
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
