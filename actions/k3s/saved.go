package k3s

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/aside"
	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	// savedDir is the part of the backup that is a whole copy of the datastore, laid out
	// as DBDir is. It has the other name while it is made or deleted.
	savedDir, savedDraft = "db", "db.part"

	etcdMember = EtcdDir + "/member"
)

// etcd's words for data of a later etcd (version.MustDetectDowngrade and bootstrapBackend).
var unopenable = regexp.MustCompile(`invalid downgrade; server version is lower|Failed to validate schema`)

func datastoreFiles() []string {
	return append(sqliteFiles(), etcdMember)
}

func (s *Steps) savedCopy(live string) string {
	return s.backup(savedDir) + strings.TrimPrefix(live, DBDir)
}

// refusesDatastore reports whether it is damaged, or k3s could not open it at its last
// two starts, of which the later may have been cut short.
func (s *Steps) refusesDatastore() bool {
	log, _ := files.Tail(s.FS, s.Layout.Log, 4*diagnosisLimit) // no log, no evidence
	runs := bytes.Split(log, []byte("Starting k3s v"))
	return s.damaged(actions.PartDatastore) || slices.ContainsFunc(runs[max(0, len(runs)-2):], unopenable.Match)
}

// saveDatastore copies one that no other node shares. k3s must be stopped.
func (s *Steps) saveDatastore(ctx context.Context) error {
	if m := s.Memory(); m.Stage.Clustered() && !m.K3s.Alone {
		return s.sync()
	}
	if err := files.MakeDir(s.FS, s.backup(savedDraft)); err != nil {
		return err
	}
	for _, name := range datastoreFiles() {
		found, err := files.Exists(s.FS, name)
		if found {
			err = files.Copy(ctx, s.FS, name, s.backup(savedDraft)+strings.TrimPrefix(name, DBDir))
		}
		if err != nil {
			return err
		}
	}
	return files.Rename(s.FS, s.backup(savedDraft), s.backup(savedDir))
}

// saveFromBackup puts the last backup from before an update in the place of a saved copy that
// was lost. It does so only if the later minor version has had the datastore, and the old one fails on that.
func (s *Steps) saveFromBackup(ctx context.Context) (bool, error) {
	installed, _ := s.Layout.Noted(s.FS)
	if !s.standsOnSQLite() || installed.Minor() >= actions.K3sVersion(s.Memory().K3s.Trying).Minor() || s.hindered() {
		return false, nil
	}
	backup, err := s.bestBackup(ctx)
	entries, _ := s.Aside.Newest() // bestBackup has said what cannot be read
	rolledBack := slices.ContainsFunc(entries, func(e actions.Aside) bool { return e.Kind == actions.AsideRollBack && e.Serial > backup.Serial })
	if err != nil || backup.Name == "" || rolledBack {
		return false, err
	}
	// That file's time is the one from which writes are lost.
	if err := errors.Join(s.dropSaved(), files.MakeDir(s.FS, s.backup(savedDraft)), s.FS.Chtimes(s.backup(backupBundle), backup.Time, backup.Time)); err != nil {
		return false, err
	}
	if err := files.Copy(ctx, s.FS, s.Aside.File(backup, SQLiteFile), path.Join(s.backup(savedDraft), path.Base(SQLiteFile))); err != nil {
		return false, err
	}
	return true, files.Rename(s.FS, s.backup(savedDraft), s.backup(savedDir))
}

func (s *Steps) dropSaved() error {
	if err := files.Remove(s.FS, s.backup(savedDraft)); err != nil {
		return err
	}
	return errors.Join(files.IgnoreMissing(files.Rename(s.FS, s.backup(savedDir), s.backup(savedDraft))), files.Remove(s.FS, s.backup(savedDraft)))
}

// dropStaleDatastore forgets the saved one if the live one has been used since, as
// it has if another program ran the node in between.
func (s *Steps) dropStaleDatastore() error {
	if used, err := s.usedSinceSaved(); err != nil || !used {
		return err
	}
	return s.dropSaved()
}

