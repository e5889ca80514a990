package k3s

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/internal/k3sapi"
)

// obstacle is something about the cluster that keeps this node out of it.
type obstacle struct{ error }

func (o obstacle) Unwrap() error { return o.error }

// admission is what a server has said of the cluster that this node is to join.
type admission struct {
	config
	admin   k3sapi.Admin
	members []k3sapi.Member
	reset   actions.Reset
	// selves are this device's Nodes. orphans are the members to remove that have none.
	selves  []k3sapi.Node
	orphans []k3sapi.Member
	// release is the one to install first, if any.
	release actions.K3sVersion
}

// AwaitAdmission returns once a server of the node's cluster answers, and nothing
// that it says would keep the node out. It changes nothing on the node.
func (s *Steps) AwaitAdmission(ctx context.Context) error {
	_, err := s.awaitAdmission(ctx, func(context.Context, admission) error { return nil })
	return err
}

// enter is [Steps.AwaitAdmission] for a node that has no member of its own to
// start. It clears away its earlier self, and returns what to join with.
func (s *Steps) enter(ctx context.Context) (config, error) {
	a, err := s.awaitAdmission(ctx, s.removeEarlierSelf)
	if err != nil {
		return config{}, err
	}
	if err := s.takeUntried(ctx, a.release, "the cluster has moved on"); err != nil {
		return config{}, err
	}
	if m := s.Memory(); !a.reset.Time.Equal(m.Reset.Time) { // the member is to have that cluster's history
		if m.Stage == actions.StageMember { // its pods have seen another
			if err := s.noteRewind(); err != nil {
				return config{}, err
			}
		}
		if err := s.Amend(func(m actions.Memory) actions.Memory { m.Reset = a.reset; return m }); err != nil {
			return config{}, err
		}
	}
	return a.config, s.keepTaken(a.taken)
}

func (s *Steps) awaitAdmission(ctx context.Context, then func(context.Context, admission) error) (admission, error) {
	defer s.noteStart(func(last *start) { last.obstructed = false })
	for pause := time.Second; ; pause = min(2*pause, 15*time.Second) {
		wake := s.Changes.Next()
		// k3s joins whoever answers, so the token goes only to one with the cluster's ID.
		server, err := s.Cluster.AwaitServer(actions.WithReporter(ctx, stillWaiting{ctx}))
		if err != nil {
			return admission{}, err
		}
		a, err := s.askAdmission(ctx, server)
		for _, peer := range s.Memory().Peers { // each takes only the token that it has started with
			if errors.Is(err, k3sapi.ErrWrongToken) && peer != server && s.Cluster.Serves(ctx, peer) {
				a, err = s.askAdmission(ctx, peer)
			}
		}
		if err == nil {
			err = then(ctx, a)
		} else if errors.Is(err, k3sapi.ErrWrongToken) {
			s.unblockRotation(ctx, server)
		}
		if err == nil || ctx.Err() != nil {
			actions.Waiting(ctx, "")
			return a, context.Cause(ctx)
		}
		if err = s.explainRefusal(err); refusesToken(err) {
			s.noteStart(func(last *start) { last.refusals++ })
		}
		_, obstructed := errors.AsType[obstacle](err)
		s.noteStart(func(last *start) {
			if last.obstructed = obstructed; actions.RemedyOf(err) == s.Terms.fill(settingDiffers) {
				last.suspicion.acquit()
			}
		})
		actions.Waiting(ctx, s.Redact(actions.Obstacle(ctx, fmt.Errorf("node %v to admit this one: %w", server, err))))
		s.Clock.Wait(ctx, time.Second, nil) // what is reported may itself be a change
		s.Clock.Wait(ctx, pause-time.Second, wake)
	}
}

// stillWaiting keeps the last reason on show between two rounds of questions.
type stillWaiting struct{ ctx context.Context }

func (r stillWaiting) Progressed() { actions.Progressed(r.ctx) }

func (r stillWaiting) Advise(remedy actions.Remedy) { actions.Advise(r.ctx, remedy) }

func (r stillWaiting) Waiting(what string) {
	if what != "" {
		actions.Waiting(r.ctx, what)
	}
}

func (s *Steps) askAdmission(ctx context.Context, address netip.Addr) (a admission, err error) {
	a.server = address
	if a.join, err = s.join(); err != nil {
		return a, err
	}
	if a.override, err = s.joinOverride(); err != nil {
		return a, err
	}
	server, err := s.meet(ctx, address, a.join.Token)
	if err != nil {
		return a, err
	}
	a.authority = server.Authority
	if a.admin, err = server.Admin(ctx); err != nil {
		return a, err
	}
	// A cluster with an agent-token refuses this, and k3s then compares nothing either.
	cluster, err := server.Shared(ctx)
	if err != nil && !errors.Is(err, k3sapi.ErrWrongToken) {
		return a, err
	}
	var refusal error
	a.taken, refusal = s.agree(a.config, cluster)
	nodes, err := s.takeStock(ctx, &a, server)
	if err != nil {
		return a, cmp.Or(refusal, err)
	}
	if refusal == nil {
		refusal = s.checkRelease(ctx, &a, nodes)
	}
	if refusal != nil && s.Memory().Stage != actions.StageMember {
		// This may last, and etcd admits nobody else while it lists a member that is gone.
		_ = s.removeEarlierSelf(ctx, a) // the next round goes on with it
	}
	return a, refusal
}

// takeStock asks for the cluster's members and Nodes, and finds this device among them.
func (s *Steps) takeStock(ctx context.Context, a *admission, server k3sapi.Server) ([]k3sapi.Node, error) {
	nodes, err := a.admin.Nodes(ctx)
	if err != nil {
		return nil, err
	}
	if a.members, err = server.Members(ctx); err != nil {
		return nil, err
	}
	a.reset = resetOf(nodes)
	return nodes, s.findSelves(ctx, a, nodes)
}

// joinOverride returns the override that the start which joins will have.
func (s *Steps) joinOverride() ([]byte, error) {
	m := s.Memory()
	if wanted, err := s.wantedOverride(); err == nil && m.Stage == actions.StagePending && digest(wanted) != m.Override.Rejected {
		return wanted, nil
	}
	return s.override()
}
