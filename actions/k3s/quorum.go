package k3s

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	// quorumPatience outlasts an election, and a restart of the other members.
	quorumPatience = time.Minute
	// strangerPatience is what a member gets to find its own way back into a cluster that does not list it.
	strangerPatience = 3 * time.Minute
)

// contact is how a member stands with its cluster.
type contact struct {
	// uptime is when k3s last served, or was first found not to. wall is when it last did.
	uptime time.Duration
	wall   time.Time
	quorum actions.Quorum
	// rival says that a peer which is not known for a member may be one by now.
	rival  bool
	search search
}

// Quorum gives [actions.K3sObservation.Quorum].
func (s *Steps) Quorum() actions.Quorum {
	m := s.Memory()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !m.Stage.Clustered() {
		return actions.Quorum{}
	}
	q := s.contact.quorum
	q.Alone = (q.Alone || lastMember(m)) && !s.contact.rival
	return q
}

// noteContact is called whenever k3s is seen to serve.
func (s *Steps) noteContact() {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Only a peer that serves another history keeps a healthy member looking.
	superseded := slices.ContainsFunc(s.damage, func(d actions.Damage) bool { return d.Part == actions.PartEtcd })
	s.contact = contact{uptime: s.Clock.Uptime(), wall: s.Clock.Now(), quorum: actions.Quorum{Elsewhere: superseded && s.contact.quorum.Elsewhere}}
}

// lastContact returns for how long k3s has not served, and when it last did. From before
// this runner's time, only etcd's log tells that.
func (s *Steps) lastContact() (ago time.Duration, at time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := &s.contact; c.wall.IsZero() {
		c.uptime = s.Clock.Uptime()
		segments, _ := files.List(s.FS, EtcdWAL) // with none, it is now
		for _, segment := range segments {
			if info, err := s.FS.Stat(segment); err == nil && info.ModTime().After(c.wall) {
				c.wall = info.ModTime()
			}
		}
		c.wall = cmp.Or(c.wall, s.Clock.Now())
	}
	return s.Clock.Uptime() - s.contact.uptime, s.contact.wall
}

// WatchQuorum implements [actions.MemberHealer].
func (s *Steps) WatchQuorum(ctx context.Context) error {
	for began := s.Clock.Uptime(); ctx.Err() == nil; {
		for _, part := range []actions.Part{actions.PartEtcd, actions.PartPeerAddress, actions.PartAlarm} {
			_ = s.Examine(ctx, part) // what it finds is a fact, and what it cannot tell is asked again
		}
		s.Clock.Wait(ctx, min(2*time.Second+(s.Clock.Uptime()-began)/20, time.Minute), nil)
	}
	return context.Cause(ctx)
}

// checkEtcd looks at the member's files, asks its etcd and its peers, and notes the [actions.Quorum].
func (s *Steps) checkEtcd(ctx context.Context) error {
	m := s.Memory()
	if m.Stage != actions.StageMember && m.Stage != actions.StageJoining {
		return nil
	}
	join, err := s.Cluster.Join()
	if err != nil {
		return err
	}
	own := s.lookAtOwnEtcd(ctx)
	witnesses := s.canvass(ctx, join, own.damaged() || own.silentFor >= quorumPatience)
	best := s.bestWitness(witnesses)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if best.serves && !slices.Contains(m.Peers, best.Address) && (!m.JoinedAs.IsValid() || best.reset.After(m.Reset)) {
		// Its own etcd will not tell again once it is stopped.
		s.tolerate("noting a peer", s.Amend(func(m actions.Memory) actions.Memory { return withMember(m, best.Peer) }))
	}
	if !best.serves && own.leaderless && own.silentFor >= strangerPatience && !lastMember(m) {
		s.searchPrefix(ctx, join.Address)
	}
	if !best.serves && own.silentFor >= strangerPatience {
		s.tolerate("making way for the cluster's new token", s.resignIfLockedOut(ctx))
	}
	rival := slices.ContainsFunc(witnesses, func(w witness) bool { return w.alive && (!w.serves || !m.Reset.After(w.reset)) })
	s.noteQuorum(s.judgeQuorum(ctx, m, join, own, witnesses), rival)

	switch {
	case own.damaged(), !own.present, !best.serves:
	case best.kin && own.silentFor >= strangerPatience && s.missedToken(ctx, best.Address):
		return actions.Damage{Path: EtcdDir, Why: "it has caught up with a token that the cluster has had only for a while, and that this node does not know"}
	case best.lists:
	case best.reset.After(m.Reset):
		return actions.Damage{Path: EtcdDir, Why: "it is the history from before the cluster was recovered at " + best.reset.Time.UTC().Format(time.RFC3339)}
	case s.Cluster.Wanted() && (m.Stage == actions.StageJoining || best.kin && own.leaderless && own.silentFor >= strangerPatience):
		return actions.Damage{Path: EtcdDir, Why: fmt.Sprintf("the cluster, as %v serves it, has no such member at %v", best.Peer, join.Address.Addr())}
	}
	return own.flaw
}