// usedSinceSaved compares the sizes and times of the live files and the saved
// ones. It is false if none are saved.
func (s *Steps) usedSinceSaved() (bool, error) {
	var errs []error
	survey := func(place func(string) string) map[string]string {
		found := map[string]string{}
		for _, name := range []string{SQLiteFile, sqliteLog, etcdMember} {
			errs = append(errs, files.IgnoreMissing(files.Walk(s.FS, place(name), func(file string, info fs.FileInfo) error {
				if !info.IsDir() {
					found[name+strings.TrimPrefix(file, place(name))] = fmt.Sprint(info.Size(), info.ModTime().UnixNano())
				}
				return nil
			})))
		}
		return found
	}
	saved, live := survey(s.savedCopy), survey(func(name string) string { return name })
	return len(saved) > 0 && !maps.Equal(saved, live), errors.Join(errs...)
}

// restoreDatastore sets the live one aside and moves the saved one in, unless they
// are the same. finishSQLite must follow.
func (s *Steps) restoreDatastore(ctx context.Context) error {
	sqlite, sqliteErr := files.Exists(s.FS, s.savedCopy(SQLiteFile))
	etcd, etcdErr := files.Exists(s.FS, s.savedCopy(etcdMember))
	used, usedErr := s.usedSinceSaved()
	if err := errors.Join(sqliteErr, etcdErr, usedErr); err != nil || !sqlite && !etcd {
		return err
	} else if !used {
		return s.dropSaved()
	}
	if etcd {
		if err := errors.Join(s.setAsideDatastore(ctx, 0), s.noteRewind()); err != nil {
			return err
		}
		return s.restoreEtcd(ctx)
	}
	revision, err := s.advance(ctx, s.savedCopy(SQLiteFile))
	if s.unreadableIn(err) != "" {
		return s.dropSaved() // a backup takes its place, as if it had been lost
	} else if err != nil { // a full disk must not keep the old release down
		s.tolerate("raising the revision", err)
		err = s.noteRewind()
	}
	if err := errors.Join(err, s.setAsideDatastore(ctx, revision)); err != nil {
		return err
	}
	return s.putInPlace(s.savedCopy(SQLiteFile))
}

// finishSQLite moves the saved log after its database, if that has been moved.
func (s *Steps) finishSQLite() error {
	if waiting, err := files.Exists(s.FS, s.savedCopy(SQLiteFile)); waiting || err != nil {
		return err
	}
	return files.IgnoreMissing(files.Rename(s.FS, s.savedCopy(sqliteLog), sqliteLog))
}

// restoreEtcd never removes the directory by which the node is known for a member.
func (s *Steps) restoreEtcd(ctx context.Context) error {
	if err := errors.Join(files.Empty(s.FS, etcdMember, EtcdWAL), files.Empty(s.FS, EtcdWAL)); err != nil {
		return err
	}
	if err := files.CopyLinked(ctx, s.FS, s.savedCopy(etcdMember), etcdMember); err != nil {
		return err
	}
	return s.dropSaved()
}

// savedAt returns when k3s was stopped for the update. Damage can make one file younger, so it goes by the oldest.
func (s *Steps) savedAt() (at time.Time, err error) {
	for _, part := range []string{backupBundle, backupVersion, savedDir} {
		info, err := s.FS.Stat(s.backup(part))
		if files.IgnoreMissing(err) != nil {
			return at, err
		} else if err == nil && (at.IsZero() || info.ModTime().Before(at)) {
			at = info.ModTime()
		}
	}
	return at, nil
}

func (s *Steps) setAsideDatastore(ctx context.Context, revision int64) error {
	stopped, err := s.savedAt()
	if err != nil {
		return err
	}
	tried := s.Memory().K3s.Trying
	entry := s.Past.Holding(actions.AsideRollBack, "the datastore of k3s "+tried)
	entry.K3s, entry.LostSince, entry.Occasion = tried, stopped, fmt.Sprint(tried, " ", stopped.UnixNano())
	entry.Revision = revision
	return s.Aside.Put(ctx, aside.Order{Aside: entry, Link: datastoreFiles(), Copy: s.Layout.Claims})
}
