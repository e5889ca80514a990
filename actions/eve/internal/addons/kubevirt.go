package addons

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/internal/kube"
)

const (
	kubeVirtNamespace    = "kubevirt"
	kubeVirtOperatorFile = device.KubeVirtOperatorFile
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

func virtHandler() actions.Ref {
	return actions.Ref{Kind: kube.DaemonSet, Namespace: kubeVirtNamespace, Name: "virt-handler"}
}

func cdi() operated {
	return operated{
		object:   actions.Ref{Kind: "cdi.kubevirt.io/v1beta1/CDI", Name: "cdi"},
		operator: actions.Ref{Kind: kube.Deployment, Namespace: cdiNamespace, Name: "cdi-operator"},
	}
}

func (s *Steps) cdiFile(name string) published {
	return release(s.d.Settings.URLs.CDI, s.d.Versions().CDI, name)
}

// undeployed names what an add-on waits for, unless its operator reports it as deployed.
func (s *Steps) undeployed(ctx context.Context, addOn operated) string {
	object, err := kube.Get[struct{ Status struct{ Phase string } }](ctx, s.d.Kubernetes, addOn.object)
	if object.Status.Phase == "Deployed" {
		return ""
	}
	return cmp.Or(kube.NotUp(ctx, s.d.Kubernetes, addOn.operator), kube.Explain(addOn.object.String()+" to be Deployed", err))
}

// InstallKubeVirt applies KubeVirt, with EVE's operator and features.
// [Steps.AwaitAddOns] sets the marker, which it shares with CDI.
func (s *Steps) InstallKubeVirt(ctx context.Context) error {
	if !s.wantsKubeVirt() || s.d.Has(device.KubeVirtDone) {
		return nil
	}
	return s.applyKubeVirt(ctx)
}

func (s *Steps) supplyKubeVirt(ctx context.Context) error {
	if due, err := s.toSupply(ctx, kubeVirt().object, kubeVirt().operator, s.kubeVirtTarget()); !due {
		return err
	}
	return s.applyKubeVirt(ctx)
}

// applyKubeVirt applies the KubeVirt object last and whole, so that it vouches for the rest.
func (s *Steps) applyKubeVirt(ctx context.Context) error {
	features, err := s.read(kubeVirtFeaturesFile)
	if err != nil {
		return err
	}
	if err := s.applyKubeVirtOperator(ctx); err != nil {
		return err
	}
	if err := kube.Set(ctx, s.d.Kubernetes, kubeVirt().operator, kubeVirtReplicas, "spec", "replicas"); err != nil {
		return err
	}
	m, err := s.download(ctx, release(s.d.Settings.URLs.KubeVirt, s.d.Versions().KubeVirt, "kubevirt-cr.yaml"))
	if err != nil {
		return err
	}
	replicas := kube.Item{Ref: kubeVirt().object, JSON: fmt.Appendf(nil, `{"spec": {"infra": {"replicas": %d}}}`, kubeVirtReplicas)}
	for _, patch := range append(features, replicas) {
		if i := slices.Index(m.Refs(), patch.Ref); i < 0 {
			m = slices.Insert(m, 0, patch)
		} else if m[i], err = m[i].Merged(patch.JSON); err != nil {
			return err
		}
	}
	if err := m.Apply(ctx, s.d.Host); err != nil {
		return err
	}
	return s.d.Sync()
}

func (s *Steps) applyKubeVirtOperator(ctx context.Context) error {
	m, err := s.read(kubeVirtOperatorFile)
	if err != nil {
		return err
	}
	return s.applyForward(ctx, m)
}

func (s *Steps) scaleKubeVirt(ctx context.Context, replicas int) error {
	if err := kube.Set(ctx, s.d.Kubernetes, kubeVirt().operator, replicas, "spec", "replicas"); err != nil {
		return err
	}
	return kube.Set(ctx, s.d.Kubernetes, kubeVirt().object, replicas, "spec", "infra", "replicas")
}

// InstallCDI applies CDI.
func (s *Steps) InstallCDI(ctx context.Context) error {
	if !s.wantsKubeVirt() || s.d.Has(device.KubeVirtDone) {
		return nil
	}
	return s.applyCDI(ctx)
}

func (s *Steps) supplyCDI(ctx context.Context) error {
	if due, err := s.toSupply(ctx, cdi().object, cdi().operator, s.d.Versions().CDI); !due {
		return err
	}
	return s.applyCDI(ctx)
}

func (s *Steps) applyCDI(ctx context.Context) error {
	for _, name := range []string{"cdi-operator.yaml", "cdi-cr.yaml"} {
		if err := s.applyPublished(ctx, s.cdiFile(name)); err != nil {
			return err
		}
	}
	if err := s.setImportProxy(ctx); err != nil {
		return err
	}
	return s.d.Sync()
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
