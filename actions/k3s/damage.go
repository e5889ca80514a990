package k3s

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

// settleAfter is how long k3s must be healthy before the cures so far count as having worked.
const settleAfter = time.Hour

// check looks at the files of one part. It returns nil if they are whole, an
// [actions.Damage] if they are not, and any other error if it cannot tell.
type check func(context.Context) error

func (s *Steps) checks() map[actions.Part]check {
	return map[actions.Part]check{
		actions.PartBinary:      s.checkBinary,
		actions.PartRuntime:     s.readable(s.runtime().CheckRecords),
		actions.PartImages:      s.readable(s.checkImages),
		actions.PartKubelet:     s.checkKubelet,
		actions.PartDatastore:   s.checkDatastore,
		actions.PartToken:       s.checkToken,
		actions.PartEtcd:        s.checkEtcd,
		actions.PartEtcdSpace:   s.checkSpace,
		actions.PartPeerAddress: s.checkPeerAddress,
		actions.PartAlarm:       s.checkAlarm,
		actions.PartHistory:     s.checkHistory,
		actions.PartPresent:     s.checkPresent,
	}
}

// readable has a check take a file that is [files.Unreadable] for damaged. That is for files which can be made again.
func (s *Steps) readable(look check) check {
	return func(ctx context.Context) error {
		err := look(ctx)
		if name := s.unreadableIn(err); name != "" {
			return actions.Damage{Path: name, Why: "it cannot be read, while the files beside it can"}
		}
		return err
	}
}

// unreadableIn returns the file that an error is about, if that is [files.Unreadable], or "".
func (s *Steps) unreadableIn(err error) string {
	if failure, ok := errors.AsType[*fs.PathError](err); ok && files.Unreadable(s.FS, failure.Path, err) {
		return failure.Path
	}
	return ""
}

// Examine looks at a part, and returns the [actions.Damage] that it has found, or why
// it cannot tell. Damage stays a fact until a cure ends or a later look does not see it.
// Nothing counts as damaged while the disk fails or is full.
func (s *Steps) Examine(ctx context.Context, part actions.Part) error {
	err := s.checks()[part](ctx)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	damage, damaged := errors.AsType[actions.Damage](err)
	if !damaged {
		s.forgetDamage(part)
		return err
	}
	if fault := awaitedDisk(s.provenDiskTrouble(leastRoom)); fault != nil {
		s.forgetDamage(part)
		s.unjudged.Store(part, true)
		return fmt.Errorf("%s cannot be judged without %w", damage.Path, fault)
	}
	damage.Part, damage.Why = part, fmt.Sprintf("%.400s", s.Redact(damage.Why))
	s.noteDamage(part, damage)
	return damage
}

// Damage gives [actions.K3sObservation.Damage].
func (s *Steps) Damage() []actions.Damage {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.damage
}

func (s *Steps) forgetDamage(part actions.Part) { s.noteDamage(part) }

// noteDamage replaces what is known of a part.
func (s *Steps) noteDamage(part actions.Part, found ...actions.Damage) {
	s.mu.Lock()
	before := s.damage
	after := append(slices.DeleteFunc(slices.Clone(before), func(d actions.Damage) bool { return d.Part == part }), found...)
	slices.SortFunc(after, func(a, b actions.Damage) int { return cmp.Compare(a.Part, b.Part) })
	s.damage = after
	s.mu.Unlock()
	if !slices.Equal(before, after) {
		s.Changes.Notify()
	}
}

// ConfirmDamage implements [actions.Healer].
func (s *Steps) ConfirmDamage(ctx context.Context) error {
	s.newLosses()
	for _, damage := range s.Damage() {
		if err := s.Examine(ctx, damage.Part); err != nil {
			s.Log.Warn("looked again", zap.String("part", string(damage.Part)), zap.Error(err))
		}
	}
	if ctx.Err() == nil && len(s.Damage()) == 0 && s.Memory().Cures.Last().InVain {
		return s.amendCures(actions.Cures.Made)
	}
	return context.Cause(ctx)
}

// EndCure implements [actions.Healer].
func (s *Steps) EndCure(ctx context.Context) error {
	cure := s.Memory().Cures.Last()
	s.forgetDamage(cure.For.Part)
	if cure.Time.IsZero() { // or it has been told before a power cut
		actions.Announce(ctx, actions.Cured, "%s", strings.Join(append([]string{cure.String() + "."}, s.newLosses()...), " "))
	}
	return s.amendCures(func(c actions.Cures) actions.Cures {
		c[len(c)-1].Time = s.Clock.Now()
		return c.Made()
	})
}

// inVain gives up the cure under way, which has changed nothing, and returns why.
func (s *Steps) inVain(why error) error {
	return cmp.Or(s.amendCures(func(c actions.Cures) actions.Cures {
		c[len(c)-1].InVain = true
		return c
	}), why)
}

// amendCures changes a copy of them, if there are any, and stores that.
func (s *Steps) amendCures(change func(actions.Cures) actions.Cures) error {
	return s.Amend(func(m actions.Memory) actions.Memory {
		if len(m.Cures) > 0 {
			m.Cures = change(slices.Clone(m.Cures))
		}
		return m
	})
}

// newLosses returns the sentences on lost writes that its last call did not see.
func (s *Steps) newLosses() []string {
	all := s.Aside.Losses()
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.losses
	s.losses = all
	return slices.DeleteFunc(slices.Clone(all), func(sentence string) bool { return slices.Contains(old, sentence) })
}

// SettleCures implements [actions.Healer].
func (s *Steps) SettleCures(ctx context.Context) error {
	for s.Memory().Cures.Unsettled() {
		if err := actions.Sleep(ctx, s.Clock, settleAfter); err != nil {
			return err
		}
		if len(s.Damage()) == 0 {
			return s.Amend(func(m actions.Memory) actions.Memory { m.Cures = m.Cures.Settle(); return m })
		}
	}
	return nil
}
