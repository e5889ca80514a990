package addons

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const (
	kubeVIPRolesFile = "/etc/kubevip-sa.yaml"
	kubeVIPPodsFile  = "/etc/kubevip-ds.yaml"
	// kubeVIPChanging is in the marker while what is applied is not known.
	kubeVIPChanging = "changing"
)

// KeepKubeVIP has the image's kube-vip, or a newer one, serve the addresses that
// pillar names, and removes it when there are none any more. Pillar names them
// only to a founder, of a base cluster or of one with native orchestration.
func (s *Steps) KeepKubeVIP(ctx context.Context) error {
	if !s.d.Memory().Stage.Clustered() || !files.Present(s.d.FS, kubeVIPPodsFile) {
		return nil
	}
	join, err := s.d.Join()
	if err != nil {
		return err
	}
	balancer, wanted := join.LoadBalancer, ""
	if balancer.Interface != "" && balancer.IPPrefix != "" {
		if _, err := netip.ParsePrefix(balancer.IPPrefix); err != nil {
			return fmt.Errorf("%s: LBInterfaces: %w", actions.ClusterStatusTopic, err)
		}
		wanted = balancer.Interface + " " + balancer.IPPrefix
	}
	applied := s.d.Text(string(device.KubeVIPApplied)) == wanted
	if applied && wanted == "" {
		return nil
	}
	m, err := s.kubeVIPManifest(balancer)
	if err != nil {
		return err
	}
	if applied {
		absent, err := absentOf(ctx, s.api(), m.Refs(kube.DaemonSet, kube.Deployment))
		if err != nil {
			return err
		}
		if standing, err := s.standingAgainst(ctx, m); err != nil || standing != behind && len(absent) == 0 {
			return err
		}
	}
	if err := s.d.Note(device.KubeVIPApplied, kubeVIPChanging); err != nil {
		return err
	}
	if wanted == "" {
		if err := m.Delete(ctx, s.d.Kubernetes); err != nil {
			return err
		}
		return s.d.Unmark(device.KubeVIPApplied)
	}
	if err := s.applyForward(ctx, m); err != nil {
		return err
	}
	return s.d.Note(device.KubeVIPApplied, wanted)
}

func (s *Steps) kubeVIPManifest(balancer pillar.LoadBalancer) (kube.Manifest, error) {
	m, err := s.read(kubeVIPRolesFile, kubeVIPPodsFile)
	if err != nil {
		return nil, err
	}
	data := map[string]string{"cidr-global": balancer.IPPrefix, "interface-global": balancer.Interface}
	m = slices.Insert(m, 0, kube.NewItem(actions.Ref{Kind: kube.ConfigMap, Namespace: systemNamespace, Name: "kubevip"}, map[string]any{"data": data}))
	return m, stamp(m, fmt.Sprint(data))
}
