package k3s

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
)

// registerLimit is how long kubelet gets to register, once the API answers.
const registerLimit = 2 * time.Minute

func (s *Steps) health(ctx context.Context) error {
	if s.isAgent() {
		return s.agentHealth(ctx)
	}
	err := s.Kubernetes.Ready(ctx)
	if err != nil {
		s.checkRemoved()
		return err
	}
	if err := cmp.Or(s.checkNodeIP(), s.haltedByAlarm(ctx)); err != nil {
		return err
	}
	s.noteContact()
	if !s.last().served {
		// k3s has just rewritten it in place, and a snapshot must not get what a cut leaves of that.
		s.tolerate("syncing the token", errors.Join(files.Sync(s.FS, TokenFile), files.Sync(s.FS, ServerDir)))
		s.noteLearner(false)
		s.tolerate("noting the secrets", s.rememberSecrets())
	}
	s.noteStart(func(last *start) {
		last.served, last.cause, last.oldTombstone = true, cause{}, false
		last.etcd.refusals, last.etcd.barred = 0, false
	})
	if s.last().kubeletHangs {
		return KubeletStuck.Errorf("its kubelet has not answered for %v", kubeletPatience)
	}
	return s.checkRegistered(ctx)
}

// checkRemoved makes the start outdated once etcd has dismissed the member. k3s
// stays alive then, and joins again only at its next start.
func (s *Steps) checkRemoved() {
	removed := files.Present(s.FS, Tombstone)
	s.noteStart(func(last *start) {
		if removed && !last.oldTombstone {
			last.deletions++
			defer s.Changes.Notify()
		}
		last.oldTombstone = removed
	})
}

// checkRegistered fails once the Node is gone of a standalone node, or of a member
// whose cluster is wanted again. A controller may delete it when a cluster is withdrawn, joined
// or not, kubelet registers only at a start, and etcd never dismisses its last member.
func (s *Steps) checkRegistered(ctx context.Context) error {
	stage := s.Memory().Stage
	if stage == actions.StageFounding || stage == actions.StageJoining || !s.Past.PastFirstBoot() {
		return nil
	}
	_, err := kube.Get[struct{}](ctx, s.Watched, kube.NodeRef(s.Owner.NodeName()))
	if err != nil && stage == actions.StageMember && !s.Cluster.Wanted() {
		return nil
	}
	now, gone := s.Clock.Uptime(), false
	s.noteStart(func(last *start) {
		switch {
		case err == nil:
			last.nodeDue = now
		case last.nodeDue == 0:
			last.nodeDue = now + registerLimit
		case errors.Is(err, actions.ErrNotFound) && now > last.nodeDue:
			gone = true
			last.deletions++
		}
	})
	if gone {
		return fmt.Errorf("its Node has been deleted: %w", err)
	}
	return nil
}
