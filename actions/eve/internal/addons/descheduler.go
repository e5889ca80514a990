package addons

import (
	"context"
	"errors"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/kube"
)

const (
	deschedulerRolesFile  = "/etc/descheduler_rbac.yaml"
	deschedulerPolicyFile = "/etc/descheduler-policy-configmap.yaml"
	deschedulerJobFile    = "/etc/descheduler-job.yaml"

	deschedulerRan device.Marker = device.RunDir + "/descheduler-ran"
)

// InstallDescheduler applies what the descheduler's job needs.
func (s *Steps) InstallDescheduler(ctx context.Context) error {
	if !s.wantsDescheduler() {
		return nil
	}
	if err := s.applyFiles(ctx, deschedulerRolesFile, deschedulerPolicyFile); err != nil {
		return err
	}
	return s.d.Sync()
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

// KeepRoles applies the image's roles for the debug user and the descheduler,
// which may differ from those of the image that installed the node.
func (s *Steps) KeepRoles(ctx context.Context) error {
	err := s.applyDebugRoles(ctx)
	if s.wantsDescheduler() {
		err = errors.Join(err, s.applyFiles(ctx, deschedulerRolesFile, deschedulerPolicyFile))
	}
	return err
}

// RunDescheduler brings applications back to this node, once in each boot, as
// soon as it can run them. Releases without the job leave that to zedkube.
func (s *Steps) RunDescheduler(ctx context.Context) error {
	if !s.d.Settings.AddOns.Descheduler || s.d.Has(deschedulerRan) || !files.Present(s.d.FS, deschedulerJobFile) || s.componentsDue() {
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

// longhornServes reports whether Longhorn's DaemonSets are ready, or the cluster has no Longhorn.
func (s *Steps) longhornServes(ctx context.Context) (bool, error) {
	if managed, err := s.manages(ctx, longhornNamespace); !managed {
		return err == nil, err
	}
	missing, err := s.longhornDaemonSets(ctx)
	return missing == "", err
}
