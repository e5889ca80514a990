package k3s

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/internal/input"
)

const (
	// defaultQuota is etcd's.
	defaultQuota = 2 << 30
	// orderLimit is how long a member waits for one before it that does not defragment, as
	// one that is off or runs no runner will not.
	orderLimit = 2 * time.Minute
	// waiveAfter is how long NOSPACE may stand before a change, such as a higher quota, needs no turn.
	waiveAfter = 10 * time.Minute
	// alarmStaleAfter is twice the longest pause between looks at an alarm.
	alarmStaleAfter = 2 * time.Minute
	// defragmentPause follows a defragmentation that has failed.
	defragmentPause = time.Hour
)

// space is what WatchSpace has seen. Its times are uptimes.
type space struct {
	fragmented bool
	notBefore  time.Duration
	// full says that NOSPACE was raised at the last look that etcd answered, lookedAt.
	full                bool
	fullSince, lookedAt time.Duration
	// revision is that of the last look near the quota.
	revision int64
	problem  error
}

// usage is a member's file beside its quota.
type usage struct{ actions.EtcdStatus }

func (u usage) near() bool  { return u.Size >= u.Quota/5*4 }
func (u usage) roomy() bool { return u.Size < u.Quota/20*19 }

// wasteful reports whether a defragmentation is worth its stop.
func (u usage) wasteful() bool { return u.near() && u.Size-u.InUse >= u.Quota/20 }

// usageOf takes the quota from k3s's configuration if etcd is too old to tell it.
func (s *Steps) usageOf(status actions.EtcdStatus) usage {
	if status.Quota > 0 {
		return usage{status}
	}
	config, _ := s.merge(nil) // k3s has started with it
	for _, arg := range config["etcd-arg"] {
		if value, set := strings.CutPrefix(strings.TrimLeft(arg, "-"), "quota-backend-bytes="); set {
			status.Quota, _ = strconv.ParseInt(value, 10, 64)
		}
	}
	status.Quota = cmp.Or(max(status.Quota, 0), defaultQuota)
	return usage{status}
}

func (s *Steps) ownUsage(ctx context.Context) (usage, error) {
	status, err := s.Etcd.Status(ctx)
	return s.usageOf(status), err
}

// noSpace returns those of the alarms that are for the quota.
func (s *Steps) noSpace(ctx context.Context, own usage) ([]actions.EtcdAlarm, error) {
	if !own.Alarmed {
		return nil, nil
	}
	alarms, err := s.Etcd.Alarms(ctx)
	return slices.DeleteFunc(alarms, func(a actions.EtcdAlarm) bool { return a.Kind != actions.NoSpace }), err
}

func (s *Steps) spaceSeen() space {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.isMember() {
		s.space = space{}
	}
	return s.space
}

func (s *Steps) noteSpace(change func(*space)) {
	s.mu.Lock()
	before := s.space
	change(&s.space)
	changed := s.space.fragmented != before.fragmented || s.space.full != before.full
	s.mu.Unlock()
	if changed {
		s.Changes.Notify()
	}
}

// fullFor returns how long NOSPACE has been raised, or zero.
func (s *Steps) fullFor() time.Duration {
	if seen := s.spaceSeen(); seen.full {
		return max(s.Clock.Uptime()-seen.fullSince, 1)
	}
	return 0
}

// waived gives [actions.Round.Waived]. An alarm that has not been seen lately may have ended.
func (s *Steps) waived() bool {
	return s.fullFor() >= waiveAfter && s.Clock.Uptime()-s.spaceSeen().lookedAt < alarmStaleAfter
}

// WatchSpace implements [actions.SpaceKeeper]. With room to spare, it makes one call, which
// etcd answers from its memory.
func (s *Steps) WatchSpace(ctx context.Context) error {
	for {
		own, err := s.ownUsage(ctx)
		if err == nil {
			err = s.tendSpace(ctx, own)
		} else if s.fullFor() == 0 && s.last().served {
			return nil // the service's own probe says what is wrong
		}
		if err == nil {
			return nil
		}
		actions.Waiting(ctx, actions.Obstacle(ctx, fmt.Errorf("etcd to take writes: %w", err)))
		if err := actions.Sleep(ctx, s.Clock, min(lookEvery/2+s.fullFor()/20, time.Minute)); err != nil {
			return err
		}
	}
}

