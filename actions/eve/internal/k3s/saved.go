package k3s

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/aside"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	// savedDir is a whole copy of the datastore from before a trial, laid out as
	// device.DBDir is. It has the other name while it is made or deleted.
	savedDir, savedDraft = backupDir + "/db", backupDir + "/db.part"

	sqliteLog, sqliteIndex = device.SQLiteFile + "-wal", device.SQLiteFile + "-shm"
	etcdMember             = device.EtcdDir + "/member"
)

// etcd's words for data of a later etcd (version.MustDetectDowngrade and
// bootstrapBackend), and SQLite's for a file that it cannot read.
var unopenable = regexp.MustCompile(`invalid downgrade; server version is lower|Failed to validate schema|database disk image is malformed|file is not a database`)

func datastoreFiles() []string {
	return []string{device.SQLiteFile, sqliteLog, sqliteIndex, etcdMember}
}

func savedCopy(live string) string { return savedDir + strings.TrimPrefix(live, device.DBDir) }

// refusesDatastore reports whether k3s could not open it at its last two starts,
// of which the later may have been cut short.
func (s *Steps) refusesDatastore() bool {
	log, _ := files.Tail(s.FS, logFile, 4*diagnosisLimit) // no log, no evidence
	runs := bytes.Split(log, []byte("Starting k3s v"))
	return slices.ContainsFunc(runs[max(0, len(runs)-2):], unopenable.Match)
}

// saveDatastore copies one that no other node shares. k3s must be stopped.
func (s *Steps) saveDatastore(ctx context.Context) error {
	if m := s.Memory(); m.Stage.Clustered() && !m.K3s.Alone {
		return s.Sync()
	}
	if err := files.MakeDir(s.FS, savedDraft); err != nil {
		return err
	}
	for _, name := range datastoreFiles() {
		found, err := files.Exists(s.FS, name)
		if found {
			err = files.Copy(ctx, s.FS, name, savedDraft+strings.TrimPrefix(name, device.DBDir))
		}
		if err != nil {
			return err
		}
	}
	return files.Rename(s.FS, savedDraft, savedDir)
}

func (s *Steps) dropSaved() error {
	if err := files.Remove(s.FS, savedDraft); err != nil {
		return err
	}
	return errors.Join(files.IgnoreMissing(files.Rename(s.FS, savedDir, savedDraft)), files.Remove(s.FS, savedDraft))
}

// dropStaleDatastore forgets the saved one if the live one has been used since, as
// it has if EVE fell back to cluster-init.sh in between.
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
		for _, name := range []string{device.SQLiteFile, sqliteLog, etcdMember} {
			errs = append(errs, files.IgnoreMissing(files.Walk(s.FS, place(name), func(file string, info fs.FileInfo) error {
				if !info.IsDir() {
					found[name+strings.TrimPrefix(file, place(name))] = fmt.Sprint(info.Size(), info.ModTime().UnixNano())
				}
				return nil
			})))
		}
		return found
	}
	saved, live := survey(savedCopy), survey(func(name string) string { return name })
	return len(saved) > 0 && !maps.Equal(saved, live), errors.Join(errs...)
}

// restoreDatastore sets the live one aside and moves the saved one in, unless they
// are the same. finishSQLite must follow.
func (s *Steps) restoreDatastore(ctx context.Context) error {
	sqlite, sqliteErr := files.Exists(s.FS, savedCopy(device.SQLiteFile))
	etcd, etcdErr := files.Exists(s.FS, savedCopy(etcdMember))
	used, usedErr := s.usedSinceSaved()
	if err := errors.Join(sqliteErr, etcdErr, usedErr); err != nil || !sqlite && !etcd {
		return err
	} else if !used {
		return s.dropSaved()
	}
	if err := errors.Join(s.setAsideDatastore(ctx), s.NoteRewind()); err != nil {
		return err
	}
	if etcd {
		return s.restoreEtcd(ctx)
	}
	// There is a datastore at every moment, and never one beside the log of another.
	if err := errors.Join(files.Remove(s.FS, sqliteLog, sqliteIndex), s.Sync()); err != nil {
		return err
	}
	return files.Rename(s.FS, savedCopy(device.SQLiteFile), device.SQLiteFile)
}

// finishSQLite moves the saved log after its database, if that has been moved.
func (s *Steps) finishSQLite() error {
	if waiting, err := files.Exists(s.FS, savedCopy(device.SQLiteFile)); waiting || err != nil {
		return err
	}
	return files.IgnoreMissing(files.Rename(s.FS, savedCopy(sqliteLog), sqliteLog))
}

// restoreEtcd never removes the directory by which the node is known for a member.
func (s *Steps) restoreEtcd(ctx context.Context) error {
	if err := errors.Join(files.Empty(s.FS, etcdMember, device.EtcdWAL), files.Empty(s.FS, device.EtcdWAL)); err != nil {
		return err
	}
	if err := files.CopyLinked(ctx, s.FS, savedCopy(etcdMember), etcdMember); err != nil {
		return err
	}
	return s.dropSaved()
}

func (s *Steps) setAsideDatastore(ctx context.Context) error {
	stopped, err := s.FS.Stat(backupBundle)
	if err != nil {
		return err
	}
	tried := s.Memory().K3s.Trying
	entry := s.Holding(actions.AsideRollBack, "the datastore of k3s "+tried)
	entry.K3s, entry.LostSince, entry.Occasion = tried, stopped.ModTime(), fmt.Sprint(tried, " ", stopped.ModTime().UnixNano())
	return s.Aside().Put(ctx, aside.Order{Aside: entry, Link: datastoreFiles(), Copy: device.DatastoreMarkers()})
}
