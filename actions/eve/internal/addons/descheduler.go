package addons

import (
	"context"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const (
	deschedulerRolesFile  = "/etc/descheduler_rbac.yaml"
	deschedulerPolicyFile = "/etc/descheduler-policy-configmap.yaml"
	deschedulerJobFile    = "/etc/descheduler-job.yaml"

	deschedulerRan device.Marker = actions.RunDir + "/descheduler-ran"
)

func (s *Steps) descheduler() addOn {
	return addOn{
		AddOn: actions.AddOn{
			Name: "descheduler", Loss: "The descheduler is not installed yet, so applications do not move back to this node.",
			Wanted: when(func() bool { return s.d.Settings.AddOns.Descheduler && !s.d.InBaseMode() }),
			Files:  []string{deschedulerRolesFile, deschedulerPolicyFile},
			Apply:  onHost(s.InstallDescheduler), Refresh: onHost(s.InstallDescheduler), Missing: onHost(s.deschedulerLacks),
			Tend: onHost(s.RunDescheduler), Remove: onHost(s.RemoveDescheduler),
		},
		supply: s.supplyDescheduler, tended: true,
		footprint: footprint{manifests: shippedAs(nil, deschedulerRolesFile, deschedulerPolicyFile)},
	}
}

// InstallDescheduler applies what the descheduler's job needs.
func (s *Steps) InstallDescheduler(ctx context.Context) error {
	return s.applyFiles(ctx, deschedulerRolesFile, deschedulerPolicyFile)
}

func (s *Steps) supplyDescheduler(ctx context.Context) error {
	if s.deschedulerLacks(ctx) == "" {
		return nil
	}
	return s.InstallDescheduler(ctx)
}

// deschedulerLacks goes by the policy, which is applied last.
func (s *Steps) deschedulerLacks(ctx context.Context) string {
	const what = "the descheduler's policy"
	policy, err := s.read(deschedulerPolicyFile)
	if err == nil {
		_, err = s.d.Kubernetes.Get(ctx, policy[len(policy)-1].Ref)
	}
	if err != nil {
		return kube.Explain(what, err)
	}
	return ""
}

// RunDescheduler brings applications back to this node, once in each boot, as
// soon as it can run them. Releases without the job leave that to zedkube.
func (s *Steps) RunDescheduler(ctx context.Context) error {
	if s.d.Has(deschedulerRan) || !files.Present(s.d.FS, deschedulerJobFile) || s.componentsDue() {
		return nil
	}
	if clusterType, err := s.clusterType(); err != nil || clusterType != actions.ReplicatedCluster {
		return err
	}
	if able, err := s.canRunApplications(ctx); !able {
		return err
	}
	job, err := s.read(deschedulerJobFile)
	if err != nil {
		return err
	}
	if err := job.Delete(ctx, s.d.Kubernetes); err != nil {
		return err
	}
	if err := kube.AwaitGone(ctx, s.d.Host, time.Minute, job.Refs()...); err != nil {
		return err
	}
	if err := s.applyFiles(ctx, deschedulerRolesFile, deschedulerPolicyFile, deschedulerJobFile); err != nil {
		return err
	}
	return s.d.Mark(deschedulerRan)
}

func (s *Steps) canRunApplications(ctx context.Context) (bool, error) {
	node, err := kube.Get[kube.Node](ctx, s.d.Kubernetes, s.nodeRef())
	if !node.Ready || node.BootID != s.d.BootID() || node.Cordoned {
		return false, err
	}
	if serves, err := s.longhornServes(ctx); !serves {
		return false, err
	}
	if managed, err := s.manages(ctx, kubeVirtNamespace); !managed {
		return err == nil, err
	}
	handler, err := kube.Get[kube.Workload](ctx, s.d.Kubernetes, virtHandler())
	return handler.Up(), kube.IgnoreNotFound(err)
}

// RemoveDescheduler deletes its job, policy and roles.
func (s *Steps) RemoveDescheduler(ctx context.Context) error {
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
	return nil
}
