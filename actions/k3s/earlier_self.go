package k3s

import (
	"context"
	"errors"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions/internal/k3sapi"
)

// uuidLabel says whose a Node is.
const uuidLabel = "node-uuid"

// findSelves fails if another device has this one's name or address. A Node gets
// its label only after its join; until then it is known by its name and address.
func (s *Steps) findSelves(a *admission, nodes []k3sapi.Node, members []k3sapi.Member) error {
	own, address := s.Owner.NodeName(), a.join.Address.Addr()
	for _, node := range nodes {
		switch name, owner := node.Metadata.Name, node.Metadata.Labels[uuidLabel]; {
		case owner != "" && strings.EqualFold(owner, a.join.DeviceID), owner == "" && name == own && node.At(address):
			a.selves = append(a.selves, node)
		case name == own:
			return obstacle{s.Terms.fill(duplicateName).Errorf("duplicate node name: the cluster's Node %s is another device's (%s=%.40q)", name, uuidLabel, owner)}
		}
	}
	for _, m := range members {
		isItsNode := func(n k3sapi.Node) bool {
			return n.Metadata.Name == m.Node() || n.Metadata.Annotations[memberAnnotation] == m.Name // a member keeps its first name
		}
		switch here := m.Address() == address; {
		case m.Node() == "", slices.ContainsFunc(a.selves, isItsNode): // k3s itself takes over a member that never started
		case here && m.Node() == own:
			a.orphans = append(a.orphans, m)
		case here:
			return obstacle{s.Terms.fill(duplicateName).Errorf("duplicate node address: etcd's member %s, of another device, has %v", m.Name, address)}
		case m.Node() == own:
			return obstacle{s.Terms.fill(duplicateName).Errorf("duplicate node name: etcd's member %s, at %v, has no Node that says whose it is", m.Name, m.Address())}
		}
	}
	return nil
}

// removeEarlierSelf takes one step, and returns nil once there is nothing left.
func (s *Steps) removeEarlierSelf(ctx context.Context, a admission) error {
	if len(a.selves)+len(a.orphans) == 0 {
		return nil
	}
	for _, m := range a.orphans {
		if err := a.admin.Represent(ctx, m, uuidLabel, a.join.DeviceID); err != nil {
			return err
		}
	}
	for _, node := range a.selves {
		if node.Metadata.DeletionTimestamp != "" {
			continue
		}
		s.Log.Warn("deleting this device's earlier Node, to join again", zap.String("node", node.Metadata.Name))
		if err := a.admin.Delete(ctx, node); err != nil {
			return err
		}
	}
	return obstacle{errors.New("the cluster has yet to remove this device's earlier Node and etcd member")}
}
