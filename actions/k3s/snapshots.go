package k3s

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/boltfile"
)

// snapshotsDir is where k3s puts its own, twice a day and when someone asks it to.
const snapshotsDir = DBDir + "/snapshots"

// onEtcd reports whether the node's backups are snapshots of etcd.
func (s *Steps) onEtcd() bool { return s.Memory().Stage == actions.StageMember }

// snapshotFlaw says why k3s could not restore a snapshot here and now, or is nil.
func (s *Steps) snapshotFlaw(e actions.Aside) error {
	installed, _ := s.Layout.Noted(s.FS)
	join, err := s.Cluster.Join()
	switch {
	case !s.onEtcd() || err == nil && e.Cluster != join.ID:
		return fmt.Errorf("it is of cluster %s, of which this node is no member", e.Cluster)
	case err != nil:
		return err
	case !e.Restorable():
		return errors.New("it is damaged")
	case actions.K3sVersion(e.K3s).Minor() != installed.Minor():
		return fmt.Errorf("it was written by k3s %s, and the installed %s may have another etcd", e.K3s, installed)
	case !join.Token.Matches(Token(text(s.FS, s.Aside.File(e, TokenFile)))):
		return errors.New("the cluster's token has changed since, and only the earlier one opens it")
	}
	return nil
}

// CheckSnapshot reads all of a backup that holds a snapshot, and says why it cannot be restored, if so.
func (s *Steps) CheckSnapshot(ctx context.Context, e actions.Aside) error {
	if err := s.snapshotFlaw(e); err != nil {
		return err
	}
	return s.Aside.Verify(ctx, e)
}

// publishSnapshot makes a backup of what write gives.
func (s *Steps) publishSnapshot(ctx context.Context, e actions.Aside, size int64, write func(io.Writer) error) (actions.Aside, error) {
	taken := e.Time
	e.Paths, e.Origin = []string{actions.SnapshotFile, TokenFile}, string(e.Cluster)
	return s.Aside.Publish(ctx, e, size, func(root string, e *actions.Aside) error {
		e.Time = cmp.Or(taken, e.Time)
		if err := files.WriteFunc(s.FS, root+actions.SnapshotFile, 0o600, write); err != nil {
			return err
		}
		if err := s.checkSnapshotFile(ctx, root+actions.SnapshotFile); err != nil {
			return err
		}
		return files.CopyBelow(ctx, s.FS, root, TokenFile)
	})
}

// checkSnapshotFile compares it with the digest at its end, and reads its pages. etcd
// computes that digest from its own file, whatever that holds.
func (s *Steps) checkSnapshotFile(ctx context.Context, name string) error {
	f, err := s.FS.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	sum := sha256.New()
	if _, err := io.CopyN(sum, f, max(s.sizeOf(name)-sha256.Size, 0)); err != nil {
		return err
	}
	if end, err := io.ReadAll(f); err != nil {
		return err
	} else if !bytes.Equal(end, sum.Sum(nil)) {
		return errors.New("the snapshot does not match its digest")
	}
	if err := boltfile.Walk(ctx, s.FS, name, nil); err != nil {
		return errors.New(err.Error()) // it is no damage to the node
	}
	return nil
}

// gatherSnapshots makes a backup of each of k3s's own that is newer than all backups. k3s
// keeps those inside the directory that a member must lose to join again.
func (s *Steps) gatherSnapshots(ctx context.Context) {
	type found struct {
		name string
		fs.FileInfo
	}
	var fresh []found
	names, _ := files.List(s.FS, snapshotsDir) // the node's own backups do without them
	for _, name := range names {
		info, err := s.FS.Stat(name)
		if ext := path.Ext(name); err == nil && info.Mode().IsRegular() && ext != ".part" && ext != ".zip" && info.ModTime().After(s.keeping.gathered) {
			fresh = append(fresh, found{name, info})
		}
	}
	if len(fresh) == 0 {
		return
	}
	slices.SortFunc(fresh, func(a, b found) int { return a.ModTime().Compare(b.ModTime()) })
	entries, _ := s.Aside.Newest() // what cannot be read is no reason to do without
	for _, file := range fresh {
		if slices.ContainsFunc(entries, func(e actions.Aside) bool { return e.IsSnapshot() && !e.Time.Before(file.ModTime()) }) {
			continue
		}
		entry := s.Past.Holding(actions.AsideBackup, "k3s's snapshot "+file.Name())
		entry.Time, entry.Volumes = file.ModTime(), s.newestBackup().Volumes
		_, err := s.publishSnapshot(ctx, entry, file.Size(), func(w io.Writer) error {
			f, err := s.FS.Open(file.name)
			if err != nil {
				return err
			}
			defer f.Close()
			_, err = io.Copy(w, f)
			return err
		})
		s.tolerate("a backup of "+file.name, err)
	}
	if ctx.Err() == nil {
		s.keeping.gathered = fresh[len(fresh)-1].ModTime()
	}
}
