package k3s

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/aside"
	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	// nextSQLite is the database that is to take the place of [SQLiteFile].
	nextSQLite = SQLiteFile + ".next"
	// localVolumes is where k3s's own provisioner keeps volumes.
	localVolumes = DataDir + "/storage/"
	// revisionLeap is more writes than a datastore can have taken since its revision was last seen.
	revisionLeap = 1_000_000_000
)

// replaceDatastore puts what prepare leaves at nextSQLite in the place of the datastore, and
// sets that aside. If it is interrupted it goes on where it was, and there is a datastore at
// every moment. k3s must be stopped.
func (s *Steps) replaceDatastore(ctx context.Context, kind actions.AsideKind, about string, prepare func() (actions.Replacement, error)) error {
	tidy := func() error { return files.Remove(s.FS, nextSQLite, nextSQLite+"-journal") }
	return s.exclusively(ctx, func() error {
		r, err := s.decide(func() (r actions.Replacement, err error) {
			if err := cmp.Or(tidy(), s.makeDBDir()); err != nil {
				return r, err
			}
			if r, err = prepare(); err == nil {
				r.Revision, err = s.advance(ctx, nextSQLite)
			}
			if err != nil {
				return r, errors.Join(err, tidy())
			}
			return r, files.Sync(s.FS, DBDir)
		})
		if ready, unknown := files.Exists(s.FS, nextSQLite); err != nil || !ready {
			return cmp.Or(err, unknown)
		}
		if err := s.keepVolumes(ctx, r); err != nil {
			return err
		}
		actions.Waiting(ctx, "the present datastore to be set aside")
		if err := s.Aside.Put(ctx, aside.Order{Aside: s.replaced(r, kind, about), Link: sqliteFiles(), Copy: s.keyFiles()}); err != nil {
			return err
		}
		if err := s.restoreKeys(r.Backup); err != nil {
			return err
		}
		return s.putInPlace(nextSQLite)
	})
}

// decide returns [actions.Memory.Replacing], which it first chooses and stores if there is none.
func (s *Steps) decide(choose func() (actions.Replacement, error)) (actions.Replacement, error) {
	if r := s.Memory().Replacing; !r.Decided.IsZero() {
		return r, nil
	}
	r, err := choose()
	if r.Decided = s.Clock.Now(); err != nil {
		return r, err
	}
	return r, s.Amend(func(m actions.Memory) actions.Memory { m.Replacing = r; return m })
}

// replaced describes the entry for the datastore that is given up.
func (s *Steps) replaced(r actions.Replacement, kind actions.AsideKind, about string) actions.Aside {
	entry := s.Past.Holding(kind, about)
	entry.Damaged, entry.LostSince, entry.Revision, entry.Occasion = kind == actions.AsideRepair, r.LostSince, r.Revision, fmt.Sprint(r.Decided.UnixNano())
	return entry
}

// fetchBackup copies a backup's database to nextSQLite.
func (s *Steps) fetchBackup(ctx context.Context, backup actions.Aside) error {
	actions.Waiting(ctx, "a copy of "+backup.Name)
	return files.Copy(ctx, s.FS, s.Aside.File(backup, SQLiteFile), nextSQLite)
}

// keepVolumes gives the files of every volume a further name. An older datastore may take
// a volume for released, or not know it at all, and have its storage delete it.
func (s *Steps) keepVolumes(ctx context.Context, r actions.Replacement) error {
	if r.Backup == "" && r.LostSince.IsZero() {
		return nil
	}
	actions.Waiting(ctx, "links to the volumes' files")
	entry := actions.Aside{Kind: actions.AsideVolumes, About: "the volumes that the node had when its datastore went back", Occasion: fmt.Sprint(r.Decided.UnixNano())}
	return s.Aside.Put(ctx, aside.Order{Aside: entry, Link: append([]string{localVolumes}, s.Layout.VolumeDirs...)})
}

// restoreKeys makes the files that go with the datastore those of a backup. What the backup
// lacks goes last, so that a marker is never missing beside its alternative.
func (s *Steps) restoreKeys(name string) error {
	if name == "" {
		return nil
	}
	backup, err := s.Aside.Find(name)
	if err != nil {
		return ignoreGone(err) // k3s takes its keys from the datastore, given the token
	}
	kept := func(name string) bool { return files.Present(s.FS, s.Aside.File(backup, name)) }
	for _, name := range slices.Concat(slices.DeleteFunc(s.keyFiles(), func(name string) bool { return !kept(name) }), slices.DeleteFunc(s.keyFiles(), kept)) {
		if err := files.MirrorTree(s.FS, s.Aside.File(backup, name), name, 1<<20); err != nil {
			return err
		}
	}
	return nil
}

// advance raises the revision of a database past any that the node has handed out, so that
// pods which outlive the change list afresh, and watch from no future. It returns the revision.
func (s *Steps) advance(ctx context.Context, file string) (int64, error) {
	if s.SQLite == nil {
		return 0, errors.ErrUnsupported
	}
	head, err := s.SQLite.Peek(ctx, file)
	if err != nil {
		return 0, err
	}
	live, _ := s.SQLite.Peek(ctx, SQLiteFile) // the leap is for when that cannot be read
	highest := max(head.Revision, live.Revision)
	entries, _ := s.Aside.Newest() // and for these
	for _, e := range entries {
		highest = max(highest, e.Revision)
	}
	return highest + revisionLeap, s.SQLite.Advance(ctx, file, highest+revisionLeap)
}

// putInPlace makes a database the live one, which is never beside the log of another.
func (s *Steps) putInPlace(file string) error {
	s.doubtPassword()
	if err := errors.Join(files.Remove(s.FS, sqliteLog, sqliteIndex), s.sync()); err != nil {
		return err
	}
	s.forgetDamage(actions.PartDatastore)
	s.noteStart(func(last *start) { last.cause = cause{} })
	return files.Rename(s.FS, file, SQLiteFile)
}
