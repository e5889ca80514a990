package k3s

import (
	"bytes"
	"context"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/sqlite"
	"github.com/nodefsm/nodefsm/actions/sqlite/kinetest"
	"github.com/nodefsm/nodefsm/actions/system"
)

// rootedSQLite is the real library on files below a directory.
type rootedSQLite struct {
	sqlite.Files
	root string
}

func (r rootedSQLite) Peek(ctx context.Context, file string) (actions.DatastoreHead, error) {
	return r.Files.Peek(ctx, r.root+file)
}

func (r rootedSQLite) Check(ctx context.Context, file string) error {
	return r.Files.Check(ctx, r.root+file)
}

func TestKeepWholeCommits_OfALogThatHasLostItsLast(t *testing.T) {
	for name, midCheckpoint := range map[string]bool{"beside a whole database": false, "beside one that is whole only with the log": true} {
		t.Run(name, func(t *testing.T) {
			ctx, root := t.Context(), t.TempDir()
			k, err := kinetest.Open(ctx, root+"/live")
			require.NoError(t, err)
			defer k.Close()
			_, err = k.ExecContext(ctx, `PRAGMA wal_checkpoint(TRUNCATE)`)
			require.NoError(t, err)
			require.NoError(t, k.Put(ctx, "/kept", []byte("1")))
			require.NoError(t, k.Put(ctx, "/lost", []byte("1")))
			require.NoError(t, os.MkdirAll(root+DBDir, 0o700))
			for _, suffix := range []string{"", "-wal", "-shm"} {
				content, err := os.ReadFile(root + "/live" + suffix)
				require.NoError(t, err)
				if suffix == "-wal" {
					content = content[:len(content)-1]
				} else if suffix == "" && midCheckpoint {
					copy(content[4096:], bytes.Repeat([]byte{0xff}, 4096)) // the table's page, which each commit has
				}
				require.NoError(t, os.WriteFile(root+SQLiteFile+suffix, content, 0o600))
			}

			s := &Steps{Config: Config{Host: actions.Host{FS: system.NewFS(root), SQLite: rootedSQLite{root: root}}}}
			require.NoError(t, s.FS.Link(SQLiteFile, sqliteAlone))
			require.NoError(t, s.keepWholeCommits(ctx))
			require.NoError(t, s.SQLite.Check(ctx, sqliteAlone))
			head, err := s.SQLite.Peek(ctx, sqliteAlone)
			require.NoError(t, err)
			assert.EqualValues(t, 2, head.Revision)
		})
	}
}
