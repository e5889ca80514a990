package k3s

import (
	"context"
	"errors"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/aside"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
)

// configure decides between resuming, founding, joining, standing alone and being an agent.
func (s *Steps) configure(ctx context.Context) (c config, err error) {
	if s.isAgent() {
		return s.configureAgent(ctx)
	}
	if err := s.reopenMigration(); err != nil {
		return c, err
	}
	if damage, found := errors.AsType[actions.Damage](s.checkEtcdFiles(ctx)); found {
		if err := s.migrateAgain(ctx, damage); err != nil {
			return c, err // the chore that watches the quorum finds a cure
		}
	}
	stage := s.Memory().Stage
	store, err := s.datastore()
	if err != nil {
		return c, err
	}
	switch {
	case !stage.Clustered() && store.Member:
		return c, errors.New("will not start an etcd member without its join parameters")
	case !stage.Clustered():
		c.token, err = s.standaloneToken(store.SQLite || store.OwnEtcd)
	case stage == actions.StageFounding && !store.Removed:
		err = s.prepareMigration(ctx, store)
	case !store.Member || store.Removed:
		return s.enter(ctx)
	}
	if err != nil {
		return c, err
	}
	if stage.Clustered() {
		if c.join, err = s.join(); err != nil {
			return c, err
		}
	}
	if c.override, err = s.override(); err == nil && stage.Clustered() && stage != actions.StageFounding {
		c.server, c.authority = c.join.JoinServer, s.ownAuthority()
		c.taken, err = s.stillTaken(ctx, c)
	}
	return c, err
}

// prepareMigration lets k3s migrate again if it was cut short: it never retries,
// and would serve the partial copy. Nobody can have joined, since k3s renames
// the SQLite file before it serves.
func (s *Steps) prepareMigration(ctx context.Context, store Datastore) error {
	if !store.SQLite || !store.Member {
		return nil
	}
	entry := actions.Aside{Kind: actions.AsideRepair, About: "an etcd whose filling from SQLite was cut short", Damaged: true}
	return s.Aside.Put(ctx, aside.Order{Aside: entry, Move: []string{EtcdDir}})
}

// migrateAgain gives up a damaged etcd that nobody can have joined yet, for the SQLite file
// that it was filled from. For any other, it returns the damage.
func (s *Steps) migrateAgain(ctx context.Context, damage actions.Damage) error {
	if s.Memory().Stage != actions.StageFounding || s.Past.Converted() || s.diskFault() != nil {
		return damage
	}
	if err := files.IgnoreMissing(files.Rename(s.FS, MigratedFile, SQLiteFile)); err != nil {
		return err
	}
	source, err := s.FS.Stat(SQLiteFile)
	if err != nil {
		return damage
	}
	s.noteStart(func(last *start) { last.etcd = etcdDoubt{} })
	entry := actions.Aside{Kind: actions.AsideRepair, About: "an etcd that was damaged as it was founded", Damaged: true, LostSince: source.ModTime()}
	return s.Aside.Put(ctx, aside.Order{Aside: entry, Move: []string{EtcdDir}})
}

// standaloneToken returns the token to configure, if the token file will not do.
func (s *Steps) standaloneToken(hasDatastore bool) (Token, error) {
	tokens, err := input.ReadJSON[rotation](s.FS, s.Layout.Rotation)
	if err != nil {
		if err = files.IgnoreMissing(err); err != nil {
			return "", err
		}
		return s.keptToken(hasDatastore)
	}
	s.noteStart(func(last *start) {
		if failed := !last.at.IsZero() && !last.served; failed {
			last.newToken = !last.newToken
		}
	})
	if s.last().newToken {
		return tokens.New, nil
	}
	return tokens.Old, nil
}
