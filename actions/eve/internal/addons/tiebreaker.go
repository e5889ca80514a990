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

	replicaKind actions.Kind = "longhorn.io/v1beta2/Replica"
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
		patch := map[string]any{
			"metadata": map[string]any{"labels": map[string]any{tieBreakerLabel: strconv.FormatBool(node.Name == own), tieBreakerDone: nil}},
		}
		// Once a peer has its label, a cordon on it is someone else's.
		if node.Name == own || node.Labels[tieBreakerLabel] != "false" {
			patch["spec"] = map[string]bool{"unschedulable": node.Name == own}
		}
		if err := kube.Set(ctx, s.d.Kubernetes, kube.NodeRef(node.Name), patch); err != nil {
			return err
		}
	}
	if err := s.vacate(ctx); err != nil {
		return err
	}
	if late, err := s.awaitsKubeVirt(ctx); late || err != nil {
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
	// Longhorn must know this node to be told to leave it. Once begun, the move itself unsettles it.
	if nodes[own].Labels[tieBreakerLabel] != "true" {
		if serves, err := s.longhornServes(ctx); !serves {
			return nil, err
		}
	}
	return nodes, nil
}

// awaitsKubeVirt reports whether KubeVirt has yet to make the workloads that are to be moved.
func (s *Steps) awaitsKubeVirt(ctx context.Context) (bool, error) {
	if managed, err := s.manages(ctx, kubeVirtNamespace); !managed {
		return false, err
	}
	exists, err := kube.Exists(ctx, s.d.Kubernetes, virtHandler())
	return !exists, err
}

// vacate empties this node, which is cordoned. The DaemonSets go last, since
// it takes them to stop a virtual machine, detach a volume or move a replica.
func (s *Steps) vacate(ctx context.Context) error {
	own := s.d.Identity().Node
	if s.d.InBaseMode() {
		return kube.Drain(ctx, s.d.Host, drainLimit, own)
	}
	if err := kube.IgnoreNotFound(s.scaleKubeVirt(ctx, workers)); err != nil {
		return err
	}
	if err := s.recallLonghorn(ctx); err != nil {
		return err
	}
	if err := kube.Drain(ctx, s.d.Host, drainLimit, own, longhornComponent+"!=instance-manager"); err != nil {
		return err
	}
	if err := s.retireLonghornNode(ctx); err != nil {
		return err
	}
	if err := kube.Drain(ctx, s.d.Host, drainLimit, own); err != nil {
		return err
	}
	return s.selectNodes(ctx, new("false"), actions.Query{Kind: kube.DaemonSet, Namespace: kubeVirtNamespace},
		actions.Query{Kind: kube.Deployment, Namespace: cdiNamespace}, inLonghorn(kube.DaemonSet))
}

// selectNodes has workloads run only on Nodes with this value of the tie-breaker's
// label, or with nil on any.
func (s *Steps) selectNodes(ctx context.Context, value *string, queries ...actions.Query) error {
	for _, q := range queries {
		workloads, err := kube.List[kube.Object](ctx, s.d.Kubernetes, q)
		if err != nil {
			return err
		}
		for _, w := range workloads {
			if err := kube.Set(ctx, s.d.Kubernetes, w.Ref(q.Kind), value, "spec", "template", "spec", "nodeSelector", tieBreakerLabel); err != nil {
				return err
			}
		}
	}
	return nil
}

// recallLonghorn brings Longhorn's DaemonSets back to this node if cluster-init.sh,
// which sends them away first, has left volumes behind.
func (s *Steps) recallLonghorn(ctx context.Context) error {
	if pods, err := kube.List[kube.Pod](ctx, s.d.Kubernetes, s.instanceManagers()); len(pods) == 0 {
		return err
	}
	return s.selectNodes(ctx, nil, inLonghorn(kube.DaemonSet))
}

// retireLonghornNode has Longhorn do with one of each CSI controller for each
// other node, and waits while it moves its replicas off this one.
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
	return kube.Await(ctx, s.d.Host, actions.Forever, func() string { return s.unmovedReplicas(ctx) })
}

type replica struct {
	kube.Object
	Spec struct{ VolumeName, NodeID, HealthyAt, FailedAt string }
}

// unmovedReplicas names those that Longhorn has yet to move off this node. One
// whose volume is on both other nodes already has nowhere to go, and is not needed.
func (s *Steps) unmovedReplicas(ctx context.Context) string {
	const what = "Longhorn's replicas"
	if pods, err := kube.List[kube.Pod](ctx, s.d.Kubernetes, s.instanceManagers()); err != nil {
		return kube.Explain(what, err)
	} else if len(pods) == 0 {
		return "" // Longhorn has let go of this node
	}
	replicas, err := kube.List[replica](ctx, s.d.Kubernetes, inLonghorn(replicaKind))
	if err != nil {
		return kube.Explain(what, err)
	}
	replicas = slices.DeleteFunc(replicas, func(r replica) bool { return r.Spec.HealthyAt == "" || r.Spec.FailedAt != "" })
	own, elsewhere := s.d.Identity().Node, map[string]int{}
	for _, r := range replicas {
		if r.Spec.NodeID != own {
			elsewhere[r.Spec.VolumeName]++
		}
	}
	var left []string
	for _, r := range replicas {
		if r.Spec.NodeID == own && elsewhere[r.Spec.VolumeName] < workers {
			left = append(left, r.Ref(replicaKind).String()+" to move")
		}
	}
	return kube.All(left...)
}
