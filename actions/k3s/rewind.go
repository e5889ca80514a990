package k3s

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/aside"
	"github.com/nodefsm/nodefsm/actions/files"
)

// RewindEtcd implements [actions.MemberHealer].
func (s *Steps) RewindEtcd(ctx context.Context) error {
	damage := s.Memory().Cures.Last().For
	asked := damage.Part == actions.PartPresent
	return s.giveUpIfUseless(s.exclusively(ctx, func() error {
		r, err := s.decide(func() (actions.Replacement, error) {
			if err := s.keepVerdict(damage); err != nil {
				return actions.Replacement{}, err
			}
			backup, err := s.chooseSnapshot(ctx, asked)
			return actions.Replacement{Backup: backup.Name, LostSince: backup.Time}, err
		})
		if err != nil {
			return err
		}
		entry := s.replaced(r, actions.AsideRepair, "a damaged etcd")
		if asked {
			entry = s.replaced(r, actions.AsideRecover, "this member's etcd from before it went back to "+r.Backup)
		}
		if err := cmp.Or(s.keepVolumes(ctx, r), s.noteRewind()); err != nil {
			return err
		}
		if err := s.Aside.Put(ctx, aside.Order{Aside: entry, Move: []string{EtcdDir}}); err != nil {
			return err
		}
		if err := errors.Join(s.noteReset(r.Decided, r.LostSince), files.Remove(s.FS, EtcdDir)); err != nil { // by now that is only half a restore
			return err
		}
		if err := s.runReset(ctx, s.Cluster.Join, "--cluster-reset-restore-path="+s.Aside.File(actions.Aside{Name: r.Backup}, actions.SnapshotFile)); err != nil {
			return err
		}
		s.tolerate("tidying after the restore", s.dropEmptyMembers())
		return s.standAlone()
	}))
}

// chooseSnapshot returns the one that was asked for, or else the newest that checks out.
func (s *Steps) chooseSnapshot(ctx context.Context, asked bool) (backup actions.Aside, err error) {
	if asked {
		if backup, err = s.Aside.Find(path.Base(s.Memory().Cures.Last().For.Path)); err == nil {
			err = s.CheckSnapshot(ctx, backup)
		}
		if removal := files.Remove(s.FS, actions.RecoveryRequest); err == nil || removal != nil || ctx.Err() != nil {
			return backup, cmp.Or(err, removal)
		}
		return backup, noUse{err}
	}
	s.gatherSnapshots(ctx)
	if backup, err = s.bestBackup(ctx); err == nil && backup.Name == "" {
		err = noUse{errors.New("no snapshot checks out")}
	}
	return backup, err
}

// dropEmptyMembers removes the directories to which k3s has moved an etcd that was not there.
func (s *Steps) dropEmptyMembers() error {
	names, err := files.List(s.FS, DBDir)
	for _, name := range names {
		if filled, unknown := files.Exists(s.FS, name+"/member"); strings.HasPrefix(name, EtcdDir+"-old-") && !filled && unknown == nil {
			err = errors.Join(err, files.Remove(s.FS, name))
		}
	}
	return err
}

// checkPresent is the [check] of [actions.PartPresent].
func (s *Steps) checkPresent(ctx context.Context) error {
	name, asked, err := s.recoveryAsked(ctx, true)
	if !asked {
		return err
	}
	return actions.Damage{Path: s.Aside.Path(name), Why: fmt.Sprintf("an operator has chosen %s over the cluster's present data", name)}
}
