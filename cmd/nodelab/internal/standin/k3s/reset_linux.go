package k3s

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/kube"
)

const resetFlag = serverDir + "/db/reset-flag"

// reset is all of "k3s server --cluster-reset". It makes this member the only one, at its
// present address, and ends. Nobody tells the former peers.
func (s *server) reset(ctx context.Context) error {
	snapshot := s.config.get("cluster-reset-restore-path")
	switch {
	case s.config.get("server") != "":
		return errors.New("cannot perform cluster-reset while server URL is set - remove server from configuration before resetting")
	case snapshot == "" && exists(resetFlag):
		return fmt.Errorf("cluster-reset was successfully performed, please remove the cluster-reset flag and start k3s normally, "+
			"if you need to perform another cluster reset, you must first manually delete the %s file", resetFlag)
	case snapshot != "" && !exists(snapshot):
		return errors.New("etcd: snapshot path does not exist: " + snapshot)
	}
	open := s.restoreAsMember
	if snapshot != "" {
		open = func(ctx context.Context) error { return s.restoreSnapshot(ctx, snapshot) }
	}
	if err := runSteps(ctx, open, s.writeCredentials, s.forceNewCluster); err != nil || ctx.Err() != nil {
		return err
	}
	if err := errors.Join(s.restoreFrom(ctx, s.store), s.writeCredentials(ctx)); err != nil {
		return err
	}
	s.stopChildren()
	logf("info", "Managed etcd cluster membership has been reset, restart without --cluster-reset flag now. "+
		"Backup and delete ${datadir}/server/db on each peer etcd server and rejoin the nodes")
	return errSignalled
}

// restoreSnapshot takes the member away before it looks at the file.
func (s *server) restoreSnapshot(ctx context.Context, snapshot string) error {
	if err := errors.Join(os.MkdirAll(etcdDir, 0o700), os.Rename(etcdDir, fmt.Sprintf("%s-old-%d", etcdDir, time.Now().Unix()))); err != nil {
		return err
	}
	_, err := runTool(ctx, nil, "etcdctl", append([]string{"snapshot", "restore", snapshot}, flags{
		"data-dir": etcdDir, "name": s.node, "initial-cluster": s.node + "=" + s.peerURL(), "initial-advertise-peer-urls": s.peerURL(),
		"initial-cluster-token": "restored", // k3s gives none here, so the IDs differ from those of a founding
	}.with(nil)...)...)
	return err
}

// forceNewCluster writes the flag before it has done anything. It listens on loopback alone.
func (s *server) forceNewCluster(ctx context.Context) error {
	if err := errors.Join(ignoreMissing(os.Remove(memberNameFile)), s.nameMember(ctx), write(resetFlag, nil)); err != nil {
		return err
	}
	if err := s.spawnMember(flags{
		"force-new-cluster": "true", "initial-cluster": s.member + "=" + s.peerURL(),
		"listen-client-urls": etcdURL, "listen-peer-urls": "https://127.0.0.1:2380",
	}); err != nil {
		return err
	}
	return kube.Until(ctx, 3*briefly, waiting("Failed to test etcd connection"), func(ctx context.Context) error {
		members, err := s.store.members(ctx)
		switch {
		case err != nil:
			return err
		case len(members) != 1:
			return errors.New("etcd still has more than one member")
		case members[0].PeerURLs[0] != s.peerURL():
			err = s.store.call(ctx, "cluster/member/update", member{ID: members[0].ID, PeerURLs: []string{s.peerURL()}}, nil)
		}
		return errors.Join(err, s.checkMembership(ctx))
	})
}
