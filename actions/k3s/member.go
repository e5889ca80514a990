package k3s

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/aside"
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
		if missing != "" {
			s.tolerate("the wanted release", s.offerCorrection(ctx))
		}
		return missing
	})
}

func (s *Steps) joinProgress(ctx context.Context, name string) (milestone int, missing string) {
	if !files.Present(s.FS, EtcdWAL) && !s.isAgent() {
		return 0, "k3s to be admitted to etcd"
	}
	if s.Kubernetes.Ready(ctx) != nil {
		return 1, "k3s to serve the cluster's API"
	}
	node, _ := kube.Get[kube.Node](ctx, s.Kubernetes, kube.NodeRef(name)) // what cannot be read is not known to be Ready
	if node.Ready && node.BootID == text(s.FS, actions.BootIDFile) {
		return 3, ""
	}
	return 2, fmt.Sprintf("Node %s to be Ready", name)
}

// DropIdentity removes all that derives from the standalone CA, and the name of any
// earlier etcd member, so that the node can join. k3s must be stopped.
func (s *Steps) DropIdentity() error {
	return files.Remove(s.FS, TLSDir, CredDir, EtcdDir, s.Layout.Rotation, actions.KubeconfigFile)
}

// Forsake sets the datastore and its keys aside, with some files of the host's, and removes what
// the kubelet has of them. The next start is a first one. Volumes and images stay. k3s must be stopped.
func (s *Steps) Forsake(ctx context.Context, entry actions.Aside, with ...string) error {
	l := s.Layout
	moved := append([]string{DBDir, TLSDir, CredDir, TokenFile, l.Token, l.Rotation, l.ClusterSettings}, with...)
	actions.Waiting(ctx, "the present data to be set aside")
	if err := s.Aside.Put(ctx, aside.Order{Aside: entry, Move: append(l.firstBootWork(), moved...)}); err != nil {
		return err
	}
	doomed := []string{actions.KubeconfigFile, agentDir + "/etc/k3s-agent-load-balancer.json"}
	names, err := files.List(s.FS, agentDir)
	for _, name := range names {
		if slices.Contains([]string{".crt", ".key", ".kubeconfig"}, path.Ext(name)) {
			doomed = append(doomed, name)
		}
	}
	s.noteStart(func(last *start) { *last = start{} })
	return errors.Join(err, files.Remove(s.FS, doomed...))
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
