package cloud

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/aside"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/etcd"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/pods"
	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	// backupDir is a data directory of etcd, which has been checked if it exists.
	backupDir = stateDir + "/backup"
	asideDir  = stateDir + "/aside"
	// backupMargin is the room that a backup must leave to the running etcd.
	backupMargin = 256 << 20
)

// backup describes a copy of etcd's data.
type backup struct {
	// Taken is when the copy began, and Revision the last write before that.
	Taken    time.Time `json:"taken"`
	Revision int64     `json:"revision"`
	// Sum is empty until the copy is checked.
	Sum string `json:"sum"`
}

func (n *instance) member(e etcdInstance) (etcd.Member, error) {
	authority, authorityErr := files.Read(n.host.FS, etcdCA.certificate(), smallFile)
	joined, err := files.Read(n.host.FS, etcdPair, smallFile)
	pair := split(joined)
	return etcd.Member{
		Host: n.host, Port: e.client, Dir: e.dataDir(),
		TLS: actions.TLS{Authority: authority, Certificate: pair.Certificate, Key: pair.Key},
	}, errors.Join(authorityErr, err)
}

// CopyEtcd implements [actions.CloudDatastore].
func (n *instance) CopyEtcd(ctx context.Context) error {
	n.learn(func(k *known) { k.backup = nil })
	live, err := n.member(mainEtcd())
	if err != nil {
		return err
	}
	b := backup{Taken: n.host.Clock.Now()}
	if b.Revision, err = live.Revision(ctx); err != nil {
		return fmt.Errorf("cannot back etcd up: %w", err)
	}
	draft := checkingEtcd().dataDir()
	if err := n.endCheck(ctx); err != nil {
		return err
	}
	if err := n.makeRoom(); err != nil {
		return err
	}
	if err := live.CopyTo(ctx, draft); err != nil {
		return errors.Join(err, files.Remove(n.host.FS, draft))
	}
	n.learn(func(k *known) { k.backup = &b })
	return nil
}

// makeRoom deletes the last backup, and fails unless another fits.
func (n *instance) makeRoom() error {
	if err := n.removeCopies(); err != nil {
		return err
	}
	space, err := n.host.FS.Space(stateDir)
	if err != nil {
		return err
	}
	if needed := etcd.Size(n.host.FS, mainEtcd().dataDir()) + backupMargin; space.Free < needed {
		return actions.DiskFull.Errorf("a backup of etcd needs %d MiB in %s, which has %d", needed>>20, stateDir, space.Free>>20)
	}
	return nil
}

func (n *instance) removeCopies() error {
	return errors.Join(files.Remove(n.host.FS, checkingEtcd().dataDir()), n.removeBackup())
}

// CopyStoppedEtcd implements [actions.CloudDatastore].
func (n *instance) CopyStoppedEtcd(ctx context.Context) error {
	n.learn(func(k *known) { k.backup = nil })
	env, data, draft := n.env(), mainEtcd().dataDir(), checkingEtcd().dataDir()
	if _, err := n.host.FS.Stat(data); err != nil {
		return fmt.Errorf("cannot back etcd up: %w", err)
	}
	if err := n.setBackupAside(ctx); err != nil {
		return err
	}
	if err := n.makeRoom(); err != nil {
		return err
	}
	if err := n.runtime(env).End(ctx, n.name(env), pods.All()...); err != nil {
		return err
	}
	b := backup{Taken: n.host.Clock.Now()}
	if err := files.Copy(ctx, n.host.FS, data, draft); err != nil {
		return errors.Join(err, files.Remove(n.host.FS, draft))
	}
	return n.keepBackup(b)
}

// setBackupAside keeps the last backup, if any, since the data that is to replace it may be what is broken.
func (n *instance) setBackupAside(ctx context.Context) error {
	info, err := n.host.FS.Stat(backupDir)
	if err != nil {
		return files.IgnoreMissing(err)
	}
	return n.aside.Put(ctx, aside.Order{Move: []string{backupDir}, Aside: actions.Aside{
		Kind: actions.AsideRepair, About: "the last backup from before the server was down", Occasion: "backup of " + info.ModTime().Format(time.RFC3339Nano),
	}})
}

// CheckBackup implements [actions.CloudDatastore].
func (n *instance) CheckBackup(ctx context.Context) error {
	b := *n.know().backup
	c, err := n.components(n.env())
	if err != nil {
		return err
	}
	copied, err := n.member(checkingEtcd())
	if err != nil {
		return err
	}
	if err := n.writeStaticPod(c.etcd(checkingEtcd())); err != nil {
		return err
	}
	err = actions.Await(ctx, n.host.Clock, new(actions.Signal), 500*time.Millisecond, func() string {
		if revision, err := copied.Revision(ctx); err != nil {
			return fmt.Sprintf("an etcd to start on the backup (%v)", err)
		} else if revision < b.Revision {
			return fmt.Sprintf("the backup to reach revision %d; it has %d", b.Revision, revision)
		}
		return ""
	})
	if err != nil {
		return err
	}
	if err := n.endCheck(ctx); err != nil {
		return err
	}
	return n.keepBackup(b)
}

// keepBackup makes the copy the backup.
func (n *instance) keepBackup(b backup) (err error) {
	draft := checkingEtcd().dataDir()
	if err := n.host.FS.SyncAll(draft); err != nil {
		return err
	}
	if b.Sum, err = etcd.Sum(n.host.FS, draft); err != nil {
		return err
	}
	if err := files.Rename(n.host.FS, draft, backupDir); err != nil {
		return err
	}
	n.learn(func(k *known) { k.backup = &b })
	return nil
}

// endCheck returns once the kubelet has stopped the etcd that runs on a copy, if there is one.
func (n *instance) endCheck(ctx context.Context) error {
	env := n.env()
	if err := files.Remove(n.host.FS, manifestFile(pods.CheckingEtcd)); err != nil {
		return err
	}
	return actions.Await(ctx, n.host.Clock, new(actions.Signal), 500*time.Millisecond, func() string {
		if ids, err := n.runtime(env).Running(ctx, n.name(env), pods.CheckingEtcd); err != nil {
			return fmt.Sprintf("containerd (%v)", err)
		} else if len(ids) > 0 {
			return "the etcd that checks the backup to end"
		}
		return ""
	})
}

// removeBackup renames it first, so that a part of it is never taken for the whole.
func (n *instance) removeBackup() error {
	const doomed = backupDir + ".going"
	if err := files.Remove(n.host.FS, doomed); err != nil {
		return err
	}
	if err := files.IgnoreMissing(files.Rename(n.host.FS, backupDir, doomed)); err != nil {
		return err
	}
	return files.Remove(n.host.FS, doomed)
}

// PruneBackups implements [actions.CloudDatastore].
func (n *instance) PruneBackups(context.Context) error {
	old := func(dir string) bool {
		info, err := n.host.FS.Stat(dir)
		return err == nil && n.aside.Expired(info.ModTime())
	}
	_, err := n.aside.Prune("")
	if draft := checkingEtcd().dataDir(); old(draft) {
		err = errors.Join(err, files.Remove(n.host.FS, draft))
	}
	if old(backupDir) && n.know().fallback == nil {
		err = errors.Join(err, n.removeBackup())
	}
	return err
}
