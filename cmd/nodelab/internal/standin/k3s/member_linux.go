package k3s

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/kube"
)

const (
	memberNameFile = etcdDir + "/name"
	etcdURL        = "https://127.0.0.1:2379"
)

func (s *server) urlOf(port string) string { return "https://" + net.JoinHostPort(s.ip.String(), port) }

func (s *server) peerURL() string { return s.urlOf("2380") }

func (s *server) nameMember(context.Context) error {
	if s.member = readLine(memberNameFile); s.member != "" {
		return nil
	}
	s.member = s.node + "-" + randomHex(8)
	return writeDurably(memberNameFile, []byte(s.member))
}

// fetchBootstrap asks the configured server for the cluster's bootstrap data.
func (s *server) fetchBootstrap(ctx context.Context) (p peer, data bootstrap, err error) {
	if p, err = dialPeer(ctx, s.config.get("server"), s.token); err == nil {
		err = p.get(ctx, "server", "/v1-k3s/server-bootstrap", &data)
	}
	return p, data, err
}

// restoreAsMember reconciles through the configured server if it answers, and
// else from a copy of the member's own data.
func (s *server) restoreAsMember(ctx context.Context) error {
	hasServer := s.config.get("server") != ""
	if hasServer {
		_, data, err := s.fetchBootstrap(ctx)
		if err == nil {
			return data.reconcile()
		}
		logf("warning", "Unable to reconcile with remote datastore: %v", err)
	}
	if keysAreBlank() {
		return nil // as k3s does up to v1.34.2; it then makes new CAs
	}
	err := s.withCopy(ctx, etcdDir+"/member/snap/db", s.restoreFrom)
	if hasServer && errors.Is(err, errDifferentToken) {
		// k3s leaves the wrong password behind, which spoils the next start too.
		return errors.Join(err, writePasswd(s.token.password))
	}
	return err
}

// restoreAsJoiner checks the server, then the settings, and only then the password.
func (s *server) restoreAsJoiner(ctx context.Context) error {
	const failed = "preparing server: failed to bootstrap cluster data: "
	cluster, err := dialPeer(ctx, s.config.get("server"), s.token)
	if err != nil {
		return fmt.Errorf(failed+"failed to check if bootstrap data has been initialized: failed to validate token: %w", err)
	}
	var theirs control
	if err := cluster.get(ctx, "node", "/v1-k3s/config", &theirs); err != nil {
		logf("warning", "Skipping cluster configuration validation: %v", err)
	} else if keys := s.config.control().mismatches(theirs.critical); len(keys) > 0 {
		for _, key := range keys {
			logf("warning", "critical configuration mismatched: %s", key)
		}
		return errors.New(failed + "failed to validate server configuration: critical configuration value mismatch between servers")
	}
	var data bootstrap
	if err := cluster.get(ctx, "server", "/v1-k3s/server-bootstrap", &data); err != nil {
		return fmt.Errorf(failed+"%w", err)
	}
	return data.reconcile()
}

func memberClient(url string) (*etcd, error) {
	settings, err := etcdClient.client(etcdServerCA)
	return &etcd{url, httpClient(settings)}, err
}

// join enters the cluster as a learner. The voters promote it.
func (s *server) join(ctx context.Context) error {
	server, err := url.Parse(s.config.get("server"))
	if err != nil {
		return err
	}
	cluster, err := memberClient("https://" + net.JoinHostPort(server.Hostname(), "2379"))
	if err != nil {
		return err
	}
	var members []member
	duplicate := func(m member) bool {
		return m.Name != s.member && m.Name != "" && m.Name[:max(0, strings.LastIndex(m.Name, "-"))] == s.node
	}
	isSelf := func(m member) bool { return slices.Contains(m.PeerURLs, s.peerURL()) }
	err = kube.Until(ctx, time.Second, waiting("Waiting for other members to finish joining etcd cluster"), func(ctx context.Context) (err error) {
		members, err = cluster.members(ctx)
		if err == nil && !slices.ContainsFunc(members, duplicate) && !slices.ContainsFunc(members, isSelf) {
			members, err = cluster.addLearner(ctx, s.peerURL())
		}
		return err
	})
	if err != nil {
		return err
	}
	if slices.ContainsFunc(members, duplicate) {
		return orderly{errors.Join(errors.New("etcd cluster join failed: duplicate node name found, please use a unique name for this node"), os.Remove(memberNameFile))}
	}
	var initial []string
	for _, m := range members {
		if isSelf(m) {
			m.Name = s.member
		}
		initial = append(initial, cmp.Or(m.Name, m.ID)+"="+m.PeerURLs[0])
	}
	return s.startMember(ctx, "existing", strings.Join(initial, ","))
}

