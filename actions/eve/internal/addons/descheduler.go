package addons

import (
	"context"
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
	if !s.d.Settings.AddOns.Descheduler {
		return nil
	}
	if err := s.applyFiles(ctx, deschedulerRolesFile, deschedulerPolicyFile); err != nil {
		return err
	}
	return s.d.Sync()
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
	missing, err := s.missingDaemonSets(ctx)
	return missing == "" && err == nil, err
}

// missingDaemonSets names those of Longhorn and KubeVirt that are not ready.
func (s *Steps) missingDaemonSets(ctx context.Context) (string, error) {
	if managed, err := s.manages(ctx, longhornNamespace); err != nil {
		return "", err
	} else if managed {
		if missing, err := s.longhornDaemonSets(ctx); missing != "" {
			return missing, err
		}
	}
	if managed, err := s.manages(ctx, kubeVirtNamespace); !managed {
		return "", err
	}
	handler := actions.Ref{Kind: kube.DaemonSet, Namespace: kubeVirtNamespace, Name: "virt-handler"}
	if set, err := kube.Get[kube.Workload](ctx, s.d.Kubernetes, handler); !set.Up() {
		return handler.String(), kube.IgnoreNotFound(err)
	}
	return "", nil
}
