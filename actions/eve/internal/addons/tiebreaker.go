package addons

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const (
	tieBreakerLabel = "tie-breaker-node"
	// tieBreakerDone is on every Node once all is done. A replacement Node lacks
	// it, which has it all done again.
	tieBreakerDone = "tie-breaker-config-applied"
	// workers is how many Nodes there are beside a tie-breaker.
	workers    = 2
	drainLimit = 10 * time.Minute

	// tieBroken tells a plan, which cannot ask the API, that the Nodes have been seen with that label.
	tieBroken    device.Marker = device.OwnDir + "/tie-breaker"
	hostNameFile               = "/proc/sys/kernel/hostname"

	replicaKind actions.Kind = "longhorn.io/v1beta2/Replica"
)

// tiedNodes returns the cluster's Nodes, and which is this one, if it is their tie-breaker. Else it returns none.
func (s *Steps) tiedNodes(ctx context.Context) (nodes []kube.Node, own kube.Node, err error) {
	if !s.d.Memory().Stage.Clustered() || !s.d.Has(device.LabelsDone) {
		return nil, own, nil
	}
	id := s.d.Identity()
	if join, err := s.d.Join(); err != nil || !strings.EqualFold(join.TieBreaker, id.UUID) {
		return nil, own, err
	}
	nodes, err = kube.Nodes(ctx, s.d.Kubernetes)
	i := slices.IndexFunc(nodes, func(n kube.Node) bool { return n.Name == id.Node })
	if len(nodes) != workers+1 || i < 0 {
		return nil, own, err
	}
	return nodes, nodes[i], nil
}

func labelled(n kube.Node) bool { return n.Labels[tieBreakerLabel] != "" }

func begun(own kube.Node) bool { return own.Labels[tieBreakerLabel] == "true" }

// shutOut reports whether the add-ons are confined to labelled Nodes, and this node is no
// tie-breaker. The one that would label it may be gone.
func (s *Steps) shutOut(ctx context.Context) bool {
	if join, err := s.d.Join(); err != nil || !s.d.Memory().Stage.Clustered() || strings.EqualFold(join.TieBreaker, s.d.Identity().UUID) {
		return false
	}
	return slices.ContainsFunc([]actions.Ref{longhornRef(kube.DaemonSet, longhornManager), virtHandler()}, func(ref actions.Ref) bool {
		workload, _ := kube.Get[struct {
			Spec struct {
				Template struct {
					Spec struct{ NodeSelector map[string]string }
				}
			}
		}](ctx, s.api(), ref) // the chore asks again
		return workload.Spec.Template.Spec.NodeSelector[tieBreakerLabel] != ""
	})
}

// CheckTieBreaker implements [actions.TieBreaker].
func (s *Steps) CheckTieBreaker(ctx context.Context) error {
	due, err := s.tieDue(ctx)
	if err == nil {
		s.tie.setDue(due)
	}
	return err
}

func (s *Steps) tieDue(ctx context.Context) (bool, error) {
	nodes, own, err := s.tiedNodes(ctx)
	switch {
	case len(nodes) == 0:
		return false, err
	case !slices.ContainsFunc(nodes, func(n kube.Node) bool { return n.Labels[tieBreakerDone] != "1" }):
		return false, s.mark(tieBroken)
	case !begun(own):
		// Longhorn must know this node to be told to leave it. Once begun, the move itself unsettles it.
		return s.longhornServes(ctx)
	case s.vacated.Load() && !slices.ContainsFunc(nodes, func(n kube.Node) bool { return !labelled(n) }):
		late, err := s.awaitsKubeVirt(ctx)
		return !late, err
	}
	return true, nil
}