// ownEtcd is what a member can tell without its peers.
type ownEtcd struct {
	// flaw is the result of a [check].
	flaw error
	// alarmed says that etcd has some alarm, and corrupt that one is over this member.
	present, leaderless, alarmed, corrupt bool
	// silentFor is how long k3s has not served.
	silentFor time.Duration
}

func (e ownEtcd) damaged() bool { return errors.As(e.flaw, new(actions.Damage)) }

func (s *Steps) lookAtOwnEtcd(ctx context.Context) (e ownEtcd) {
	e.silentFor, _ = s.lastContact()
	e.flaw, e.present = s.checkEtcdFiles(ctx), files.Present(s.FS, EtcdWAL)
	status, err := s.Etcd.Status(ctx) // one that does not answer has no leader
	if err == nil {
		s.noteLearner(status.Learner)
	}
	e.leaderless, e.alarmed = status.Leader == 0, status.Alarmed
	if e.corrupt = e.alarmed && len(s.ownCorruption(ctx, s.Etcd)) > 0; e.corrupt {
		e.flaw = corruption()
	}
	return e
}

func (s *Steps) judgeQuorum(ctx context.Context, m actions.Memory, join Join, own ownEtcd, witnesses []witness) actions.Quorum {
	q := actions.Quorum{Elsewhere: s.bestWitness(witnesses).serves || own.corrupt && s.othersLead(ctx)}
	if own.corrupt { // its peers may have left since it last served
		members, _ := s.Etcd.Members(ctx)
		q.Alone = len(members) == 1
	}
	if own.damaged() {
		q.Flaw = s.Redact(own.flaw.Error())
	} else if !own.present {
		q.Flaw = "this node has no etcd"
	}
	// A corrupt member stays, and stops all, if the others have no quorum without it.
	halted := own.alarmed && own.silentFor >= 2*strangerPatience && s.corruptionStands(ctx)
	adrift := own.leaderless && own.silentFor >= quorumPatience
	if q.Elsewhere || q.Alone || !adrift && !halted || m.Stage == actions.StageJoining && !own.present {
		return q
	}
	if q.Flaw == "" && s.Memory().Learner {
		q.Flaw = "this node has not finished joining, so its etcd may lack writes"
	}
	return s.countMembers(q, witnesses, halted || m.JoinedAs.IsValid() && m.JoinedAs != join.Address.Addr())
}

// noteLearner keeps [actions.Memory.Learner].
func (s *Steps) noteLearner(learner bool) {
	if s.Memory().Learner != learner {
		s.tolerate("noting whether etcd has caught up", s.Amend(func(m actions.Memory) actions.Memory { m.Learner = learner; return m }))
	}
}

// countMembers is for a member that sees nobody serve. It tells a lost quorum from other trouble.
// hopeless says that no number of peers that answer makes a quorum.
func (s *Steps) countMembers(q actions.Quorum, witnesses []witness, hopeless bool) actions.Quorum {
	ago, at := s.lastContact()
	lost := actions.Quorum{LostSince: cmp.Or(s.Memory().QuorumLost, at), Flaw: q.Flaw}
	for _, w := range witnesses {
		switch w.LastSeen = cmp.Or(w.LastSeen, lost.LostSince); {
		case w.Former:
		case w.alive:
			lost.Waiting = append(lost.Waiting, w.Peer)
		default:
			lost.Missing = append(lost.Missing, w.Peer)
		}
	}
	able := len(lost.Waiting)
	if q.Flaw == "" {
		able++
	}
	peers := len(lost.Waiting) + len(lost.Missing)
	// A joiner that has died before it had a Node is a voter that nobody has noted.
	unexplained := ago >= brokenAfter && (q.Flaw == "" || s.Memory().Learner) && s.last().cause.text == "" && s.alive()
	if peers > 0 && (2*able <= peers+1 || hopeless) || unexplained {
		return lost
	}
	return q
}

func (s *Steps) noteQuorum(q actions.Quorum, rival bool) {
	if q.Lost() && s.Memory().QuorumLost.IsZero() {
		s.tolerate("noting when quorum was lost", s.Amend(func(m actions.Memory) actions.Memory { m.QuorumLost = q.LostSince; return m }))
	}
	s.mu.Lock()
	news := s.contact.rival != rival || !reflect.DeepEqual(s.contact.quorum, q)
	s.contact.quorum, s.contact.rival = q, rival
	s.mu.Unlock()
	if news {
		s.Changes.Notify()
	}
}
