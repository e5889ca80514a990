package addons

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/k3s"
	"github.com/nodefsm/nodefsm/actions/kube"
)

// renameLimit bounds each wait of a rename.
const renameLimit = 5 * time.Minute

// RenameJob gives [actions.Observation.Rename].
func (s *Steps) RenameJob() actions.Job { return s.rename.observe(s.d.Clock) }

// earlierNodes lists this device's Nodes of other names. One that never got its label is
// known by its address.
func (s *Steps) earlierNodes(ctx context.Context) ([]kube.Node, error) {
	id := s.d.Identity()
	nodes, err := kube.Nodes(ctx, s.d.Kubernetes)
	var own kube.Node
	if i := slices.IndexFunc(nodes, func(n kube.Node) bool { return n.Name == id.Node }); i >= 0 {
		own = nodes[i]
	}
	return slices.DeleteFunc(nodes, func(n kube.Node) bool {
		owner := n.Labels[uuidLabel]
		ours := strings.EqualFold(owner, id.UUID) || owner == "" && n.InternalIP.IsValid() && n.InternalIP == own.InternalIP
		return n.Name == id.Node || !ours
	}), err
}

func (s *Steps) move(ctx context.Context) (*kube.Move, error) {
	id := s.d.Identity()
	note := actions.Ref{Kind: kube.ConfigMap, Namespace: systemNamespace, Name: "nodefsm-rename-" + strings.ToLower(id.UUID)}
	return kube.LoadMove(ctx, s.d.Host, note, id.Node)
}

// CheckName implements [actions.Renamer].
func (s *Steps) CheckName(ctx context.Context) error {
	if err := kube.AwaitNodeReady(ctx, s.d.Host, s.d.Identity().Node, s.d.BootID()); err != nil {
		return err
	}
	earlier, listErr := s.earlierNodes(ctx)
	move, noteErr := s.move(ctx)
	if err := errors.Join(listErr, noteErr); err != nil {
		return err
	}
	if s.rename.setDue(len(earlier)+len(move.From) > 0); s.RenameJob().Due {
		s.d.Changes.Notify()
	}
	return nil
}

func (s *Steps) renaming(ctx context.Context, work func(*kube.Move) error) error {
	return s.rename.step(ctx, func(ctx context.Context) error {
		move, err := s.move(ctx)
		if err != nil {
			return err
		}
		return work(move)
	})
}

// InheritNode implements [actions.Renamer]. A cordon is not inherited: pillar lifts its own
// only once in a boot, and the tie-breaker is set up again.
func (s *Steps) InheritNode(ctx context.Context) error {
	return s.renaming(ctx, func(move *kube.Move) error {
		var earlier []kube.Node
		err := kube.Await(ctx, s.d.Host, renameLimit, func() string {
			var err error
			if earlier, err = s.earlierNodes(ctx); err != nil {
				return kube.Explain("the Nodes", err)
			}
			// In a cluster, another device may have been given that name.
			if i := slices.IndexFunc(earlier, func(n kube.Node) bool { return n.Ready }); i >= 0 && s.d.Memory().Stage.Clustered() {
				return "the earlier Node " + earlier[i].Name + " to fall silent"
			}
			return ""
		})
		for i := 0; err == nil && i < len(earlier); i++ {
			s.d.Log.Warn("the device has been renamed", zap.String("from", earlier[i].Name), zap.String("to", s.d.Identity().Node))
			err = move.Add(ctx, earlier[i].Name, tieBreakerDone)
		}
		return err
	})
}

// RetireNode implements [actions.Renamer].
func (s *Steps) RetireNode(ctx context.Context) error {
	return s.renaming(ctx, func(move *kube.Move) error {
		earlier, err := s.earlierNodes(ctx)
		for _, node := range earlier {
			if slices.Contains(move.From, node.Name) {
				err = errors.Join(err, k3s.RetireNode(ctx, s.d.Kubernetes, node.Name))
			}
		}
		if err != nil {
			return err
		}
		return move.Carry(ctx, renameLimit)
	})
}

// FinishRename implements [actions.Renamer].
func (s *Steps) FinishRename(ctx context.Context) error {
	err := s.renaming(ctx, func(move *kube.Move) error {
		for _, name := range move.Earlier() {
			if err := kube.Await(ctx, s.d.Host, renameLimit, func() string { return kube.Explain(s.dropLonghornNode(ctx, name)) }); err != nil {
				return err
			}
		}
		return move.End(ctx)
	})
	if err == nil {
		s.rename.finish(s.d.Clock, jobRest)
	}
	return err
}

// dropLonghornNode takes one step, and says what it waits for. Longhorn knows a disk by a
// file on it, and moves the replicas to whichever of its Nodes has that disk.
func (s *Steps) dropLonghornNode(ctx context.Context, name string) (missing string, err error) {
	type node struct {
		Spec struct {
			Disks map[string]json.RawMessage
			Tags  []string
		}
	}
	api, oldRef, ownRef := s.d.Kubernetes, longhornRef(longhornNodeKind, name), longhornRef(longhornNodeKind, s.d.Identity().Node)
	old, err := kube.Get[node](ctx, api, oldRef)
	if errors.Is(err, actions.ErrNotFound) {
		return "", nil
	}
	taken, takenErr := kube.Exists(ctx, api, kube.NodeRef(name))
	if taken { // by another device, whose Longhorn Node it now is
		return "", nil
	}
	own, ownErr := kube.Get[node](ctx, api, ownRef)
	if err := errors.Join(err, takenErr, ownErr); err != nil {
		return "Longhorn's Node " + ownRef.Name, err
	}
	maps.DeleteFunc(old.Spec.Disks, func(_ string, disk json.RawMessage) bool {
		return slices.ContainsFunc(slices.Collect(maps.Values(own.Spec.Disks)), func(other json.RawMessage) bool { return diskPath(other) == diskPath(disk) })
	})
	inherited := map[string]any{}
	if len(old.Spec.Disks) > 0 {
		inherited["disks"] = old.Spec.Disks
	}
	if len(own.Spec.Tags) == 0 && len(old.Spec.Tags) > 0 {
		inherited["tags"] = old.Spec.Tags
	}
	if len(inherited) > 0 {
		return "Longhorn to find its disks on Node " + ownRef.Name, kube.Set(ctx, api, ownRef, inherited, "spec")
	}
	replicas, err := kube.List[replica](ctx, api, inLonghorn(replicaKind))
	if err != nil || slices.ContainsFunc(replicas, func(r replica) bool { return r.Spec.NodeID == name }) {
		return "Longhorn to move its replicas to Node " + ownRef.Name, err
	}
	if err = kube.Set(ctx, api, oldRef, false, "spec", "allowScheduling"); err == nil { // or Longhorn refuses
		err = kube.Delete(ctx, api, oldRef)
	}
	return "Longhorn's Node " + name + " to go", err
}

func diskPath(disk json.RawMessage) string {
	var spec struct{ Path string }
	_ = json.Unmarshal(disk, &spec) // Longhorn's schema vouches for it
	return strings.TrimSuffix(spec.Path, "/")
}

// PostponeRename implements [actions.Renamer].
func (s *Steps) PostponeRename(context.Context) error {
	s.rename.postpone(s.d.Clock)
	return nil
}