// tendSpace fails while etcd takes no write.
func (s *Steps) tendSpace(ctx context.Context, own usage) error {
	alarms, err := s.noSpace(ctx, own)
	if err != nil {
		return err
	}
	before, full := s.spaceSeen(), len(alarms) > 0
	compacts := full || own.near() && before.revision > 0
	// Unless writes have stopped, clients get a minute to finish what they are reading.
	if upTo := before.revision; compacts {
		if full {
			upTo = own.Revision
		}
		if err := s.Etcd.Compact(ctx, upTo); err != nil {
			return err
		}
		if own, err = s.ownUsage(ctx); err != nil {
			return err
		}
	}
	now, problem := s.Clock.Uptime(), s.spaceProblem(own, compacts)
	s.noteSpace(func(seen *space) {
		if !seen.full {
			seen.fullSince = now
		}
		seen.full, seen.problem, seen.revision, seen.lookedAt = full, problem, 0, now
		seen.fragmented = compacts && !full && own.wasteful() && problem == nil && now >= seen.notBefore
		if own.near() {
			seen.revision = own.Revision
		}
	})
	if !full {
		s.forgetDamage(actions.PartEtcdSpace)
		return nil
	}
	if err := cmp.Or(s.Examine(ctx, actions.PartEtcdSpace), s.roomFault(ctx)); err != nil {
		return err
	}
	for _, alarm := range alarms {
		if err := s.Etcd.Disarm(ctx, alarm); err != nil {
			return err
		}
	}
	s.noteSpace(func(seen *space) { seen.full, seen.problem = false, nil })
	return nil
}

// spaceProblem names what no cure of ours will end.
func (s *Steps) spaceProblem(own usage, compacted bool) error {
	disk, err := s.FS.Space(s.Layout.Volume)
	switch {
	case own.wasteful() && err == nil && disk.Free < uint64(own.InUse)+leastRoom:
		return input.Remediable(actions.DiskFull, etcdBackend, "cannot be defragmented: no space left for a copy of %d MiB", own.InUse>>20)
	case own.near() && !own.wasteful() && compacted:
		return input.Remediable(s.Terms.fill(quotaFilled), etcdBackend, "objects that are in use take %d of the %d MiB that etcd may have", own.InUse>>20, own.Quota>>20)
	}
	return nil
}

// roomFault names a member whose next write would raise the alarm again. One that is
// off defragments as it starts.
func (s *Steps) roomFault(ctx context.Context) error {
	r, err := s.callRoll(ctx)
	if err != nil {
		return err
	}
	for _, c := range append(r.others, colleague{status: r.own}) {
		if u := s.usageOf(c.status); !u.roomy() || u.wasteful() {
			who := "this member"
			if c.ID != 0 {
				who = c.name()
			}
			return fmt.Errorf("NOSPACE is raised, and the file of %s has %d of %d MiB", who, u.Size>>20, u.Quota>>20)
		}
	}
	return nil
}

// checkSpace is the [check] of [actions.PartEtcdSpace].
func (s *Steps) checkSpace(ctx context.Context) error {
	own, err := s.ownUsage(ctx)
	if err != nil {
		return err
	}
	alarms, err := s.noSpace(ctx, own)
	if len(alarms) == 0 || !own.wasteful() {
		return err
	}
	return actions.Damage{Path: etcdBackend, Why: "etcd has raised NOSPACE and takes no write, though part of the file is unused"}
}

// Defragment implements [actions.SpaceKeeper].
func (s *Steps) Defragment(ctx context.Context) error {
	err := s.defragment(ctx)
	s.noteSpace(func(seen *space) {
		if seen.fragmented = false; err != nil {
			seen.notBefore = s.Clock.Uptime() + defragmentPause
		}
	})
	return err
}

func (s *Steps) defragment(ctx context.Context) error {
	own, err := s.ownUsage(ctx)
	if err != nil || !own.wasteful() {
		return err
	}
	actions.Waiting(ctx, fmt.Sprintf("etcd to shrink its file from %d to %d MiB", own.Size>>20, own.InUse>>20))
	return s.Etcd.Defragment(ctx)
}

// FreeSpace implements [actions.SpaceKeeper]. A member is silent while it defragments.
func (s *Steps) FreeSpace(ctx context.Context) error {
	var awaited actions.MemberID
	var since time.Duration
	var passed []actions.MemberID
	err := actions.Await(ctx, s.Clock, new(actions.Signal), time.Second, func() string {
		r, err := s.callRoll(ctx)
		if err != nil {
			return input.Missing("etcd to answer", err)
		}
		for _, c := range r.others {
			if c.ID > r.own.Self || c.status.Self != 0 && !s.usageOf(c.status).wasteful() || slices.Contains(passed, c.ID) {
				continue
			}
			if awaited != c.ID {
				awaited, since = c.ID, s.Clock.Uptime()
			}
			if s.Clock.Uptime()-since < orderLimit {
				return "member " + c.name() + " to defragment first"
			}
			passed = append(passed, c.ID)
		}
		return ""
	})
	return errors.Join(err, s.defragment(ctx))
}

const quotaFilled termedRemedy = `etcd nearly full: delete objects that are not needed, or raise the quota with ` +
	`"etcd-arg+: [quota-backend-bytes=N]" in {override} for every member.`
