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
	removedAnnotation = "etcd.k3s.cattle.io/removed-node-name"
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

// tendMembers is k3s's pkg/etcd/member_controller.go. It removes the member of each Node that was
// deleted or annotated for that, and takes the annotation back once the Node has another member.
func (s *server) tendMembers(ctx context.Context, nodes []kube.Object) error {
	var errs []error
	for _, node := range nodes {
		errs = append(errs, s.tendMember(ctx, node))
	}
	return errors.Join(errs...)
}

func (s *server) tendMember(ctx context.Context, node kube.Object) error {
	ref, noted := kube.Node.Named(node.Metadata.Name), node.Metadata.Annotations
	annotate := func(annotations string) error {
		return s.api.Patch(ctx, ref, fmt.Sprintf("metadata: {resourceVersion: %q, annotations: {%s}}", node.Metadata.ResourceVersion, annotations))
	}
	name, removed := noted[memberAnnotation], noted[removedAnnotation]
	switch held := slices.Index(node.Metadata.Finalizers, memberFinalizer); {
	case node.Deleted() && held >= 0:
		if gone, err := s.removeMemberOf(ctx, node); !gone {
			return err
		}
		return s.api.SetFinalizers(ctx, ref, node, slices.Delete(node.Metadata.Finalizers, held, held+1))
	case noted[removeAnnotation] != "true", name == "", name == removed:
		return nil
	case removed != "":
		return annotate(fmt.Sprintf(`%s: "false", %s: null`, removeAnnotation, removedAnnotation))
	}
	if gone, err := s.removeMemberOf(ctx, node); !gone {
		return err
	}
	return annotate(fmt.Sprintf("%s: %q, %s: null, %s: null", removedAnnotation, name, memberAnnotation, addressAnnotation))
}

// removeMemberOf reports whether nothing is left to do. A member leaves its own removal to the others, who can finish it.
func (s *server) removeMemberOf(ctx context.Context, node kube.Object) (gone bool, err error) {
	members, err := s.store.members(ctx)
	if err != nil {
		return false, err
	}
	name := node.Metadata.Annotations[memberAnnotation]
	url := "https://" + net.JoinHostPort(node.Metadata.Annotations[addressAnnotation], "2380")
	i := slices.IndexFunc(members, func(m member) bool { return m.Name == name && slices.Contains(m.PeerURLs, url) })
	if i < 0 || len(members) == 1 {
		return true, nil
	} else if name == s.member {
		return false, nil
	}
	logf("info", "Removing etcd member %s", name)
	err = s.store.remove(ctx, members[i])
	return err == nil, err
}
