package k3s

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/kube"
)

const (
	memberFinalizer   = "wrangler.cattle.io/managed-etcd-controller"
	memberAnnotation  = "etcd.k3s.cattle.io/node-name"
	addressAnnotation = "etcd.k3s.cattle.io/node-address"
	removeAnnotation  = "etcd.k3s.cattle.io/remove"
	// learnerPatience is how long a learner may keep others from joining.
	learnerPatience = 5 * time.Minute
)

// manageLearners promotes a learner once it has caught up, or evicts it.
func (s *server) manageLearners(ctx context.Context) {
	seen := map[string]time.Time{}
	kube.Keep(ctx, time.Second, waiting("Managing etcd learners"), func(ctx context.Context) error {
		members, err := s.store.members(ctx)
		i := slices.IndexFunc(members, func(m member) bool { return m.IsLearner })
		if i < 0 {
			return err
		}
		learner := members[i]
		if seen[learner.ID].IsZero() {
			seen[learner.ID] = time.Now()
		}
		if time.Since(seen[learner.ID]) > learnerPatience {
			return s.store.remove(ctx, learner)
		}
		return s.store.promote(ctx, learner)
	})
}

// markMember ties the node's own Node to its member.
func (s *server) markMember(ctx context.Context, node kube.Object) error {
	if s.member == "" {
		return nil
	}
	return errors.Join(
		s.api.PatchItems(ctx, kube.Node.Named(s.node), "", fmt.Sprintf(
			`metadata: {uid: %q, finalizers: [%s], labels: {node-role.kubernetes.io/etcd: "true"}, annotations: {%s: %q, %s: %q}}`,
			node.Metadata.UID, memberFinalizer, memberAnnotation, s.member, addressAnnotation, s.ip)),
		s.api.PatchItems(ctx, kube.Node.Named(s.node), "/status",
			`status: {conditions: [{type: EtcdIsVoter, status: "True", reason: MemberNotLearner}]}`))
}

// removeMembers removes the member of each Node that was deleted or annotated
// for it. A member leaves its own removal to the others, who can finish it.
func (s *server) removeMembers(ctx context.Context, nodes []kube.Object) error {
	for _, node := range nodes {
		held := slices.Index(node.Metadata.Finalizers, memberFinalizer)
		if held < 0 || !node.Deleted() && node.Metadata.Annotations[removeAnnotation] != "true" {
			continue
		}
		members, err := s.store.members(ctx)
		if err != nil {
			return err
		}
		name := node.Metadata.Annotations[memberAnnotation]
		url := "https://" + net.JoinHostPort(node.Metadata.Annotations[addressAnnotation], "2380")
		if i := slices.IndexFunc(members, func(m member) bool { return m.Name == name && slices.Contains(m.PeerURLs, url) }); i >= 0 && len(members) > 1 {
			if name == s.member {
				continue
			}
			logf("info", "Removing etcd member %s", name)
			if err := s.store.remove(ctx, members[i]); err != nil {
				return err
			}
		}
		ref := kube.Node.Named(node.Metadata.Name)
		if node.Deleted() {
			err = s.api.SetFinalizers(ctx, ref, node, slices.Delete(node.Metadata.Finalizers, held, held+1))
		} else {
			err = s.api.Patch(ctx, ref, fmt.Sprintf("metadata: {annotations: {%s: null, etcd.k3s.cattle.io/removed-node-name: %q}}", removeAnnotation, name))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
