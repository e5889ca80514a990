package k3s

import (
	"path"
	"slices"

	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	datastoreDropIn = "02-datastore.yaml"
	// syncedSQLite is kine's default, but for its last parameter. Without that, a
	// commit is acknowledged before it is on the disk.
	syncedSQLite = "sqlite://" + SQLiteFile + "?_journal=WAL&cache=shared&_busy_timeout=30000&_txlock=immediate&_synchronous=FULL"
)

// usesSQLite reports whether a standalone k3s would open [SQLiteFile] with
// these drop-ins. Given an endpoint, k3s ignores cluster-init and server, and refuses
// to run without etcd or the API.
func (s *Steps) usesSQLite(ours dropIns) bool {
	m, err := s.merge(ours)
	s.tolerate("syncing each commit to SQLite", err)
	return err == nil && !files.Present(s.FS, EtcdWAL) &&
		!slices.ContainsFunc(slices.Concat(m["cluster-init"], m["cluster-reset"], m["disable-etcd"], m["disable-apiserver"]), isTrue) &&
		!slices.ContainsFunc(slices.Concat(m["datastore-endpoint"], m["server"], m["data-dir"]), func(value string) bool { return value != "" })
}

// makeDBDir makes the directory that kine makes only for its default endpoint.
func (s *Steps) makeDBDir() error {
	if files.Present(s.FS, DBDir) {
		return nil
	}
	if err := s.FS.MkdirAll(DBDir, 0o700); err != nil {
		return err
	}
	return files.Sync(s.FS, path.Dir(DBDir))
}
