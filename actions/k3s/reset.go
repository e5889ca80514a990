package k3s

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/aside"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
)

const (
	// resetFlag makes k3s refuse a second reset, though it is written before the first has worked.
	resetFlag = DBDir + "/reset-flag"
	// resetDone is logged once k3s has seen that it is the only member. It may exit with 0 without.
	resetDone = "restart without --cluster-reset flag now"
	// k3s sets itself no limit.
	resetLimit = 15 * time.Minute
)

// HeedRecovery implements [actions.MemberHealer].
func (s *Steps) HeedRecovery(ctx context.Context) error {
	for _, part := range []actions.Part{actions.PartHistory, actions.PartPresent} {
		if err := s.Examine(ctx, part); !errors.As(err, new(actions.Damage)) {
			s.tolerate("the recovery that was asked for", err)
		}
	}
	return nil
}

// recoveryAsked reports whether there is a request of one kind, which nothing speaks against. It
// asks the peers afresh, since the cluster may have come back after the operator looked.
func (s *Steps) recoveryAsked(ctx context.Context, fromSnapshot bool) (snapshot string, asked bool, err error) {
	request, err := s.FS.Stat(actions.RecoveryRequest)
	mayLead := s.onEtcd() || s.Memory().Stage == actions.StageJoining && !fromSnapshot
	if err != nil || s.Clock.Now().Sub(request.ModTime()).Abs() > actions.RestorePatience || !mayLead || (request.Size() > 0) != fromSnapshot {
		return "", false, files.IgnoreMissing(err)
	}
	_ = s.Examine(ctx, actions.PartEtcd) // the quorum tells of it
	if refusal := s.Quorum().Refusal(fromSnapshot); refusal != "" {
		return "", false, errors.New(refusal)
	}
	return text(s.FS, actions.RecoveryRequest), true, nil
}

// checkHistory is the [check] of [actions.PartHistory].
func (s *Steps) checkHistory(ctx context.Context) error {
	if _, asked, err := s.recoveryAsked(ctx, false); !asked {
		return err
	}
	return actions.Damage{Path: EtcdDir, Why: "an operator has chosen this member to be the cluster, which has lost its quorum"}
}

// KeepEtcd implements [actions.MemberHealer].
func (s *Steps) KeepEtcd(ctx context.Context) error {
	m := s.Memory()
	order := aside.Order{Aside: s.Past.Holding(actions.AsideRecover, "this member's etcd from before it became the whole cluster"), Copy: []string{EtcdDir}}
	if order.LostSince = m.QuorumLost; order.LostSince.IsZero() {
		_, order.LostSince = s.lastContact()
	}
	actions.Waiting(ctx, "a copy of this member's etcd")
	if err := errors.Join(s.Aside.Put(ctx, order), files.Remove(s.FS, actions.RecoveryRequest)); err != nil {
		return err
	}
	return s.noteReset(s.Clock.Now(), order.LostSince)
}

// noteReset stores the beginning of a new history.
func (s *Steps) noteReset(at, lostSince time.Time) error {
	return s.Amend(func(m actions.Memory) actions.Memory {
		reset := actions.Reset{Time: at.UTC(), LostSince: lostSince.UTC()}
		if !reset.After(m.Reset) { // a clock that is behind must not undo the choice
			reset.Time = m.Reset.Time.Add(time.Second)
		}
		m.Reset = reset
		return m
	})
}

// ResetEtcd implements [actions.MemberHealer].
func (s *Steps) ResetEtcd(ctx context.Context) error {
	failure := fmt.Errorf("%s is missing, so a reset would make an empty cluster", EtcdWAL)
	if files.Present(s.FS, EtcdWAL) {
		if failure = s.runReset(ctx, s.join); failure == nil {
			return s.standAlone()
		}
	}
	s.suspectEtcd()
	if damage, found := errors.AsType[actions.Damage](s.checkEtcdFiles(ctx)); found && s.diskFault() == nil {
		// No history can begin with this data, so that of the peers counts again.
		if err := s.Amend(func(m actions.Memory) actions.Memory { m.Reset = actions.Reset{}; return m }); err != nil {
			return err
		}
		return s.inVain(damage)
	}
	return failure
}

// standAlone follows a reset, after which no peer is a member.
func (s *Steps) standAlone() error {
	s.noteStart(func(last *start) { last.etcd = etcdDoubt{} })
	s.noteContact()
	if err := s.sync(); err != nil {
		return err
	}
	return s.Amend(withoutMembers)
}

// withoutMembers notes that no peer is a member any more.
func withoutMembers(m actions.Memory) actions.Memory {
	m.Roll, m.QuorumLost = knownPeers(m), time.Time{}
	for i := range m.Roll {
		m.Roll[i].Former = true
	}
	return m
}

// runReset runs k3s once, with no server to join, which it would refuse. If it refuses
// the token, [Steps.join] gives another the next time.
func (s *Steps) runReset(ctx context.Context, join func() (Join, error), args ...string) (err error) {
	var c config
	if err := s.await(ctx, 5*time.Second, func() string {
		if taken, _ := s.Network.Listening(apiPort); taken {
			return "port 6443, which an earlier reset may still hold"
		}
		if c.join, err = join(); err != nil {
			return input.Missing("the join parameters", err)
		}
		return actions.Obstacle(ctx, s.ClockFault())
	}); err != nil {
		return err
	}
	if c.override, err = s.override(); err == nil {
		c.taken, err = s.stillTaken(ctx, c)
	}
	if err != nil {
		return err
	}
	s.tolerate("repairs", s.repair())
	if err := errors.Join(s.writeDropIns(c), files.Remove(s.FS, resetFlag), files.MakeDir(s.FS, path.Dir(s.Layout.Log))); err != nil {
		return err
	}
	actions.Waiting(ctx, "k3s to make this member the only one")
	before := s.sizeOf(s.Layout.Log)
	// A k3s that keeps its own log, as EVE's files tell it to, works in a child that outlives a killed runner.
	command := s.Layout.command("server", append([]string{"--log=", "--cluster-reset"}, args...)...)
	command.Log = s.Layout.Log
	_, err = s.run(ctx, resetLimit, command)
	log, logErr := s.loggedSince(s.Layout.Log, before)
	if err == nil && bytes.Contains(log, []byte(resetDone)) {
		return nil
	}
	why := causeIn(log, s.Owner.NodeName(), s.Terms).text
	if why == wrongToken {
		s.noteStart(func(last *start) { last.refusals++ })
	}
	return errors.Join(fmt.Errorf("k3s has not reset its etcd: %.400s", strings.TrimSpace(s.Redact(why))), err, logErr)
}
