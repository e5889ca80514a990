package k3s

import (
	"errors"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

// Datastore is what k3s has on disk.
type Datastore struct {
	SQLite bool
	// Migrated says that the SQLite data was once moved to an etcd that this node founded.
	Migrated bool
	// Member says that k3s would start as a member of a cluster's etcd.
	Member bool
	// Removed says that the cluster has dismissed that member.
	Removed bool
	// OwnEtcd says that there is an etcd with no sign of a cluster, as an
	// operator's "cluster-init" leaves one. It is the standalone node's data.
	OwnEtcd bool
}

func (s *Steps) datastore() (Datastore, error) { return ReadDatastore(s.FS, s.Recall, s.Past) }

// ReadDatastore fails rather than take anything unreadable for absent.
func ReadDatastore(fsys actions.FS, recall actions.Recall, past Past) (Datastore, error) {
	var errs []error
	has := func(name string) bool {
		found, err := files.Exists(fsys, name)
		errs = append(errs, err)
		return found
	}
	store := Datastore{SQLite: has(SQLiteFile), Migrated: has(MigratedFile), Removed: has(Tombstone)}
	if has(EtcdWAL) {
		entered, err := past.EnteredCluster()
		errs = append(errs, err)
		store.Member = entered || store.Removed || recall.Memory().Stage != actions.StageStandalone
		store.OwnEtcd = !store.Member
	}
	return store, errors.Join(errs...)
}
