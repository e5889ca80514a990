package addons

import (
	"context"
	"slices"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/internal/kube"
)

const (
	kubeVirtNamespace    = "kubevirt"
	kubeVirtOperatorFile = "/etc/kubevirt-operator.yaml"
	kubeVirtFeaturesFile = "/etc/kubevirt-features.yaml"
	kubeVirtReplicas     = 3
	cdiNamespace         = "cdi"
)

// operated is an add-on whose operator installs it as one object says.
type operated struct{ object, operator actions.Ref }

func kubeVirt() operated {
	return operated{
		object:   actions.Ref{Kind: "kubevirt.io/v1/KubeVirt", Namespace: kubeVirtNamespace, Name: "kubevirt"},
		operator: actions.Ref{Kind: kube.Deployment, Namespace: kubeVirtNamespace, Name: "virt-operator"},
	}
}

func cdi() operated {
	return operated{
		object:   actions.Ref{Kind: "cdi.kubevirt.io/v1beta1/CDI", Name: "cdi"},
		operator: actions.Ref{Kind: kube.Deployment, Namespace: cdiNamespace, Name: "cdi-operator"},
	}
}

func (s *Steps) cdiFile(name string) published {
	return release(s.d.Settings.URLs.CDI, s.d.Settings.Versions.CDI, name)
}

// needs reports whether KubeVirt or CDI has yet to be installed. Their marker
// alone does not tell: cluster-init.sh sets it after a failed attempt too.
func (s *Steps) needs(ctx context.Context, addOn operated) (bool, error) {
	if !s.wantsKubeVirt() || !s.d.Has(device.KubeVirtDone) {
		return s.wantsKubeVirt(), nil
	}
	exists, err := kube.Exists(ctx, s.d.Kubernetes, addOn.object)
	return !exists && err == nil, err
}

// InstallKubeVirt applies KubeVirt, with EVE's operator and features.
func (s *Steps) InstallKubeVirt(ctx context.Context) error {
	if needed, err := s.needs(ctx, kubeVirt()); !needed {
		return err
	}
	features, err := s.read(kubeVirtFeaturesFile)
	if err != nil {
		return err
	}
	if err := s.applyFiles(ctx, kubeVirtOperatorFile); err != nil {
		return err
	}
	if err := s.applyPublished(ctx, release(s.d.Settings.URLs.KubeVirt, s.d.Settings.Versions.KubeVirt, "kubevirt-cr.yaml")); err != nil {
		return err
	}
	if err := s.scaleKubeVirt(ctx, kubeVirtReplicas); err != nil {
		return err
	}
	if err := features.Patch(ctx, s.d.Kubernetes); err != nil {
		return err
	}
	return s.d.Sync()
}

func (s *Steps) scaleKubeVirt(ctx context.Context, replicas int) error {
	if err := kube.Set(ctx, s.d.Kubernetes, kubeVirt().operator, replicas, "spec", "replicas"); err != nil {
		return err
	}
	return kube.Set(ctx, s.d.Kubernetes, kubeVirt().object, replicas, "spec", "infra", "replicas")
}

// InstallCDI applies CDI, and sets the marker that it shares with KubeVirt.
func (s *Steps) InstallCDI(ctx context.Context) error {
	if needed, err := s.needs(ctx, cdi()); !needed {
		return err
	}
	for _, name := range []string{"cdi-operator.yaml", "cdi-cr.yaml"} {
		if err := s.applyPublished(ctx, s.cdiFile(name)); err != nil {
			return err
		}
	}
	if err := s.setImportProxy(ctx); err != nil {
		return err
	}
	return s.d.Mark(device.KubeVirtDone)
}

// KeepFeatureGates gives a KubeVirt from an older release today's feature gates,
// once. The features file will not do, since it also resets the permitted devices.
func (s *Steps) KeepFeatureGates(ctx context.Context) error {
	if !s.wantsKubeVirt() || s.d.Has(device.GatesMigrated) {
		return nil
	}
	object, err := kube.Get[struct {
		Spec struct {
			Configuration struct {
				DeveloperConfiguration struct{ FeatureGates []string }
			}
		}
	}](ctx, s.d.Kubernetes, kubeVirt().object)
	if err != nil {
		return kube.IgnoreNotFound(err)
	}
	if !slices.Contains(object.Spec.Configuration.DeveloperConfiguration.FeatureGates, "CPUManager") {
		gates := []string{"HostDisk", "Snapshot", "HostDevices", "GPU", "VideoConfig", "CPUManager"}
		if err := kube.Set(ctx, s.d.Kubernetes, kubeVirt().object, gates, "spec", "configuration", "developerConfiguration", "featureGates"); err != nil {
			return err
		}
	}
	return s.d.Mark(device.GatesMigrated)
}
