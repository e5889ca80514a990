package k3s

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/aside"
	"github.com/nodefsm/nodefsm/actions/files"
)

// sqliteAlone is a further name of the database, by which it is read without its log.
const sqliteAlone = SQLiteFile + ".alone"

// RestoreToken implements [actions.BackupKeeper]. k3s is given [Layout.Token] while it has
// no token file, and takes a missing password file from its datastore.
func (s *Steps) RestoreToken(ctx context.Context) error {
	token := s.openingToken(ctx)
	if token == "" {
		return s.inVain(errors.New("no token on this node opens the datastore"))
	}
	if err := files.Update(s.FS, s.Layout.Token, []byte(token), 0o600); err != nil {
		return err
	}
	entry := actions.Aside{Kind: actions.AsideRepair, About: "a token that did not open the datastore", Damaged: true}
	return s.Aside.Put(ctx, aside.Order{Aside: entry, Move: []string{TokenFile, passwdFile}})
}

// RebuildDatastore implements [actions.BackupKeeper].
func (s *Steps) RebuildDatastore(ctx context.Context) error {
	return s.cureDatastore(ctx, func() (r actions.Replacement, err error) {
		// The pages of a foreign log could pass for rows.
		if err := s.withoutLog(func() error { return s.SQLite.Check(ctx, sqliteAlone) }); !errors.Is(err, actions.ErrMalformed) {
			return r, cmp.Or[error](err, noUse{errors.New("nothing in the database itself is malformed")})
		}
		return r, s.salvage(ctx, SQLiteFile)
	})
}

// DropDatastoreLog implements [actions.BackupKeeper]. The database was last written when
// the log was last folded into it, and so dates the loss.
func (s *Steps) DropDatastoreLog(ctx context.Context) error {
	return s.cureDatastore(ctx, func() (r actions.Replacement, err error) {
		err = s.withoutLog(func() error {
			info, err := s.FS.Stat(SQLiteFile)
			if err := cmp.Or(s.keepWholeCommits(ctx), s.SQLite.Check(ctx, sqliteAlone), err); err != nil {
				return err
			}
			r.LostSince = info.ModTime()
			return s.salvage(ctx, sqliteAlone)
		})
		return r, err
	})
}

// keepWholeCommits gives sqliteAlone what is left of a log that has only lost its end,
// if that takes it further. It does not if the database has taken in more than that.
func (s *Steps) keepWholeCommits(ctx context.Context) error {
	if _, err := s.SQLite.Peek(ctx, SQLiteFile); !errors.Is(err, actions.ErrShortLog) {
		return nil
	}
	forget := func() error { return files.Remove(s.FS, sqliteAlone+"-wal", sqliteAlone+"-shm") }
	without, err := s.SQLite.Peek(ctx, sqliteAlone)
	if err = cmp.Or(err, s.SQLite.Check(ctx, sqliteAlone)); errors.Is(err, actions.ErrMalformed) { // as in the middle of a checkpoint
		without, err = actions.DatastoreHead{}, nil
	}
	if err := cmp.Or(err, forget(), files.IgnoreMissing(s.FS.Link(sqliteLog, sqliteAlone+"-wal"))); err != nil {
		return err
	}
	with, err := s.SQLite.Peek(ctx, sqliteAlone)
	if err = cmp.Or(err, s.SQLite.Check(ctx, sqliteAlone)); errors.Is(err, actions.ErrMalformed) || err == nil && with.Revision <= without.Revision {
		return forget()
	}
	return err
}

// RestoreDatastore implements [actions.BackupKeeper].
func (s *Steps) RestoreDatastore(ctx context.Context) error {
	return s.cureDatastore(ctx, func() (r actions.Replacement, err error) {
		known := s.newestBackup()
		backup, err := s.bestBackup(ctx)
		if err == nil && backup.Name != known.Name {
			err = s.stillDamaged(ctx) // it may only have been behind a backup that is broken
		}
		if err != nil {
			return r, err
		} else if backup.Name == "" {
			return r, noUse{errors.New("no backup checks out")}
		}
		return actions.Replacement{Backup: backup.Name, LostSince: backup.Time}, s.fetchBackup(ctx, backup)
	})
}

