package k3s

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

// A modelled SQLite file is one line that names a revision. Its write-ahead log
// repeats that line and then has one for each commit. As with kine, only a
// checkpoint is synced, so a power cut can undo commits, unless the endpoint
// asks for each to be synced. The index has the database's line and the log's
// length after the last commit, and is never synced.
const sqliteLog, sqliteIndex = SQLiteFile + "-wal", SQLiteFile + "-shm"

func indexOf(base string, length int) string { return base + strconv.Itoa(length) + "\n" }

// outrun reports whether an index counts more than the log has.
func outrun(index, base, log string) bool {
	number, whole := strings.CutSuffix(strings.TrimPrefix(index, base), "\n")
	length, err := strconv.Atoi(number)
	return whole && err == nil && length > len(log)
}

var errMalformed = fmt.Errorf("%w: database disk image is malformed", actions.ErrMalformed)

func (f *Fleet) revisionLine(r *kube.Revision) string {
	if f.revisions[len(f.revisions)-1] != r {
		f.revisions = append(f.revisions, r)
	}
	return "revision " + strconv.Itoa(len(f.revisions)-1) + "\n"
}

func (f *Fleet) parseRevision(line string) (*kube.Revision, bool) {
	number, whole := strings.CutSuffix(strings.TrimPrefix(line, "revision "), "\n")
	i, err := strconv.Atoi(number)
	if !whole || err != nil || i < 0 || i >= len(f.revisions) {
		return nil, false
	}
	return f.revisions[i], true
}

// ReadSQLite returns what the database in a file holds. A missing or empty one
// is a new database. A log that belongs to another makes it malformed.
func (f *Fleet) ReadSQLite(files machine.Files, name string) (*kube.Store, error) {
	base, err := files.Read(name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	} else if base == "" {
		return kube.Open(nil), nil
	}
	base, _, _ = strings.Cut(base, rotMark)
	head, ok := f.parseRevision(base)
	if !ok {
		return nil, errMalformed
	}
	log, err := files.Read(name + "-wal")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	log = log[:strings.LastIndexByte(log, '\n')+1]
	if log != "" && !strings.HasPrefix(log, base) {
		return nil, errMalformed
	}
	if last, ok := f.parseRevision(log[strings.LastIndexByte(strings.TrimSuffix(log, "\n"), '\n')+1:]); ok {
		head = last
	}
	return kube.Open(head), nil
}

// checkpoint folds the log into the database, durably and in one step.
func (f *Fleet) checkpoint(files machine.Files, head *kube.Revision) error {
	if err := files.Publish(SQLiteFile, f.revisionLine(head)+string(rotIn(files, SQLiteFile))); err != nil {
		return err
	}
	return cmp.Or(files.RemoveAll(sqliteIndex), files.RemoveAll(sqliteLog), files.Sync(ServerDir+"/db"))
}

func (s *Server) openSQLite() error {
	store, err := s.fleet.ReadSQLite(s.Files, SQLiteFile)
	if err == nil {
		err = s.fleet.checkpoint(s.Files, store.Head)
	}
	var base string
	if err == nil {
		base = s.fleet.revisionLine(store.Head)
		err = s.Write(sqliteLog, base, 0o600)
	}
	if err != nil {
		return fmt.Errorf("starting kubernetes: preparing server: creating storage endpoint: %w", err)
	}
	if _, err := s.memberName(); err != nil {
		return err
	}
	s.meetRot()
	synced := strings.Contains(s.Config.Get("datastore-endpoint"), "_synchronous=FULL")
	length := len(base)
	s.fleet.newDatastore(store, func() {
		if !s.Alive() {
			return
		}
		line := s.fleet.revisionLine(store.Head)
		err := s.Append(sqliteLog, line)
		if err == nil && synced {
			err = s.SyncPath(sqliteLog)
		}
		if length += len(line); err == nil {
			err = s.Write(sqliteIndex, indexOf(base, length), 0o600)
		}
		if err != nil {
			s.Datastore.broken = err
			s.After(0, func() { s.fail(fmt.Errorf("writing to the datastore: %w", err)) })
		}
	}).attach(s)
	return s.unlock(storedBootstrap(store))
}

// migrate copies the first 1/parts of SQLite's /registry/ keys into etcd.
func (s *Server) migrate(parts int) error {
	old, err := s.fleet.ReadSQLite(s.Files, SQLiteFile)
	if err != nil {
		return fmt.Errorf("migrating content from sqlite to etcd: %w", err)
	}
	objects := old.All()
	for _, o := range objects[:len(objects)/parts] {
		if (o.Kind != kube.Raw || strings.HasPrefix(o.Name, "/registry/")) && s.Datastore.Get(o.Ref) == nil {
			s.Datastore.Put(o)
		}
	}
	s.Cluster.Migrated = parts == 1
	return nil
}

func (s *Server) retireSQLite() error {
	if !s.Exists(SQLiteFile) {
		return nil
	}
	old, err := s.fleet.ReadSQLite(s.Files, SQLiteFile)
	if err != nil {
		return err
	}
	return cmp.Or(s.fleet.checkpoint(s.Files, old.Head), s.Rename(SQLiteFile, SQLiteFile+".migrated"))
}
