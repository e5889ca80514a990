package addons

import (
	"cmp"
	"context"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const cdiNamespace = "cdi"

func (s *Steps) cdi() addOn {
	return addOn{
		AddOn: actions.AddOn{
			Name: "cdi", Loss: "CDI does not work yet, so no image can be imported into a volume.",
			Wanted: when(s.wantsKubeVirt), Apply: onHost(s.InstallCDI), Remove: onHost(s.RemoveCDI),
			Missing: func(ctx context.Context, _ actions.Host) string { return s.undeployed(ctx, cdi()) },
			Watches: []actions.Query{kube.Only(cdi().object)},
		},
		supply: s.supplyCDI, marker: device.KubeVirtDone,
		release: func() component { return component{pillar.CDI, cdi().operator, s.d.Versions().CDI} },
		footprint: footprint{
			roots: []actions.Ref{cdi().operator, cdi().object},
			lacks: func(ctx context.Context) string {
				return s.idle(ctx, kube.Deployment, cdiNamespace, cdi().operator.Name, "cdi-deployment")
			},
			manifests: func(version string) []string { return []string{s.cdiFileOf(version, "cdi-operator.yaml").kept()} },
			complete:  s.completeCDI,
		},
	}
}

func (s *Steps) completeCDI(ctx context.Context, version string, _ []string) (kube.Manifest, error) {
	operator, err := s.download(ctx, s.cdiFileOf(version, "cdi-operator.yaml"))
	if err != nil {
		return nil, err
	}
	object, err := s.download(ctx, s.cdiFileOf(version, "cdi-cr.yaml"))
	return append(operator, object...), err
}

func cdi() operated {
	return operated{
		object:   actions.Ref{Kind: "cdi.kubevirt.io/v1beta1/CDI", Name: "cdi"},
		operator: actions.Ref{Kind: kube.Deployment, Namespace: cdiNamespace, Name: "cdi-operator"},
	}
}

func (s *Steps) cdiFile(name string) published { return s.cdiFileOf("", name) }

// cdiFileOf takes no version for the one that the node is to have.
func (s *Steps) cdiFileOf(version, name string) published {
	return release(s.d.Settings.URLs.CDI, cmp.Or(version, s.d.Versions().CDI), name)
}

// InstallCDI applies CDI.
func (s *Steps) InstallCDI(ctx context.Context) error {
	if s.d.Has(device.KubeVirtDone) {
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
	return s.setImportProxy(ctx)
}

// RemoveCDI deletes CDI.
func (s *Steps) RemoveCDI(ctx context.Context) error {
	if err := s.d.Unmark(device.KubeVirtDone); err != nil {
		return err
	}
	if installed, err := s.hasNamespace(ctx, cdiNamespace); !installed {
		return err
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
