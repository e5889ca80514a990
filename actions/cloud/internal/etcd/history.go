package etcd

import (
	"context"
	"encoding/base64"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

// snapshotEvery is after how many entries a member with a [ShortLog] takes a raft snapshot.
const snapshotEvery = 10_000

// ShortLog returns the arguments with which etcd deletes a file of its log as soon as
// it has a later file and a later raft snapshot.
func ShortLog() []string {
	return []string{"--max-wals=1", fmt.Sprint("--snapshot-count=", snapshotEvery)}
}

func (m Member) do(ctx context.Context, method, request string) error {
	body, err := m.call(ctx, method, request)
	if err != nil {
		return err
	}
	return body.Close()
}

// DropHistory leaves only each key's present value in the database's file. The member
// serves nothing while it writes that file anew.
func (m Member) DropHistory(ctx context.Context) error {
	revision, err := m.Revision(ctx)
	if err != nil {
		return err
	}
	if err := m.do(ctx, "kv/compaction", fmt.Sprintf(`{"revision": "%d", "physical": true}`, revision)); err != nil {
		return err
	}
	return m.do(ctx, "maintenance/defragment", "{}")
}

// logs returns the names of the log's files, oldest first. There is at least one.
func (m Member) logs() (names []string, err error) {
	paths, err := files.List(m.Host.FS, path.Join(m.Dir, "member/wal"))
	for _, name := range paths {
		if strings.HasSuffix(name, ".wal") {
			names = append(names, path.Base(name))
		}
	}
	if err == nil && len(names) == 0 {
		err = fmt.Errorf("etcd has no log in %s", m.Dir)
	}
	slices.Sort(names)
	return names, err
}

// LastLog names the file of the log that is being written.
func (m Member) LastLog() (string, error) {
	names, err := m.logs()
	if err != nil {
		return "", err
	}
	return names[len(names)-1], nil
}

// Outgrow returns once a member with a [ShortLog] has deleted a file of its log, and all before it. It brings
// that about by deleting a key that does not exist, which is logged and changes nothing: a long key until
// the file's 64 MB are full, and then a short one until a snapshot is due.
func (m Member) Outgrow(ctx context.Context, log string) error {
	for short := 0; ; {
		names, err := m.logs()
		if err != nil {
			return err
		}
		if names[0] > log { // a power cut could still bring the file back
			return files.Sync(m.Host.FS, path.Join(m.Dir, "member/wal"))
		}
		key := []byte{0}
		switch {
		case names[len(names)-1] <= log:
			key = make([]byte, 1<<20)
		case short > snapshotEvery: // etcd looks for files to delete every 30 seconds
			if err := actions.Sleep(ctx, m.Host.Clock, 5*time.Second); err != nil {
				return err
			}
		default:
			short++
		}
		if err := m.do(ctx, "kv/deleterange", fmt.Sprintf(`{"key": %q}`, base64.StdEncoding.EncodeToString(key))); err != nil {
			return err
		}
	}
}