// StartAfresh implements [actions.BackupKeeper].
func (s *Steps) StartAfresh(ctx context.Context) error {
	err := s.exclusively(ctx, func() error {
		r, err := s.decide(func() (r actions.Replacement, err error) {
			backup, err := s.bestBackup(ctx)
			if err := cmp.Or(err, s.stillDamaged(ctx)); err != nil {
				return r, err
			} else if backup.Name != "" {
				return r, noUse{fmt.Errorf("%s checks out", backup.Name)}
			}
			return actions.Replacement{LostSince: s.installedAt()}, nil
		})
		if err != nil {
			return err
		}
		entry := s.replaced(r, actions.AsideRepair, "a damaged datastore of which there was no backup")
		order := aside.Order{Aside: entry, Copy: []string{TokenFile, TLSDir, CredDir}, Move: append(s.Layout.firstBootWork(), sqliteFiles()...)}
		if err := s.keepVolumes(ctx, r); err != nil {
			return err
		}
		return s.Aside.Put(ctx, order)
	})
	if err != nil {
		return s.giveUpIfUseless(err)
	}
	return s.EndCure(ctx)
}

// installedAt returns a time before all writes of the node's users, or zero if there can be none.
func (s *Steps) installedAt() (at time.Time) {
	if !s.Past.PastFirstBoot() {
		return at
	} else if ca := s.authority(); ca != nil {
		return ca.NotBefore
	}
	return plausibleDate()
}

// noUse is why a cure cannot help.
type noUse struct{ error }

// giveUpIfUseless gives up the cure under way if its failure says something of the data, and not of the disk.
func (s *Steps) giveUpIfUseless(failure error) error {
	_, useless := errors.AsType[noUse](failure)
	if useless || s.Memory().Replacing.Decided.IsZero() && errors.Is(failure, actions.ErrMalformed) {
		return s.inVain(failure)
	}
	return failure
}

// cureDatastore replaces it by what prepare leaves at nextSQLite.
func (s *Steps) cureDatastore(ctx context.Context, prepare func() (actions.Replacement, error)) error {
	return s.giveUpIfUseless(s.replaceDatastore(ctx, actions.AsideRepair, "a damaged datastore", func() (actions.Replacement, error) {
		if err := s.stillDamaged(ctx); err != nil {
			return actions.Replacement{}, err
		}
		return prepare()
	}))
}

// stillDamaged looks once more, since k3s folds its log into the database as it stops, which
// can overwrite the damage. Only k3s can say again that no token opens the datastore.
func (s *Steps) stillDamaged(ctx context.Context) error {
	if s.Memory().Cures.Last().For.Path == TokenFile {
		return nil
	}
	err := s.Examine(ctx, actions.PartDatastore)
	if _, damaged := errors.AsType[actions.Damage](err); damaged {
		return nil
	}
	return cmp.Or[error](err, noUse{errors.New("the datastore is whole after all")})
}

// withoutLog lets work read the database as sqliteAlone.
func (s *Steps) withoutLog(work func() error) error {
	if s.Memory().Cures.Last().For.Path == TokenFile {
		return noUse{errors.New("no token would open the copy")}
	}
	tidy := func() error { return files.Remove(s.FS, sqliteAlone, sqliteAlone+"-wal", sqliteAlone+"-shm") }
	if err := tidy(); err != nil {
		return err
	}
	if err := s.FS.Link(SQLiteFile, sqliteAlone); errors.Is(err, fs.ErrNotExist) {
		return noUse{errors.New("there is no database")}
	} else if err != nil {
		return err
	}
	return errors.Join(work(), tidy())
}

// salvage copies what can be read to nextSQLite, if that loses less than a backup would.
func (s *Steps) salvage(ctx context.Context, source string) error {
	actions.Waiting(ctx, "a copy of what is whole in "+SQLiteFile)
	head, err := s.copyDatastore(ctx, source, nextSQLite)
	if err != nil {
		return err
	}
	behind := func(backup actions.Aside) bool {
		return backup.Name != "" && (backup.Origin != head.Origin || backup.Revision > head.Revision)
	}
	if !behind(s.newestBackup()) {
		return nil
	}
	backup, err := s.bestBackup(ctx)
	if err == nil && behind(backup) {
		return noUse{fmt.Errorf("%s is newer", backup.Name)}
	}
	return err
}

// bestBackup returns the newest that checks out, or the zero value. A founder can use only
// one that its cluster's token opens.
func (s *Steps) bestBackup(ctx context.Context) (none actions.Aside, err error) {
	usable, err := s.backups()
	if err != nil || !s.Past.PastFirstBoot() {
		return none, err
	}
	join, _ := s.Cluster.Join() // without it no founder starts
	for _, backup := range usable {
		if s.Memory().Stage == actions.StageFounding && !strings.HasSuffix(text(s.FS, s.Aside.File(backup, TokenFile)), string(join.Token.Password())) {
			continue
		}
		if whole, err := s.verify(ctx, backup); whole || err != nil {
			return backup, err
		}
	}
	return none, nil
}
