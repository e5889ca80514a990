package k3s

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/kube"
)

const (
	fileStoreDir     = runDir + "/datastore"
	fileStoreURL     = "http://127.0.0.1:2399"
	fileStorePeerURL = "http://127.0.0.1:2400"
)

// datastore is where the bootstrap data is kept: etcd or kine.
type datastore interface {
	// list returns the keys under a prefix that ends in a slash.
	list(ctx context.Context, prefix string) ([]keyValue, error)
	// replace puts a key, and deletes oldKey if that is another.
	replace(ctx context.Context, oldKey string, kv keyValue) error
}

func (s *server) datastore() datastore {
	if s.member == "" {
		return kine{}
	}
	return s.store
}

// openDatastore takes the first that applies of resuming as a member, an
// endpoint, joining, founding and standing alone. Port 6443 opens on the way.
func (s *server) openDatastore(ctx context.Context) error {
	if exists(tombstone) {
		logf("info", "tombstone file has been detected, removing data dir to rejoin the cluster")
		if err := renameDurably(etcdDir, fmt.Sprintf("%s-backup-%d", etcdDir, time.Now().Unix())); err != nil {
			return err
		}
	}
	_ = os.Remove(resetFlag) // there is seldom one
	var steps []step
	switch founds := s.config.isSet("cluster-init"); {
	case exists(etcdDir + "/member/wal"):
		steps = []step{s.nameMember, s.restoreAsMember, s.writeCredentials, s.listen, s.resume}
	case s.config.get("datastore-endpoint") != "":
		steps = []step{s.openStandalone, s.writeCredentials, s.listen}
	case s.config.get("server") != "" && (s.config.get("token") != "" || founds):
		steps = []step{s.nameMember, s.restoreAsJoiner, s.writeCredentials, s.listen, s.join}
	case founds:
		steps = []step{s.nameMember, s.writeCredentials, s.listen, s.resume, s.migrate}
	default:
		steps = []step{s.openStandalone, s.writeCredentials, s.listen}
	}
	return runSteps(ctx, append(steps, s.saveBootstrap)...)
}

// stageFile makes a data directory for one member from a copy of a backend
// file. A missing or empty file gives an empty datastore.
func stageFile(ctx context.Context, backend string) error {
	if err := os.RemoveAll(fileStoreDir); err != nil {
		return err
	}
	if info, err := os.Stat(backend); err != nil || info.Size() == 0 {
		return ignoreMissing(err)
	}
	_, err := runTool(ctx, nil, "etcdctl", append([]string{"snapshot", "restore", backend, "--skip-hash-check"}, fileStoreFlags().with(nil)...)...)
	if err != nil {
		return fmt.Errorf("%s: database disk image is malformed: %w", filepath.Base(backend), err)
	}
	return nil
}

func fileStoreFlags() flags {
	return flags{"data-dir": fileStoreDir, "initial-advertise-peer-urls": fileStorePeerURL, "initial-cluster": "default=" + fileStorePeerURL}
}

func (s *server) serveStaged(ctx context.Context) (*etcd, *child, error) {
	process, err := s.spawn(ToolsDir+"/etcd", os.Stderr, append(fileStoreFlags().with(nil), flags{
		"listen-client-urls": fileStoreURL, "advertise-client-urls": fileStoreURL, "listen-peer-urls": fileStorePeerURL,
		"backend-batch-limit": "1", "heartbeat-interval": "40", "election-timeout": "200", "logger": "zap", "log-level": "error",
	}.with(nil)...))
	if err != nil {
		return nil, nil, err
	}
	store := &etcd{fileStoreURL, httpClient(&tls.Config{})}
	return store, process, kube.Until(ctx, briefly/2, func(error) {}, store.ready)
}

// withCopy serves a copy of a backend file for as long as use runs.
func (s *server) withCopy(ctx context.Context, backend string, use func(context.Context, datastore) error) error {
	if err := stageFile(ctx, backend); err != nil {
		return err
	}
	store, process, err := s.serveStaged(ctx)
	if err != nil {
		return err
	}
	err = use(ctx, store)
	process.stop()
	return errors.Join(err, os.RemoveAll(fileStoreDir))
}
