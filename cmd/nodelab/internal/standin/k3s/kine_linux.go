package k3s

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/kube"
)

const (
	kineSocket = serverDir + "/kine.sock"
	kineURL    = "unix://" + kineSocket
	// defaultEndpoint acknowledges a commit before it is on the disk.
	defaultEndpoint = "sqlite://" + stateDB + "?_journal=WAL&cache=shared&_busy_timeout=30000&_txlock=immediate&_synchronous=NORMAL"
)

// openStandalone serves the configured endpoint, or else state.db. Only for
// the latter is a missing directory made.
func (s *server) openStandalone(ctx context.Context) error {
	endpoint := s.config.get("datastore-endpoint")
	if endpoint == "" {
		if err := os.MkdirAll(filepath.Dir(stateDB), 0o700); err != nil {
			return err
		}
	}
	if _, err := s.startKine(ctx, cmp.Or(endpoint, defaultEndpoint), "preparing server: failed to bootstrap cluster data: creating storage endpoint"); err != nil {
		return err
	}
	if err := os.MkdirAll(etcdDir, 0o700); err != nil {
		return err
	}
	return s.restoreFrom(ctx, kine{})
}

// migrate copies Kubernetes's keys from state.db one by one, without their
// leases. Nothing remembers that it began, so one cut short is never retried.
func (s *server) migrate(ctx context.Context) error {
	const failed = "failed to migrate content from sqlite to etcd"
	if !exists(stateDB) {
		return nil
	}
	logf("info", "Migrating content from sqlite to etcd")
	process, err := s.startKine(ctx, defaultEndpoint, failed)
	if err != nil {
		return err
	}
	defer process.stop()
	all, err := kine{}.list(ctx, "/registry/")
	for i := 0; err == nil && i < len(all); i++ {
		err = s.store.put(ctx, all[i])
	}
	if err != nil {
		return fmt.Errorf("%s: %w", failed, err)
	}
	return renameDurably(stateDB, stateDB+".migrated")
}

// startKine returns once kine listens. If kine gives up, the server ends with
// its reason, after the words in failed.
func (s *server) startKine(ctx context.Context, endpoint, failed string) (*child, error) {
	if err := os.MkdirAll(serverDir, 0o700); err != nil {
		return nil, err
	}
	// The older kine that is built into k3s does not rewrite the file at each start.
	if strings.HasPrefix(endpoint, "sqlite://") && strings.Contains(endpoint, "?") {
		endpoint += "&_kine_disable_startup_vacuum"
	}
	output := &kineLog{fatal: func(reason string) { s.end(fmt.Errorf("%s: %s", failed, reason)) }}
	process, err := s.spawn(ToolsDir+"/kine", output, flags{
		"endpoint": endpoint, "listen-address": kineURL, "metrics-bind-address": "0", "log-format": "json",
	}.with(nil))
	if err != nil {
		return nil, err
	}
	process.grace = shutdownTime // to close the database
	return process, kube.Until(ctx, briefly/5, func(error) {}, func(context.Context) error {
		connection, err := net.Dial("unix", kineSocket)
		if err != nil {
			return err
		}
		return connection.Close()
	})
}

// kineLog writes kine's lines as k3s's own, which they are in a real one.
type kineLog struct {
	fatal   func(reason string)
	pending []byte
}

func (l *kineLog) Write(output []byte) (int, error) {
	l.pending = append(l.pending, output...)
	for {
		line, rest, whole := bytes.Cut(l.pending, []byte("\n"))
		if !whole {
			return len(output), nil
		}
		l.pending = rest
		var entry struct{ Severity, Message string }
		switch err := json.Unmarshal(line, &entry); {
		case err != nil:
			logf("error", "%s", line)
		case entry.Severity == "fatal":
			l.fatal(entry.Message)
		default:
			logf(entry.Severity, "%s", entry.Message)
		}
	}
}

// kine is a client of the server's kine, which has no JSON gateway.
type kine struct{}

func (kine) call(ctx context.Context, stdin []byte, args ...string) (string, error) {
	return runTool(ctx, bytes.NewReader(stdin), "etcdctl", append([]string{"--endpoints", kineURL, "--command-timeout", "10m", "--write-out", "json"}, args...)...)
}

// row is a key's latest version.
type row struct {
	keyValue
	Revision int64 `json:"mod_revision"`
}

func (k kine) get(ctx context.Context, args ...string) ([]row, error) {
	out, err := k.call(ctx, nil, append([]string{"get"}, args...)...)
	if err != nil {
		return nil, err
	}
	var answer struct{ KVs []row }
	err = json.Unmarshal([]byte(out), &answer)
	return answer.KVs, err
}

func (k kine) list(ctx context.Context, prefix string) (all []keyValue, err error) {
	rows, err := k.get(ctx, "--prefix", prefix)
	for _, r := range rows {
		all = append(all, r.keyValue)
	}
	return all, err
}

// replace takes two commits, and deletes last. kine deletes only a revision that it is told.
func (k kine) replace(ctx context.Context, oldKey string, kv keyValue) error {
	if _, err := k.call(ctx, kv.Value, "put", string(kv.Key)); err != nil || oldKey == string(kv.Key) {
		return err
	}
	old, err := k.get(ctx, oldKey)
	if err == nil && len(old) > 0 {
		_, err = k.call(ctx, fmt.Appendf(nil, "mod(%[1]q) = \"%[2]d\"\n\ndel %[1]s\n\nget %[1]s\n\n", oldKey, old[0].Revision), "txn")
	}
	return err
}
