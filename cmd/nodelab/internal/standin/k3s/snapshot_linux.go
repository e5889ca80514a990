package k3s

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"
)

const snapshotsDir = serverDir + "/db/snapshots"

type snapshotResult struct {
	Created []string `json:"created,omitempty"`
}

// runSnapshot is "k3s etcd-snapshot save". The running server does the work.
func runSnapshot(args []string) error {
	if len(args) != 1 || args[0] != "save" {
		return errors.New("the stand-in has only: etcd-snapshot save")
	}
	current, err := parseToken(readLine(tokenFile))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	server, err := dialPeer(ctx, supervisorURL, current)
	if err != nil {
		return err
	}
	answer, err := server.call(ctx, http.MethodPost, "server", "/db/snapshot", []byte(`{"operation":"save","name":["on-demand"]}`))
	if err != nil {
		return fmt.Errorf("see server log for details: %w", err)
	}
	var result snapshotResult
	err = json.Unmarshal(answer, &result)
	for _, name := range result.Created {
		logf("info", "Snapshot %s saved.", name)
	}
	return err
}

// serveSnapshot answers a save that fails as one that has made no file, as k3s does.
func (s *server) serveSnapshot(w http.ResponseWriter, r *http.Request) {
	if s.member == "" {
		refuse(w, "etcd datastore disabled", http.StatusBadRequest)
		return
	}
	name := fmt.Sprintf("on-demand-%s-%d", s.node, time.Now().Round(time.Second).Unix())
	result, dirErr := snapshotResult{[]string{name}}, os.MkdirAll(snapshotsDir, 0o700)
	if _, err := runTool(r.Context(), nil, "etcdctl", append([]string{"snapshot", "save", snapshotsDir + "/" + name}, flags{
		"endpoints": etcdURL, "cacert": etcdServerCA.cert(), "cert": etcdClient.cert(), "key": etcdClient.key(),
	}.with(nil)...)...); err != nil {
		logf("error", "Failed to take etcd snapshot: %v", errors.Join(dirErr, err))
		result.Created = nil
	}
	_ = json.NewEncoder(w).Encode(result) // the client's loss
}
