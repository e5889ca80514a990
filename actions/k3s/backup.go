package k3s

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/aside"
	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	backupEvery = 6 * time.Hour
	// A backup that fell due while the node was off waits until its pods have had this long to start.
	bootRush = 5 * time.Minute
	// volumesSettle lets the several writes that make a volume share a backup.
	volumesSettle = 5 * time.Second
	// changeWaits is how long a change waits for its backup, before it goes ahead without.
	changeWaits = 2 * time.Minute
)

// keeping is what the steps remember of their work on the datastore.
type keeping struct {
	// busy says that a backup is being taken, or the datastore replaced. free announces the end.
	busy bool
	free actions.Signal
	// failed says that the last run of KeepBackups has.
	failed bool
	// logRead is how much of k3s's log has been searched for complaints.
	logRead int64
	// gathered is the time of the last of k3s's own snapshots that has been looked at.
	gathered time.Time
}

// keyFiles lists what a backup has beside the database: all that opens it, and all that
// makes claims about it.
func (s *Steps) keyFiles() []string {
	l := s.Layout
	return append([]string{TokenFile, TLSDir, CredDir, l.Token, l.Rotation, l.NodePassword, l.StalePassword}, l.Claims...)
}

// exclusively keeps backups and replacements of the datastore apart.
func (s *Steps) exclusively(ctx context.Context, work func() error) error {
	k := &s.keeping
	if err := actions.Await(ctx, s.Clock, &k.free, actions.Forever, func() string {
		s.mu.Lock()
		defer s.mu.Unlock()
		if k.busy {
			return "a backup to end"
		}
		k.busy = true
		return ""
	}); err != nil {
		return err
	}
	defer func() {
		s.mu.Lock()
		k.busy = false
		s.mu.Unlock()
		k.free.Notify()
	}()
	return work()
}

// backups lists those that the node may go back to by itself, the newest first. A leave
// ends that list, since it has given up all that went before.
func (s *Steps) backups() (usable []actions.Aside, err error) {
	entries, err := s.Aside.Newest()
	for _, e := range entries {
		if e.Kind == actions.AsideLeave {
			break
		}
		if e.Kind == actions.AsideBackup && s.fits(e) {
			usable = append(usable, e)
		}
	}
	return usable, err
}

// fits reports whether the node, as it is, could run on a backup.
func (s *Steps) fits(backup actions.Aside) bool {
	if backup.IsSnapshot() {
		return s.snapshotFlaw(backup) == nil
	}
	installed, _ := s.Layout.Noted(s.FS)
	return !s.onEtcd() && backup.Restorable() && actions.K3sVersion(backup.K3s).MayBecome(installed)
}

// newestBackup returns the first of those that can be read, or the zero value.
func (s *Steps) newestBackup() (newest actions.Aside) {
	if usable, _ := s.backups(); len(usable) > 0 { // whoever would use one meets the error
		return usable[0]
	}
	return newest
}

// verify checks a backup before it is used, and marks one that fails as damaged.
func (s *Steps) verify(ctx context.Context, backup actions.Aside) (whole bool, err error) {
	actions.Waiting(ctx, "the check of "+backup.Name)
	if err = s.Aside.Verify(ctx, backup); !errors.Is(err, aside.ErrBroken) {
		return err == nil, err
	}
	if err = s.Aside.Verify(ctx, backup); !errors.Is(err, aside.ErrBroken) { // one bad read condemns nothing
		return err == nil, err
	}
	s.Log.Warn("a backup is damaged", zap.Error(err))
	return false, s.Aside.Condemn(backup)
}

// takeBackup copies the datastore and its keys. A standalone k3s need not run for that.
func (s *Steps) takeBackup(ctx context.Context, why string, like actions.Aside) (backup actions.Aside, err error) {
	entry := s.Past.Holding(actions.AsideBackup, "the datastore and its keys, "+why)
	entry.Asked, entry.Volumes = like.Asked, like.Volumes
	err = s.exclusively(ctx, func() (err error) {
		actions.Waiting(ctx, "a backup of the datastore")
		defer actions.Waiting(ctx, "")
		if s.onEtcd() {
			backup, err = s.publishSnapshot(ctx, entry, s.sizeOf(etcdBackend), func(w io.Writer) error { return s.Etcd.Snapshot(ctx, w) })
		} else {
			backup, err = s.publishSQLite(ctx, entry)
		}
		return err
	})
	if err != nil {
		return backup, fmt.Errorf("back up the datastore: %w", s.examineOn(ctx, err))
	}
	s.Log.Info("backed up the datastore", zap.String("name", backup.Name), zap.String("why", why))
	s.tolerate("thinning the backups", s.Aside.Thin(s.spared()...))
	return backup, nil
}

// examineOn looks at the datastore if the failure of a copy speaks of damage, and returns the better reason.
func (s *Steps) examineOn(ctx context.Context, failure error) error {
	if _, damaged := errors.AsType[actions.Damage](failure); damaged || errors.Is(failure, actions.ErrMalformed) {
		return cmp.Or(s.Examine(ctx, actions.PartDatastore), failure)
	}
	return failure
}

