package k3s

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/internal/k3sapi"
)

// checkRelease fails unless this node's k3s is of the minor version that the
// cluster's oldest server has, or of the next, as in a rolling update. An older
// etcd is not let in, and servers may be no further apart.
//
// A standalone node is updated as any other. One that has given up its own data has
// none to migrate and no k3s to try a release on, so it just takes the wanted one.
func (s *Steps) checkRelease(ctx context.Context, a *admission, nodes []k3sapi.Node) error {
	var oldest actions.K3sVersion
	var servers []k3sapi.Node
	for _, node := range nodes {
		isSelf := slices.ContainsFunc(a.selves, func(self k3sapi.Node) bool { return self.Metadata.Name == node.Metadata.Name })
		v := node.Status.NodeInfo.KubeletVersion
		if !node.IsServer() || isSelf || v.Minor() == 0 {
			continue
		}
		servers = append(servers, node)
		if oldest == "" || v.Minor() < oldest.Minor() {
			oldest = v
		}
	}
	have, err := s.askInstalled(ctx)
	own := have.version
	if err != nil {
		return err
	}
	if oldest.MayBecome(own) {
		return cmp.Or(s.checkSettled(servers, own.Minor()-1, "is a minor version ahead"),
			a.checkJoiners(oldest != "" && own.Minor() > oldest.Minor(), nodes))
	}
	committed := s.Memory().Committed
	if wish, err := s.releaseWish(); committed && err == nil && oldest.MayBecome(wish.from(own)) {
		a.release = wish.from(own)
		return s.checkSettled(servers, oldest.Minor(), "is to take "+string(a.release)+" untried")
	}
	remedy := "set " + s.Terms.version() + " to a release of " + own.Series(1)
	if committed {
		remedy = "set " + s.Terms.version() + " to a release of " + oldest.Series(0)
	} else if own.Minor() > oldest.Minor() {
		remedy = "update the cluster to a release of " + oldest.Series(1)
	}
	return obstacle{s.Terms.fill(versionMisfit).Errorf("the versions of k3s do not fit: this node has %s and the cluster %.40s; %s", own, oldest, remedy)}
}

// checkSettled keeps a node from joining while a server of this minor version, or an older one, may yet roll back.
func (s *Steps) checkSettled(servers []k3sapi.Node, minor int, because string) (err error) {
	for _, n := range servers {
		runs := n.Status.NodeInfo.KubeletVersion
		if awaited := s.unsettled(n.Metadata.Name, runs, n.Metadata.Annotations); awaited != nil && runs.Minor() <= minor {
			err = obstacle{fmt.Errorf("this node %s, so it needs %w", because, awaited)}
		}
	}
	return err
}

// checkJoiners keeps a node that is ahead from joining beside a member whose release no Node tells yet.
func (a *admission) checkJoiners(ahead bool, nodes []k3sapi.Node) error {
	for _, m := range a.members {
		known := slices.ContainsFunc(nodes, func(n k3sapi.Node) bool { return n.Has(m) })
		going := slices.ContainsFunc(a.orphans, func(o k3sapi.Member) bool { return o.Name == m.Name })
		if ahead && !known && !going && m.Address() != a.join.Address.Addr() {
			return obstacle{fmt.Errorf("the member at %v has yet to finish its join", m.Address())}
		}
	}
	return nil
}

// skew names a member that is two minor versions behind the staged release, or else one
// that would be if it rolled back the release that it runs. The latter passes by itself.
func (v *vigil) skew(nodes []server) (behind, unsettled error) {
	_, staged, _ := v.releases()
	if v.isAgent() && staged != "" {
		return nil, v.serversBehind(nodes, staged)
	}
	if staged.Minor() <= v.installed().version.Minor() || !v.Memory().Stage.Clustered() {
		return nil, nil
	}
	for _, n := range nodes {
		runs := n.Status.NodeInfo.KubeletVersion
		if n.Name == v.Owner.NodeName() || runs.Minor() >= staged.Minor() {
			continue
		}
		if !runs.MayServeBeside(staged) {
			return v.Terms.fill(releaseRefused).Errorf("Node %s, which runs %s, to be updated to a release of %s", n.Name, runs, runs.Series(1)), nil
		}
		unsettled = cmp.Or(unsettled, v.unsettled(n.Name, runs, n.Annotations))
	}
	return nil, unsettled
}

// rescueSkew is [vigil.skew] for a rescue, which it holds up only if that is by the next minor version.
// A server that finds no API goes ahead, since the release may be what quorum needs. An agent does not.
func (v *vigil) rescueSkew(ctx context.Context) error {
	_, staged, _ := v.releases()
	if have := v.installed().version; have == "" || staged.Minor() <= have.Minor() {
		return nil
	}
	nodes, err := v.servers(ctx)
	if err != nil {
		nodes, err = v.nodesElsewhere(ctx)
	}
	if err != nil && v.isAgent() {
		return fmt.Errorf("the servers to show that they run %s (%w)", staged, err)
	}
	return cmp.Or(v.skew(nodes))
}

// nodesElsewhere lists the Nodes without this node's k3s, of which an agent's balancer is a part.
func (s *Steps) nodesElsewhere(ctx context.Context) (nodes []server, err error) {
	if s.isAgent() {
		join, err := s.Cluster.Join()
		if err != nil {
			return nil, err
		}
		return s.nodesForAgent(ctx, join.Endpoint)
	}
	for _, peer := range s.quorumPeers() {
		var admin k3sapi.Admin
		if admin, err = s.adminAt(ctx, peer); err == nil {
			return k3sapi.NodesFor[server](ctx, admin)
		}
	}
	return nil, err
}
