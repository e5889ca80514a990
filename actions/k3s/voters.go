package k3s

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/kube"
)

// maxLag is how many revisions a member may be behind, and count as having caught up.
const maxLag = 1000

// roll is how a cluster's etcd stands, as one member sees it.
type roll struct {
	own    actions.EtcdStatus
	others []colleague
}

// colleague is another member.
type colleague struct {
	actions.EtcdMember
	// status is zero if it does not answer.
	status actions.EtcdStatus
	// node is zero if it has none, or the Nodes were not asked for.
	node kube.Node
}

// name prefers the Node's, since a member of etcd keeps its first.
func (c colleague) name() string { return cmp.Or(c.node.Name, c.Node(), c.Address.String()) }

func (c colleague) votes() bool { return !c.Learner && c.status.Leader != 0 }

// callRoll asks each member itself, since a Node stays Ready long after its k3s has stopped.
func (s *Steps) callRoll(ctx context.Context, nodes ...kube.Node) (r roll, err error) {
	if r.own, err = s.Etcd.Status(ctx); err != nil {
		return r, err
	}
	members, err := s.Etcd.Members(ctx)
	for _, m := range members {
		if m.ID == r.own.Self {
			continue
		}
		status, _ := s.Etcd.At(m.Address).Status(ctx) // silence is an answer
		if status.Cluster != r.own.Cluster || status.Self != m.ID {
			status = actions.EtcdStatus{}
		}
		c := colleague{EtcdMember: m, status: status}
		for _, n := range nodes {
			if n.InternalIP == m.Address && !c.node.Ready {
				c.node = n
			}
		}
		r.others = append(r.others, c)
	}
	return r, cmp.Or(err, context.Cause(ctx))
}

func (r roll) lags(c colleague) bool { return c.status.Revision+maxLag < r.own.Revision }

// flaw completes "waiting for member X to", or is empty for a healthy one.
func (r roll) flaw(c colleague) string {
	switch {
	case c.Learner:
		return "finish its join"
	case !c.votes():
		return "take part in etcd again"
	case r.lags(c):
		return "catch up with etcd"
	case !c.node.Ready:
		return "be Ready"
	}
	return ""
}

// quorumFault is nil if the others have quorum without this member. It is also nil if all
// vote, since a cluster of one or two can never do better.
func (r roll) quorumFault() error {
	voters, silent := 1, []string(nil)
	for _, c := range r.others {
		if c.Learner {
			continue
		}
		if voters++; !c.votes() {
			silent = append(silent, c.name())
		}
	}
	if len(silent) == 0 || 2*(voters-1-len(silent)) > voters {
		return nil
	}
	return memberAway.Errorf("member %s to come back, without which etcd would have no quorum while this one stops", kube.All(silent...))
}

// handOver lets another voter lead, which spares the cluster an election when this member stops.
func (s *Steps) handOver(ctx context.Context, r roll) error {
	i := slices.IndexFunc(r.others, colleague.votes)
	if i < 0 || r.own.Leader != r.own.Self {
		return nil
	}
	if err := s.Etcd.HandOver(ctx, r.others[i].ID); err != nil {
		return fmt.Errorf("to %s: %w", r.others[i].name(), err)
	}
	return nil
}

const memberAway actions.Remedy = `Another member is away: bring it back, or if it is gone for good, delete its Node. ` +
	`This node runs as it is until then.`
