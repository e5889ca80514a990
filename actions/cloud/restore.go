package cloud

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/aside"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/etcd"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/kubeenv"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/pods"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
)

// fallbackFile exists from before a push that may leave data which the proven kube-env
// cannot read, until that push is proven or the proven one has opened the data again.
const fallbackFile = home + "/kube-env/fallback.json"

// fallback is the backup that a roll-back may need.
type fallback struct {
	backup
	// For is the digest of the proven kube-env.
	For  string            `json:"for"`
	Undo actions.CloudUndo `json:"undo"`
}

// loadFallback returns nil unless there is one for the proven kube-env.
func (n *instance) loadFallback(proven *kubeenv.Env) (*fallback, error) {
	content, err := files.Read(n.host.FS, fallbackFile, smallFile)
	var f fallback
	if err != nil || json.Unmarshal(content, &f) != nil || proven == nil || f.For != digest(proven.Attributes) {
		return nil, files.IgnoreMissing(err)
	}
	return &f, nil
}

func (n *instance) saveFallback(f fallback, undo actions.CloudUndo) error {
	f.Undo = undo
	content, err := json.Marshal(f)
	if err == nil {
		err = files.Write(n.host.FS, fallbackFile, content, 0o600)
	}
	if err == nil {
		n.learn(func(k *known) { k.fallback = &f })
	}
	return err
}

func (n *instance) dropFallback() error {
	err := files.Remove(n.host.FS, fallbackFile)
	if err == nil {
		n.learn(func(k *known) { k.fallback = nil })
	}
	return err
}

// ReopenEtcd implements [actions.CloudDatastore].
func (n *instance) ReopenEtcd(ctx context.Context) error {
	c, err := n.components(n.env())
	if err != nil {
		return err
	}
	if err := n.awaitPods(ctx, c.node, c.storage()); err != nil {
		return err
	}
	if err := n.awaitReadable(ctx); err != nil {
		return err
	}
	return n.dropFallback()
}

// awaitReadable waits until the API server has the keys for what is stored. It must
// decrypt every object to find that none has the label.
func (n *instance) awaitReadable(ctx context.Context) error {
	return kube.Await(ctx, n.host, actions.Forever, func() string {
		for _, kind := range []actions.Kind{secretKind, kube.ConfigMap} {
			if _, err := n.host.Kubernetes.List(ctx, actions.Query{Kind: kind, Labels: "nodefsm.github.io/none=none"}); err != nil {
				return kube.Explain("the API server to read every "+kind.Name(), err)
			}
		}
		return ""
	})
}

// StopEtcd implements [actions.CloudDatastore].
func (n *instance) StopEtcd(ctx context.Context) error {
	k := n.know()
	if k.fallback == nil {
		return nil
	}
	if k.fallback.Undo == actions.CloudUndoPending {
		if sum, err := etcd.Sum(n.host.FS, backupDir); files.IgnoreMissing(err) != nil {
			return err
		} else if sum != k.fallback.Sum {
			return errors.Join(fmt.Errorf("the backup in %s is missing or damaged, so etcd's data stays as it is", backupDir), n.dropFallback())
		}
		if err := n.saveFallback(*k.fallback, actions.CloudRestoring); err != nil {
			return err
		}
	}
	return n.runtime(k.env()).End(ctx, n.name(k.env()), pods.All()...)
}

// RestoreEtcd implements [actions.CloudDatastore].
func (n *instance) RestoreEtcd(ctx context.Context) error {
	f := *n.know().fallback
	unused, err := files.Exists(n.host.FS, backupDir)
	if err != nil {
		return err
	}
	if unused {
		// Events have no backup. Their etcd begins afresh.
		err := n.aside.Put(ctx, aside.Order{Move: []string{mainEtcd().dataDir(), eventsEtcd().dataDir()}, Aside: actions.Aside{
			Kind: actions.AsideRollBack, About: "the data that a rejected push left in etcd", LostSince: f.Taken, Occasion: f.Taken.Format(time.RFC3339Nano),
		}})
		if err != nil {
			return err
		}
		if err := files.Rename(n.host.FS, backupDir, mainEtcd().dataDir()); err != nil {
			return err
		}
	}
	if err := n.host.FS.SyncAll(stateDir); err != nil { // the rename of an earlier attempt may not be durable
		return err
	}
	if err := files.Write(n.host.FS, untoldFile, []byte(f.Taken.Format(time.RFC3339Nano)), 0o600); err != nil {
		return err
	}
	return n.saveFallback(f, actions.CloudRestored)
}
