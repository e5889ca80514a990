package k3s

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/internal/k3sapi"
)

// uuidLabel says whose a Node is.
const uuidLabel = "node-uuid"

// strayPatience outlasts the reboots of a join.
const strayPatience = 15 * time.Minute

// addressesKept is the length of [actions.Memory.RanAt].
const addressesKept = 4

// noteAddress is called before a kubelet can register a Node at an address.
func (s *Steps) noteAddress(address netip.Addr) error {
	if !address.IsValid() || slices.Contains(s.Memory().RanAt, address) {
		return nil
	}
	return s.Amend(func(m actions.Memory) actions.Memory {
		m.RanAt = append([]netip.Addr{address}, m.RanAt[:min(len(m.RanAt), addressesKept-1)]...)
		return m
	})
}

// findSelves fails if another device has this one's name or address. A Node gets its label only
// after its join; until then it is known by its name, and an address that this device has or had.
// A former address may have gone to another device, so a Node that is Ready there does not count.
func (s *Steps) findSelves(ctx context.Context, a *admission, nodes []k3sapi.Node) error {
	own, address := s.Owner.NodeName(), a.join.Address.Addr()
	placed := func(n k3sapi.Node) bool {
		return n.At(address) || !n.Status.Conditions.Hold("Ready") && slices.ContainsFunc(s.Memory().RanAt, n.At)
	}
	for _, node := range nodes {
		switch name, owner := node.Metadata.Name, node.Metadata.Labels[uuidLabel]; {
		case owner != "" && strings.EqualFold(owner, a.join.DeviceID), owner == "" && name == own && placed(node):
			a.selves = append(a.selves, node)
		case name == own:
			return obstacle{s.Terms.fill(duplicateName).Errorf("duplicate node name: the cluster's Node %s is another device's (%s=%.40q)", name, uuidLabel, owner)}
		}
	}
	for _, m := range a.members {
		isItsNode := func(n k3sapi.Node) bool { return n.Has(m) }
		switch here := m.Address() == address; {
		case m.Node() == "", slices.ContainsFunc(a.selves, isItsNode): // k3s itself takes over a member that never started
		case here && m.Node() == own:
			a.orphans = append(a.orphans, m)
		case here:
			return obstacle{s.Terms.fill(duplicateName).Errorf("duplicate node address: etcd's member %s, of another device, has %v", m.Name, address)}
		case !slices.ContainsFunc(nodes, isItsNode) && s.strayed(ctx, m):
			a.orphans = append(a.orphans, m)
		case m.Node() == own:
			return obstacle{s.Terms.fill(duplicateName).Errorf("duplicate node name: etcd's member %s, at %v, has no Node that says whose it is", m.Name, m.Address())}
		}
	}
	return nil
}

// strayed reports whether a member that has no Node has been silent for long. It has died in
// its join, and etcd admits nobody while it is listed. If it returns, it joins again.
func (s *Steps) strayed(ctx context.Context, m k3sapi.Member) bool {
	_, silence := k3sapi.Authority(ctx, s.Host, m.Address())
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, known := s.strays[m.Name]; !known || silence == nil {
		s.strays[m.Name] = s.Clock.Uptime()
	}
	return s.Clock.Uptime()-s.strays[m.Name] >= strayPatience
}

// removeEarlierSelf takes one step, and returns nil once there is nothing left.
func (s *Steps) removeEarlierSelf(ctx context.Context, a admission) error {
	var errs []error // one for each thing that is left
	for _, m := range a.orphans {
		errs = append(errs, a.admin.Represent(ctx, m, uuidLabel, a.join.DeviceID))
	}
	for _, node := range a.selves {
		name := node.Metadata.Name
		// A member that is only mending its etcd keeps its Node, with its labels, pods and volumes.
		keeps := s.Memory().Stage == actions.StageMember && name == s.Owner.NodeName() && node.Status.NodeInfo.KubeletVersion != ""
		switch i := slices.IndexFunc(a.members, node.Has); {
		case node.Metadata.DeletionTimestamp != "", keeps && node.Dismissing():
			errs = append(errs, nil)
		case !keeps:
			s.Log.Warn("deleting an earlier Node, to join", zap.String("node", name))
			errs = append(errs, a.admin.Delete(ctx, node))
		case i >= 0:
			s.Log.Warn("removing this node's earlier etcd member, to join again", zap.String("member", a.members[i].Name))
			errs = append(errs, a.admin.Dismiss(ctx, node, a.members[i]))
		}
	}
	if len(errs) == 0 {
		return nil
	}
	return cmp.Or[error](errors.Join(errs...), obstacle{errors.New("the cluster has yet to remove this device's earlier Node or etcd member")})
}

// pastTried is how many of its past secrets a node tries as a cluster's old token.
const pastTried = 8

// unblockRotation removes the earlier self of a node that has left, from a cluster that
// refuses its token. The servers take a new token only at a restart, which they put off
// while that member is missed. A secret goes only to a server which proves that it has it.
func (s *Steps) unblockRotation(ctx context.Context, address netip.Addr) {
	if m := s.Memory(); m.Stage == actions.StageMember || len(m.Peers) == 0 {
		return
	}
	past := s.Layout.pastSecrets(s.FS)
	for _, token := range slices.Backward(past[max(0, len(past)-pastTried):]) {
		server, err := k3sapi.Server{Host: s.Host, Address: address}.Meet(ctx, token, nil)
		if err != nil {
			continue
		}
		a := admission{config: config{server: address}}
		if a.join, err = s.join(); err != nil {
			return
		}
		if a.admin, err = server.Admin(ctx); err != nil {
			return
		}
		if _, err := s.takeStock(ctx, &a, server); err == nil {
			_ = s.removeEarlierSelf(ctx, a) // the next round goes on with it
		}
		return
	}
}