// resume starts the member from its data, or a new cluster if it has none.
func (s *server) resume(ctx context.Context) error {
	return s.startMember(ctx, "new", s.member+"="+s.peerURL())
}

// startMember returns once the member votes and the cluster has a quorum.
func (s *server) startMember(ctx context.Context, state, initial string) error {
	if err := s.spawnMember(flags{"initial-cluster": initial, "initial-cluster-state": state}); err != nil {
		return err
	}
	return kube.Until(ctx, 3*briefly, waiting("Failed to test etcd connection"), s.checkMembership)
}

// spawnMember starts etcd, with further flags that win over the usual ones.
func (s *server) spawnMember(further flags) (err error) {
	if s.store, err = memberClient(etcdURL); err != nil {
		return err
	}
	logf("info", "Starting etcd as %s", s.member)
	watch := &removalWatch{started: make(chan *child, 1)}
	own := flags{
		"name": s.member, "data-dir": etcdDir,
		"listen-client-urls": etcdURL + "," + s.urlOf("2379"), "advertise-client-urls": s.urlOf("2379"),
		"listen-peer-urls": s.peerURL(), "initial-advertise-peer-urls": s.peerURL(),
		"client-cert-auth": "true", "trusted-ca-file": etcdServerCA.cert(), "cert-file": etcdServing.cert(), "key-file": etcdServing.key(),
		"peer-client-cert-auth": "true", "peer-trusted-ca-file": etcdPeerCA.cert(), "peer-cert-file": etcdPeer.cert(), "peer-key-file": etcdPeer.key(),
		"heartbeat-interval": "200", "election-timeout": "2000", "logger": "zap", "log-level": "warn",
		"snapshot-count": "10000", "experimental-initial-corrupt-check": "true",
	}
	maps.Copy(own, further)
	process, err := s.spawn(ToolsDir+"/etcd", watch, own.with(s.config, "etcd-arg"))
	if err != nil {
		return err
	}
	watch.started <- process
	process.grace = shutdownTime // to hand over the leadership
	return nil
}

func (s *server) checkMembership(ctx context.Context) error {
	members, err := s.store.members(ctx)
	if err != nil {
		return err
	}
	var found []string
	for _, m := range members {
		found = append(found, m.Name+"="+m.PeerURLs[0])
	}
	if own := s.member + "=" + s.peerURL(); !slices.Contains(found, own) {
		return fmt.Errorf("this server is a not a member of the etcd cluster. Found %v, expect: %s", found, own)
	}
	if err := s.store.ready(ctx); err != nil {
		return err
	}
	return s.store.tidy(ctx)
}

// removalWatch passes on etcd's output, which alone tells that the member was
// removed. The server stays alive without its etcd.
type removalWatch struct {
	started chan *child
	once    sync.Once
}

func (w *removalWatch) Write(output []byte) (int, error) {
	if bytes.Contains(output, []byte("permanently removed from the cluster")) {
		w.once.Do(func() {
			(<-w.started).released.Store(true)
			if err := writeDurably(tombstone, nil); err != nil {
				logf("error", "Failed to write tombstone file to %s: %v", tombstone, err)
			}
			logf("info", "This node has been removed from the cluster - please restart k3s to rejoin the cluster")
		})
	}
	return lossy{os.Stderr}.Write(output)
}
