package addons

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const (
	kubeVirtNamespace    = "kubevirt"
	kubeVirtOperatorFile = device.KubeVirtOperatorFile
	kubeVirtFeaturesFile = "/etc/kubevirt-features.yaml"
	kubeVirtReplicas     = 3
)

func (s *Steps) kubeVirt() addOn {
	return addOn{
		AddOn: actions.AddOn{
			Name: "kubevirt", Loss: "KubeVirt does not work yet, so no virtual machine can run.",
			Wanted: when(s.wantsKubeVirt), Files: []string{kubeVirtOperatorFile, kubeVirtFeaturesFile, bootArchive},
			Apply: onHost(s.InstallKubeVirt), Remove: onHost(s.RemoveKubeVirt),
			Missing: func(ctx context.Context, _ actions.Host) string { return s.undeployed(ctx, kubeVirt()) },
			Watches: []actions.Query{kube.Only(kubeVirt().object)},
		},
		supply: s.supplyKubeVirt, marker: device.KubeVirtDone,
		release: func() component { return component{pillar.KubeVirt, kubeVirt().operator, s.kubeVirtTarget()} },
		footprint: footprint{
			roots: []actions.Ref{kubeVirt().operator, kubeVirt().object}, lacks: s.kubeVirtLacks,
			manifests: shippedAs(func() string { return s.d.Shipped().KubeVirt }, kubeVirtOperatorFile), complete: s.completeKubeVirt,
		},
	}
}

func (s *Steps) kubeVirtLacks(ctx context.Context) string {
	return kube.All(s.idle(ctx, kube.Deployment, kubeVirtNamespace, "virt-"), s.idle(ctx, kube.DaemonSet, kubeVirtNamespace, virtHandler().Name))
}

// completeKubeVirt needs no download: the published KubeVirt object holds only defaults.
func (s *Steps) completeKubeVirt(_ context.Context, _ string, names []string) (kube.Manifest, error) {
	operator, err := s.read(names...)
	if err != nil {
		return nil, err
	}
	if i := slices.Index(operator.Refs(), kubeVirt().operator); i >= 0 {
		if operator[i], err = operator[i].Merged(fmt.Appendf(nil, `{"spec": {"replicas": %d}}`, kubeVirtReplicas)); err != nil {
			return nil, err
		}
	}
	object, err := s.withFeatures(kube.Manifest{kube.Bare(kubeVirt().object)})
	return append(operator, object...), err
}

func (s *Steps) wantsKubeVirt() bool { return s.d.WantsKubeVirt() && !s.d.InBaseMode() }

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
	if s.d.Has(device.KubeVirtDone) {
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

func (s *Steps) kubeVirtObject() published {
	return release(s.d.Settings.URLs.KubeVirt, s.d.Versions().KubeVirt, "kubevirt-cr.yaml")
}

// applyKubeVirt applies the KubeVirt object last and whole, so that it vouches for the rest.
func (s *Steps) applyKubeVirt(ctx context.Context) error {
	if err := s.applyKubeVirtOperator(ctx); err != nil {
		return err
	}
	if err := kube.Set(ctx, s.d.Kubernetes, kubeVirt().operator, kubeVirtReplicas, "spec", "replicas"); err != nil {
		return err
	}
	m, err := s.download(ctx, s.kubeVirtObject())
	if err != nil {
		return err
	}
	if m, err = s.withFeatures(m); err != nil {
		return err
	}
	return m.Apply(ctx, s.d.Host)
}

// withFeatures gives the manifest of the KubeVirt object EVE's features and replicas.
func (s *Steps) withFeatures(m kube.Manifest) (kube.Manifest, error) {
	features, err := s.read(kubeVirtFeaturesFile)
	if err != nil {
		return nil, err
	}
	replicas := kube.Item{Ref: kubeVirt().object, JSON: fmt.Appendf(nil, `{"spec": {"infra": {"replicas": %d}}}`, kubeVirtReplicas)}
	for _, patch := range append(features, replicas) {
		if i := slices.Index(m.Refs(), patch.Ref); i < 0 {
			m = slices.Insert(m, 0, patch)
		} else if m[i], err = m[i].Merged(patch.JSON); err != nil {
			return nil, err
		}
	}
	return m, nil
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

// kubeVirtTarget returns the image's release, the only one that has an operator
// fit for EVE, or "" if the configuration keeps the node below it.
func (s *Steps) kubeVirtTarget() string {
	shipped := s.d.Shipped().KubeVirt
	if compare(s.d.Versions().KubeVirt, shipped) == behind {
		return ""
	}
	return shipped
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
	return err
}
