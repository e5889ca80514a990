package addons

import (
	"context"
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const (
	longhornConsentFile = "/etc/longhorn_uninstall_settings.yaml"
	// uninstallTries is how often the job is run, before the removal goes on by force.
	uninstallTries = 3
)

func (s *Steps) longhornUninstaller() published {
	return release(s.d.Settings.URLs.Longhorn, s.d.Versions().Longhorn, "uninstall/uninstall.yaml")
}

// UninstallLonghorn has Longhorn's own job take its volumes down in good order.
// If that cannot be started or keeps failing, [Steps.RemoveLonghorn] does without.
func (s *Steps) UninstallLonghorn(ctx context.Context) error {
	if err := s.d.Unmark(device.LonghornDone); err != nil {
		return err
	}
	job := longhornRef(kube.Job, "longhorn-uninstall")
	started, err := kube.Exists(ctx, s.d.Kubernetes, job)
	if err != nil {
		return err
	}
	if !started {
		if installed, err := kube.Exists(ctx, s.d.Kubernetes, longhornRef(kube.DaemonSet, longhornManager)); !installed {
			return err
		}
		err = s.startUninstaller(ctx)
	}
	if err == nil {
		err = s.awaitJob(ctx, job)
	}
	for tries := 1; errors.Is(err, errFinal) && tries < uninstallTries; tries++ {
		s.d.Log.Warn("running Longhorn's uninstall job again", zap.Error(err))
		err = s.rerunUninstaller(ctx, job)
	}
	return s.goOn(ctx, err)
}

func (s *Steps) rerunUninstaller(ctx context.Context, job actions.Ref) error {
	if err := s.insist(ctx, operatorLimit, func() string {
		return input.Missing("the failed job to be deleted", kube.Delete(ctx, s.d.Kubernetes, job))
	}); err != nil {
		return err
	}
	if err := kube.AwaitGone(ctx, s.d.Host, operatorLimit, job); err != nil {
		return err
	}
	if err := s.startUninstaller(ctx); err != nil {
		return err
	}
	return s.awaitJob(ctx, job)
}

func (s *Steps) startUninstaller(ctx context.Context) error {
	return s.insist(ctx, operatorLimit, func() string {
		err := s.applyFiles(ctx, longhornConsentFile)
		if err == nil {
			err = s.applyPublished(ctx, s.longhornUninstaller())
		}
		return input.Missing("Longhorn's uninstall job to be started", err)
	})
}

func (s *Steps) awaitJob(ctx context.Context, ref actions.Ref) error {
	var failure error
	err := s.await(ctx, uninstallLimit, func() string {
		job, err := kube.Get[struct {
			Status struct {
				Succeeded  int
				Conditions kube.Conditions
			}
		}](ctx, s.d.Kubernetes, ref)
		if job.Status.Conditions.Hold("Failed") {
			failure = fmt.Errorf("%v %w", ref, errFinal)
		} else if job.Status.Succeeded == 0 {
			return kube.Explain(ref.String()+" to finish", err)
		}
		return ""
	}, kube.Only(ref))
	return errors.Join(err, failure)
}

// RemoveLonghorn deletes what is left of Longhorn, and its storage classes.
func (s *Steps) RemoveLonghorn(ctx context.Context) error {
	if err := s.d.Unmark(device.LonghornDone); err != nil {
		return err
	}
	if err := s.dropStorageManifests(ctx); err != nil {
		return err
	}
	m, err := s.longhornManifest()
	if files.IgnoreMissing(err) != nil {
		return err
	}
	uninstaller, _ := s.read(s.longhornUninstaller().kept()) // if it was not downloaded, it was not applied
	if err := s.purge(ctx, longhornNamespace, append(m, uninstaller...)); err != nil {
		return err
	}
	classes, err := kube.List[struct {
		kube.Object
		Provisioner string
	}](ctx, s.d.Kubernetes, actions.Query{Kind: kube.StorageClass})
	for _, class := range classes {
		if class.Provisioner == "driver.longhorn.io" {
			err = errors.Join(err, kube.Delete(ctx, s.d.Kubernetes, class.Ref(kube.StorageClass)))
		}
	}
	return err
}
