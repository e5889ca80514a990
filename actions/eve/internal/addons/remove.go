package addons

import (
	"context"
	"errors"
	"strings"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/kube"
)

const longhornConsentFile = "/etc/longhorn_uninstall_settings.yaml"

// RemoveDescheduler is the first removal, so it marks the node as one that only
// a return to its snapshot makes standalone again.
func (s *Steps) RemoveDescheduler(ctx context.Context) error {
	if err := s.mark(device.ClusterMode); err != nil {
		return err
	}
	// An image without the job's manifest may follow one that has run it.
	if err := kube.Delete(ctx, s.d.Kubernetes, actions.Ref{Kind: kube.Job, Namespace: systemNamespace, Name: "descheduler-job"}); err != nil {
		return err
	}
	for _, name := range []string{deschedulerJobFile, deschedulerPolicyFile, deschedulerRolesFile} {
		m, err := s.read(name)
		if files.IgnoreMissing(err) != nil {
			return err
		}
		if err := m.Delete(ctx, s.d.Kubernetes); err != nil {
			return err
		}
	}
	return s.d.Sync()
}

func (s *Steps) longhornUninstaller() published {
	return release(s.d.Settings.URLs.Longhorn, s.d.Versions().Longhorn, "uninstall/uninstall.yaml")
}

// UninstallLonghorn has Longhorn's own job take its volumes down in good order.
// If that cannot be started or does not succeed, [Steps.RemoveLonghorn] does without.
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
	if err := s.goOn(ctx, err); err != nil {
		return err
	}
	return s.d.Sync()
}

func (s *Steps) startUninstaller(ctx context.Context) error {
	return s.insist(ctx, operatorLimit, func() string {
		err := s.applyFiles(ctx, longhornConsentFile)
		if err == nil {
			err = s.applyPublished(ctx, s.longhornUninstaller())
		}
		return device.Missing("Longhorn's uninstall job to be started", err)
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
			failure = errors.New(ref.String() + " failed")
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
	return errors.Join(err, s.d.Sync())
}

// RemoveCDI deletes CDI.
func (s *Steps) RemoveCDI(ctx context.Context) error {
	if err := s.d.Unmark(device.KubeVirtDone); err != nil {
		return err
	}
	if installed, err := s.hasNamespace(ctx, cdiNamespace); !installed {
		return errors.Join(err, s.d.Sync())
	}
	m, err := s.download(ctx, s.cdiFile("cdi-operator.yaml"))
	if err != nil {
		// cluster-init.sh kept no copy. The namespace and the definition hold all but two roles.
		s.d.Log.Warn("removing CDI without its manifest", zap.Error(err))
		m = kube.Manifest{kube.Bare(actions.Ref{Kind: kube.CRD, Name: "cdis.cdi.kubevirt.io"})}
	}
	if err := s.dismiss(ctx, cdi()); err != nil {
		return err
	}
	return s.purge(ctx, cdiNamespace, m)
}

// RemoveKubeVirt deletes KubeVirt and its labels on the Nodes.
func (s *Steps) RemoveKubeVirt(ctx context.Context) error {
	if err := s.d.Unmark(device.KubeVirtDone); err != nil {
		return err
	}
	m, err := s.read(kubeVirtOperatorFile)
	if files.IgnoreMissing(err) != nil {
		return err
	}
	if err := s.dismiss(ctx, kubeVirt()); err != nil {
		return err
	}
	m = append(m,
		kube.Bare(actions.Ref{Kind: kube.MutatingWebhook, Name: "virt-api-mutator"}),
		kube.Bare(actions.Ref{Kind: kube.ValidatingWebhook, Name: "virt-operator-validator"}),
		kube.Bare(actions.Ref{Kind: kube.ValidatingWebhook, Name: "virt-api-validator"}),
	)
	if err := s.purge(ctx, kubeVirtNamespace, m); err != nil {
		return err
	}
	nodes, err := kube.Nodes(ctx, s.d.Kubernetes)
	for _, node := range nodes {
		removals := map[string]*string{}
		for key := range node.Labels {
			if strings.Contains(key, "kubevirt.io") {
				removals[key] = nil
			}
		}
		if len(removals) > 0 {
			err = errors.Join(err, kube.Set(ctx, s.d.Kubernetes, kube.NodeRef(node.Name), removals, "metadata", "labels"))
		}
	}
	return errors.Join(err, s.d.Sync())
}

// RemoveMultus deletes Multus, but not the applications' namespace. It is the
// last removal, so it declares base mode.
func (s *Steps) RemoveMultus(ctx context.Context) error {
	if err := s.d.Unmark(device.MultusDone); err != nil {
		return err
	}
	m, err := s.read(multusFile)
	if err != nil {
		return err
	}
	if err := m.Delete(ctx, s.d.Kubernetes); err != nil {
		return err
	}
	if err := s.awaitPurged(ctx, m.Refs(kube.CRD)); err != nil {
		return err
	}
	return s.d.Mark(device.StorageRemoved, device.BaseMode)
}