func (s *Steps) publishSQLite(ctx context.Context, entry actions.Aside) (actions.Aside, error) {
	if err := s.glanceAtDatastore(ctx); err != nil {
		return entry, err
	}
	entry.Paths = append(sqliteFiles(), s.keyFiles()...)
	return s.Aside.Publish(ctx, entry, s.sizeOf(SQLiteFile, sqliteLog), func(root string, e *actions.Aside) error {
		head, err := s.copyDatastore(ctx, SQLiteFile, root+SQLiteFile)
		if e.Revision, e.Origin = head.Revision, head.Origin; err != nil {
			return err
		}
		return files.CopyBelow(ctx, s.FS, root, s.keyFiles()...)
	})
}

// copyDatastore makes a copy that has been checked.
func (s *Steps) copyDatastore(ctx context.Context, source, target string) (head actions.DatastoreHead, err error) {
	if err := files.MakeDir(s.FS, path.Dir(target)); err != nil {
		return head, err
	}
	if err := s.SQLite.Copy(ctx, source, target); err != nil {
		return head, err
	}
	if err := s.SQLite.Check(ctx, target); err != nil {
		return head, err
	}
	if head, err = s.SQLite.Peek(ctx, target); err == nil && head.Origin == "" {
		err = fmt.Errorf("%s: %w: it holds no objects", source, actions.ErrMalformed)
	}
	return head, err
}

// unbackable says why the node has no datastore to back up, or is nil.
func (s *Steps) unbackable() error {
	switch {
	case s.onEtcd():
	case s.SQLite == nil:
		return errors.New("this runner was made without SQLite")
	case !s.Past.PastFirstBoot():
		return errors.New("first boot has not ended")
	case !s.standsOnSQLite() || !files.Present(s.FS, SQLiteFile):
		return errors.New("this node keeps no datastore in SQLite")
	}
	return nil
}

// BackUpBefore backs up a standalone datastore before a change, which it names, unless the newest
// backup has all of it. A failure is logged, and must not keep the change from being made.
func (s *Steps) BackUpBefore(ctx context.Context, change string) {
	if s.onEtcd() || s.unbackable() != nil {
		return
	}
	ctx, cancel := actions.WithTimeout(ctx, s.Clock, changeWaits)
	defer cancel()
	newest := s.newestBackup()
	if head, err := s.SQLite.Peek(ctx, SQLiteFile); err == nil && head.Revision == newest.Revision && head.Origin == newest.Origin {
		return
	}
	_, err := s.takeBackup(ctx, "before "+change, actions.Aside{Volumes: newest.Volumes})
	s.tolerate("a backup before "+change, err)
}

// KeepBackups implements [actions.BackupKeeper].
func (s *Steps) KeepBackups(ctx context.Context) (err error) {
	// A run after a failure ends as soon as all is well, so that status no longer shows that.
	retrying := s.keeping.failed
	defer func() { s.keeping.failed = err != nil && ctx.Err() == nil }()
	watching, stop := context.WithCancel(ctx)
	defer stop()
	if s.unbackable() != nil {
		return actions.Sleep(ctx, s.Clock, actions.Forever) // only a change of state alters that
	}
	var changed actions.Signal
	for _, q := range volumeQueries() {
		s.Kubernetes.Watch(watching, q, &changed)
	}
	if s.onEtcd() {
		s.tolerate("prompt news of k3s's snapshots", s.Watcher.Watch(watching, []string{snapshotsDir, TokenFile}, &changed))
	}
	for s.unbackable() == nil {
		wake := changed.Next()
		volumes, err := s.digestVolumes(ctx)
		if err == nil && s.onEtcd() {
			err = s.exclusively(ctx, func() error { s.gatherSnapshots(ctx); return nil })
		}
		if err != nil {
			return err
		}
		wait, why := s.nextBackup(volumes)
		if wait <= 0 {
			_, err := s.takeBackup(ctx, why, actions.Aside{Volumes: volumes})
			return err
		} else if retrying {
			return nil
		}
		s.Clock.Wait(ctx, wait, wake)
		if err := actions.Sleep(ctx, s.Clock, volumesSettle); err != nil {
			return err
		}
	}
	return nil
}

// nextBackup says how soon one is due, and why.
func (s *Steps) nextBackup(volumes string) (wait time.Duration, why string) {
	newest := s.newestBackup()
	entries, _ := s.Aside.Newest() // what cannot be read asks for nothing
	switch {
	case s.onEtcd() && s.tokenChange() != actions.TokenSettled:
		return time.Minute, "" // neither token is sure to open it
	case newest.Name == "":
		return 0, "as first found"
	case slices.ContainsFunc(entries, func(e actions.Aside) bool {
		return e.Serial > newest.Serial && e.Kind != actions.AsideBackup && e.Holds != actions.HoldsNoDatastore
	}):
		return 0, "after it was replaced"
	case volumes != newest.Volumes && (!s.onEtcd() || lastMember(s.Memory())): // or its peers have them
		return 0, "after a change to the volumes"
	}
	return max(backupEvery-s.Clock.Now().Sub(newest.Time).Abs(), bootRush-s.Clock.Uptime()), "as every 6 hours"
}

func volumeQueries() []actions.Query {
	return []actions.Query{{Kind: "v1/PersistentVolume"}, {Kind: "v1/PersistentVolumeClaim"}}
}

// digestVolumes returns a digest of the volumes and the claims.
func (s *Steps) digestVolumes(ctx context.Context) (string, error) {
	var all []byte
	for _, q := range volumeQueries() {
		objects, err := s.Kubernetes.List(ctx, q)
		if err != nil {
			return "", err
		}
		for _, object := range objects {
			all = append(all, digest(object)...)
		}
	}
	return digest(all)[:16], nil
}