// CordonTieBreaker implements [actions.TieBreaker].
func (s *Steps) CordonTieBreaker(ctx context.Context) error {
	return s.tie.step(ctx, func(ctx context.Context) error {
		s.vacated.Store(false)
		nodes, own, err := s.tiedNodes(ctx)
		for i := 0; err == nil && i < len(nodes); i++ {
			breaks := nodes[i].Name == own.Name
			patch := map[string]any{
				"metadata": map[string]any{"labels": map[string]any{tieBreakerLabel: strconv.FormatBool(breaks), tieBreakerDone: nil}},
			}
			// Once a peer has its label, a cordon on it is someone else's.
			if breaks || nodes[i].Labels[tieBreakerLabel] != "false" {
				patch["spec"] = map[string]bool{"unschedulable": breaks}
			}
			err = kube.Set(ctx, s.d.Kubernetes, kube.NodeRef(nodes[i].Name), patch)
		}
		return err
	})
}

// vacating runs a step that follows the cordon. If this node is no longer the
// tie-breaker it gives up, since no step may be left out for a later one.
func (s *Steps) vacating(ctx context.Context, work func(nodes []kube.Node, own string) error) error {
	return s.tie.step(ctx, func(ctx context.Context) error {
		nodes, own, err := s.tiedNodes(ctx)
		if err != nil {
			return err
		} else if !begun(own) {
			return fmt.Errorf("its setting up %w: this node is no longer the tie-breaker of three", errFinal)
		}
		return work(nodes, own.Name)
	})
}

// DrainTieBreaker implements [actions.TieBreaker].
func (s *Steps) DrainTieBreaker(ctx context.Context) error {
	return s.vacating(ctx, func(_ []kube.Node, own string) error {
		if s.d.InBaseMode() {
			return kube.Drain(ctx, s.d.Host, drainLimit, own)
		}
		if err := kube.IgnoreNotFound(s.scaleKubeVirt(ctx, workers)); err != nil {
			return err
		}
		if err := s.recallLonghorn(ctx); err != nil {
			return err
		}
		return kube.Drain(ctx, s.d.Host, drainLimit, own, longhornComponent+"!=instance-manager")
	})
}

// MoveReplicas implements [actions.TieBreaker].
func (s *Steps) MoveReplicas(ctx context.Context) error {
	return s.vacating(ctx, func([]kube.Node, string) error { return s.retireLonghornNode(ctx) })
}

// ConfineAddOns implements [actions.TieBreaker]. The DaemonSets go last, since it
// takes them to stop a virtual machine, detach a volume or move a replica.
func (s *Steps) ConfineAddOns(ctx context.Context) error {
	return s.vacating(ctx, func(nodes []kube.Node, own string) error {
		if err := kube.Drain(ctx, s.d.Host, drainLimit, own); err != nil {
			return err
		}
		// Asked first, or a virt-handler that came just after the others were confined would be missed.
		late, err := s.awaitsKubeVirt(ctx)
		if err == nil && !s.d.InBaseMode() {
			err = s.selectNodes(ctx, new("false"), actions.Query{Kind: kube.DaemonSet, Namespace: kubeVirtNamespace},
				actions.Query{Kind: kube.Deployment, Namespace: cdiNamespace}, inLonghorn(kube.DaemonSet))
		}
		for _, node := range nodes {
			if err == nil && !late && labelled(node) { // one that has come since has it all done again
				err = kube.Set(ctx, s.d.Kubernetes, kube.NodeRef(node.Name), "1", "metadata", "labels", tieBreakerDone)
			}
		}
		if err == nil && !late {
			err = s.mark(tieBroken)
		}
		if err == nil {
			s.vacated.Store(late)
			s.tie.finish(s.d.Clock, jobRest)
		}
		return err
	})
}

// PostponeTieBreaker implements [actions.TieBreaker].
func (s *Steps) PostponeTieBreaker(context.Context) error {
	s.tie.postpone(s.d.Clock)
	return nil
}

// awaitsKubeVirt reports whether KubeVirt has yet to make the workloads that are to be moved.
func (s *Steps) awaitsKubeVirt(ctx context.Context) (bool, error) {
	if managed, err := s.manages(ctx, kubeVirtNamespace); !managed {
		return false, err
	}
	exists, err := kube.Exists(ctx, s.d.Kubernetes, virtHandler())
	return !exists, err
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
