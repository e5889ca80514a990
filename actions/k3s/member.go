package k3s

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const leasePrefix = "/registry/masterleases/"

// AwaitJoin returns once the Node is Ready in its cluster. Each milestone counts as
// progress once, so a k3s that gets equally far at every start does not.
func (s *Steps) AwaitJoin(ctx context.Context) error {
	node, reached := s.Owner.NodeName(), 0
	return s.await(ctx, time.Second, func() string {
		milestone, missing := s.joinProgress(ctx, node)
		if milestone > reached {
			reached = milestone
			actions.Progressed(ctx)
		}
		return missing
	})
}

func (s *Steps) joinProgress(ctx context.Context, name string) (milestone int, missing string) {
	if !files.Present(s.FS, EtcdWAL) {
		return 0, "k3s to be admitted to etcd"
	}
	if s.Kubernetes.Ready(ctx) != nil {
		return 1, "k3s to serve the cluster's API"
	}
	nodes, _ := kube.Nodes(ctx, s.unwatched()) // without the list, the Node is not known to be Ready
	for _, node := range nodes {
		if node.Name == name && node.Ready && node.BootID == text(s.FS, actions.BootIDFile) {
			return 3, ""
		}
	}
	return 2, fmt.Sprintf("Node %s to be Ready", name)
}

// DropIdentity removes all that derives from the standalone CA, and the name of any
// earlier etcd member, so that the node can join. k3s must be stopped.
func (s *Steps) DropIdentity() error {
	return files.Remove(s.FS, TLSDir, CredDir, EtcdDir, s.Layout.Rotation, actions.KubeconfigFile)
}

// DropStaleLeases is due once after founding, with k3s healthy. Leases lose their expiry
// in the move from SQLite, so the standalone address would stay among the API's
// endpoints. A lease in the cluster's prefix is stale only if no Node has it.
func (s *Steps) DropStaleLeases(ctx context.Context) error {
	join, err := s.Cluster.Join()
	if err != nil {
		return err
	}
	keys, err := s.Etcd.Keys(ctx, leasePrefix)
	if err != nil {
		return err
	}
	if !slices.Contains(keys, leasePrefix+join.Address.Addr().String()) {
		return errors.New("this server has taken no lease yet")
	}
	nodes, err := kube.Nodes(ctx, s.unwatched())
	if err != nil {
		return err
	}
	for _, key := range keys {
		address, _ := netip.ParseAddr(strings.TrimPrefix(key, leasePrefix)) // junk is nobody's
		live := address == join.Address.Addr() || join.Address.Contains(address) &&
			slices.ContainsFunc(nodes, func(n kube.Node) bool { return n.InternalIP == address })
		if !live {
			if err := s.Etcd.Delete(ctx, key); err != nil {
				return err
			}
		}
	}
	return nil
}
