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
	"github.com/nodefsm/nodefsm/actions/kube"
)

// A wait that has not changed for slowAfter is looked into less often.
const slowAfter = 10 * time.Minute

// turns is what is known of the other members' turns. But for pardoned, it is zero
// while WatchTurns does not run.
type turns struct {
	round actions.Round
	seen  sightings
	// pardoned lists the changes that an operator wants tried here, though another member has rolled them back.
	pardoned []actions.PlannedWork
}

// round gives [actions.K3sObservation.Round].
func (s *Steps) round() actions.Round {
	s.mu.Lock()
	r := s.turns.round
	s.mu.Unlock()
	r.Shut, r.Waived = s.shut(), s.waived()
	return r
}

// shut never holds for a node that is to enter a cluster, since its changes go first.
func (s *Steps) shut() bool {
	return !s.Window.Open(s.Clock.Now()) && (s.isMember() || !s.Cluster.Wanted())
}

func (s *Steps) isMember() bool { return s.Memory().Stage == actions.StageMember }

func (s *Steps) noteTurns(change func(*turns)) {
	s.mu.Lock()
	before := s.turns.round
	change(&s.turns)
	changed := !reflect.DeepEqual(before, s.turns.round)
	s.mu.Unlock()
	if changed {
		s.Changes.Notify()
	}
}

// pardon lets this member try the changes that halt it now.
func (s *Steps) pardon() {
	s.noteTurns(func(t *turns) { t.pardoned, t.round.Halted = slices.Concat(t.pardoned, t.round.Halted), nil })
}

// WatchTurns implements [actions.TurnTaker].
func (s *Steps) WatchTurns(ctx context.Context) error {
	defer s.noteTurns(func(t *turns) { *t = turns{pardoned: t.pardoned} })
	w := turnWatch{Steps: s}
	for last, since := "", s.Clock.Uptime(); ctx.Err() == nil; {
		missing := s.Redact(actions.Obstacle(ctx, w.tend(ctx)))
		if actions.Waiting(ctx, missing); missing != last || s.Memory().Turn.Kind != "" {
			last, since = missing, s.Clock.Uptime()
		}
		pause := lookEvery
		if s.Clock.Uptime()-since >= slowAfter {
			pause = renewEvery
		}
		s.Clock.Wait(ctx, pause, nil)
	}
	return context.Cause(ctx)
}

// turnWatch is one run of WatchTurns.
type turnWatch struct {
	*Steps
	// renewAt is an uptime.
	renewAt time.Duration
	// reported is the last release of whose halt the controller was told.
	reported actions.PlannedWork
}

// tend looks once, and says what keeps work from beginning.
func (w *turnWatch) tend(ctx context.Context) error {
	var window error
	if w.shut() {
		window = fmt.Errorf("the update window, %v", w.Window)
	}
	if !w.isMember() {
		return window
	}
	v, err := w.look(ctx)
	if err != nil {
		w.noteTurns(func(t *turns) { t.round = actions.Round{} })
		return fmt.Errorf("the cluster to answer (%w)", err)
	}
	w.noteTurns(func(t *turns) { t.round = v.round() })
	if turn := w.Memory().Turn; turn.Kind != "" {
		return w.renew(ctx, v.lease, turn)
	}
	return cmp.Or(w.halted(ctx, v.halts), v.needed, window)
}

// renew tells of a roll-back at once, in case this runner does not see the turn to its end, or
// has tried the change without the Lease.
func (w *turnWatch) renew(ctx context.Context, l lease, turn actions.Turn) error {
	verdict := w.verdict(l.RolledBack)
	due := l.holder == w.Owner.NodeName() && w.Clock.Uptime() >= w.renewAt
	switch {
	case turn.Over, !due && slices.Equal(verdict, l.RolledBack):
		return nil
	case l.version == "":
		return w.createLease(ctx)
	}
	l.RolledBack = verdict
	if err := w.writeLease(ctx, l); err != nil {
		return fmt.Errorf("the Lease to be renewed (%w)", err)
	}
	w.renewAt = w.Clock.Uptime() + renewEvery
	return nil
}

// halted names a member that has rolled back a change which waits here.
func (w *turnWatch) halted(ctx context.Context, halts []rollBack) error {
	_, staged, _ := w.releases()
	override, _ := w.changedOverride()
	for _, halt := range halts {
		if halt.Change != string(staged) && halt.Change != override {
			continue
		}
		if halt.Kind == actions.ReleaseWork && !halt.Excused && w.reported != halt.PlannedWork {
			failure := fmt.Sprintf("%v is not tried here, since %s has rolled it back", halt.PlannedWork, halt.By)
			if err := w.Controller.Report(ctx, Failed, failure); err == nil {
				w.reported = halt.PlannedWork
			}
		}
		return w.Terms.fill(roundHalted).Errorf("%v to work on %s, which has rolled it back", halt.PlannedWork, halt.By)
	}
	return nil
}

// TakeTurn implements [actions.TurnTaker].
func (s *Steps) TakeTurn(ctx context.Context) error {
	return kube.Await(ctx, s.Host, actions.Forever, func() string {
		return s.Redact(actions.Obstacle(ctx, s.tryTurn(ctx, s.Memory().Turn.PlannedWork)))
	}, kube.Only(TurnLease()))
}

// tryTurn completes "waiting for", or has taken the Lease. The write succeeds only if the
// Lease is as it was before the members were asked, so no turn can have come between.
func (s *Steps) tryTurn(ctx context.Context, w actions.PlannedWork) error {
	v, err := s.look(ctx)
	switch {
	case err != nil:
		return fmt.Errorf("the cluster to answer (%w)", err)
	case v.taken != nil:
		return v.taken
	case slices.Contains(v.round().Halted, w):
		s.noteTurns(func(t *turns) { t.round = v.round() })
		return fmt.Errorf("%v to work on another member", w)
	case v.version == "":
		return cmp.Or(s.createLease(ctx), errors.New("the Lease to be made"))
	case w.Stops():
		if err := cmp.Or(v.needed, v.unsteady, s.tokenFault(ctx)); err != nil {
			return err
		}
	}
	if err := s.writeLease(ctx, v.takenBy(s.Owner.NodeName(), w)); err != nil {
		return fmt.Errorf("the Lease to be taken (%w)", err)
	}
	if !w.Stops() {
		return nil
	}
	s.tolerate("handing over etcd's leadership", s.handOver(ctx, v.roll))
	// The write and the election take time, in which a member can fail.
	r, err := s.callRoll(ctx)
	if err != nil {
		return fmt.Errorf("the cluster to answer (%w)", err)
	}
	return r.quorumFault()
}

// EndTurn implements [actions.TurnTaker].
func (s *Steps) EndTurn(ctx context.Context) error {
	l, err := s.readLease(ctx)
	if err != nil {
		return err
	}
	verdict, holds := s.verdict(l.RolledBack), l.holder == s.Owner.NodeName()
	if l.version != "" && (holds || !slices.Equal(verdict, l.RolledBack)) {
		if l.RolledBack = verdict; holds {
			l.holder, l.Work = "", actions.PlannedWork{}
		}
		if err := s.writeLease(ctx, l); err != nil {
			return err
		}
	}
	if holds {
		s.noteTurns(func(t *turns) { t.pardoned = nil })
	}
	return s.Amend(func(m actions.Memory) actions.Memory { m.Turn = actions.Turn{}; return m })
}

const roundHalted termedRemedy = `Round halted: another member has rolled this change back, and "noderunner status" there says why. ` +
	`Ask for something else in {place}, or run "noderunner retry" on that member.`
