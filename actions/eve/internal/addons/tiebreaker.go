package addons

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/internal/kube"
)

const (
	tieBreakerLabel = "tie-breaker-node"
	// tieBreakerDone is on every Node once all is done. A replacement Node lacks
	// it, which has it all done again.
	tieBreakerDone = "tie-breaker-config-applied"
	// workers is how many Nodes there are beside a tie-breaker.
	workers    = 2
	drainLimit = 10 * time.Minute
)

// KeepTieBreaker moves all work off this node if it is the third of a cluster
// and there only for etcd's quorum.
func (s *Steps) KeepTieBreaker(ctx context.Context) error {
	nodes, err := s.tieToBreak(ctx)
	if len(nodes) == 0 {
		return err
	}
	own := s.d.Identity().Node
	for _, node := range nodes {
		err := kube.Set(ctx, s.d.Kubernetes, kube.NodeRef(node.Name), map[string]any{
			"metadata": map[string]any{"labels": map[string]any{tieBreakerLabel: strconv.FormatBool(node.Name == own), tieBreakerDone: nil}},
			"spec":     map[string]bool{"unschedulable": node.Name == own},
		})
		if err != nil {
			return err
		}
	}
	if !s.d.InBaseMode() {
		if err := s.moveAddOns(ctx); err != nil {
			return err
		}
	}
	if err := kube.Drain(ctx, s.d.Host, drainLimit, own); err != nil {
		return err
	}
	for _, node := range nodes {
		if err := kube.Set(ctx, s.d.Kubernetes, kube.NodeRef(node.Name), "1", "metadata", "labels", tieBreakerDone); err != nil {
			return err
		}
	}
	return nil
}

// tieToBreak returns the cluster's Nodes if this one is to be set up as their
// tie-breaker now, and else none.
func (s *Steps) tieToBreak(ctx context.Context) ([]kube.Node, error) {
	if !s.d.Memory().Stage.Clustered() || !s.d.Has(device.LabelsDone) {
		return nil, nil
	}
	id := s.d.Identity()
	if join, err := s.d.Join(); err != nil || !strings.EqualFold(join.TieBreaker, id.UUID) {
		return nil, err
	}
	nodes, err := kube.Nodes(ctx, s.d.Kubernetes)
	own := slices.IndexFunc(nodes, func(n kube.Node) bool { return n.Name == id.Node })
	if len(nodes) != workers+1 || own < 0 || !slices.ContainsFunc(nodes, func(n kube.Node) bool { return n.Labels[tieBreakerDone] != "1" }) {
		return nil, err
	}
	// Only what exists can be moved. Once begun, the move itself unsettles the add-ons.
	if nodes[own].Labels[tieBreakerLabel] != "true" {
		if missing, err := s.missingDaemonSets(ctx); missing != "" || err != nil {
			return nil, err
		}
	}
	return nodes, nil
}

// moveAddOns confines the add-ons that the cluster has to the other two Nodes.
func (s *Steps) moveAddOns(ctx context.Context) error {
	if err := kube.IgnoreNotFound(s.scaleKubeVirt(ctx, workers)); err != nil {
		return err
	}
	if err := s.retireLonghornNode(ctx); err != nil {
		return err
	}
	for _, q := range []actions.Query{
		{Kind: kube.DaemonSet, Namespace: kubeVirtNamespace}, {Kind: kube.Deployment, Namespace: cdiNamespace}, inLonghorn(kube.DaemonSet),
	} {
		workloads, err := kube.List[kube.Object](ctx, s.d.Kubernetes, q)
		if err != nil {
			return err
		}
		for _, w := range workloads {
			if err := kube.Set(ctx, s.d.Kubernetes, w.Ref(q.Kind), "false", "spec", "template", "spec", "nodeSelector", tieBreakerLabel); err != nil {
				return err
			}
		}
	}
	return nil
}

// retireLonghornNode has Longhorn move its replicas off this node, and do with
// one of each CSI controller for each other node.
func (s *Steps) retireLonghornNode(ctx context.Context) error {
	if managed, err := s.manages(ctx, longhornNamespace); !managed {
		return err
	}
	ref := longhornRef(longhornNodeKind, s.d.Identity().Node)
	node, err := kube.Get[longhornNode](ctx, s.d.Kubernetes, ref)
	if err != nil {
		return err
	}
	disks := map[string]map[string]bool{}
	for name := range node.Spec.Disks {
		disks[name] = map[string]bool{"allowScheduling": false, "evictionRequested": true}
	}
	if err := kube.Set(ctx, s.d.Kubernetes, ref, map[string]any{"allowScheduling": false, "evictionRequested": true, "disks": disks}, "spec"); err != nil {
		return err
	}
	for _, name := range []string{"csi-attacher", "csi-provisioner", "csi-resizer", "csi-snapshotter"} {
		if err := kube.Set(ctx, s.d.Kubernetes, longhornRef(kube.Deployment, name), workers, "spec", "replicas"); err != nil {
			return err
		}
	}
	return nil
}
