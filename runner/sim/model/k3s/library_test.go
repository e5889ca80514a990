package k3s

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/spf13/afero"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/sqlite"
	"github.com/nodefsm/nodefsm/actions/sqlite/kinetest"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

// datastoreRig has a datastore as a power cut leaves it. Its file holds kube-system and
// the keys for the token "secret", and its log one further write.
type datastoreRig struct {
	actions.SQLite
	afero.Afero
	file string
	rot  func(Rot)
}

func realRig(t *testing.T) datastoreRig {
	ctx, dir := t.Context(), t.TempDir()
	r := datastoreRig{SQLite: sqlite.Files{}, Afero: afero.Afero{Fs: afero.NewOsFs()}, file: filepath.Join(dir, "state.db")}
	k, err := kinetest.Open(ctx, filepath.Join(dir, "live"))
	require.NoError(t, err)
	defer k.Close()
	require.NoError(t, k.Put(ctx, "/registry/namespaces/kube-system", []byte("k8s\x00*$0e0b1c5e-7f0a-4c57-9d55-3a1f5e1b7c11")))
	require.NoError(t, k.Put(ctx, "/bootstrap/2bb80d537b1d", []byte("keys")))
	require.NoError(t, k.Put(ctx, "/registry/large", make([]byte, 64<<10)))
	_, err = k.ExecContext(ctx, `CREATE INDEX further ON kine (lease, deleted); PRAGMA wal_checkpoint(TRUNCATE)`)
	require.NoError(t, err)
	var indexPage int64
	require.NoError(t, k.QueryRowContext(ctx, `SELECT rootpage FROM sqlite_schema WHERE name = 'further'`).Scan(&indexPage))
	require.NoError(t, k.Put(ctx, "/registry/last", []byte("last")))
	for _, suffix := range []string{"", "-wal", "-shm"} {
		content, err := os.ReadFile(filepath.Join(dir, "live") + suffix)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(r.file+suffix, content, 0o600))
	}
	r.rot = func(rot Rot) {
		r.dropLog(t)
		content, err := os.ReadFile(r.file)
		require.NoError(t, err)
		page := map[Rot]int64{RottenIndex: indexPage, RottenRows: indexPage - 4}[rot] // one of the large value's
		copy(content[(page-1)*4096:], bytes.Repeat([]byte{0xff}, 4096))
		require.NoError(t, os.WriteFile(r.file, content, 0o600))
	}
	return r
}

func modelRig(t *testing.T) datastoreRig {
	fleet := &Fleet{revisions: []*kube.Revision{nil}}
	files := machine.Files{FS: actionstest.NewFS(new(actionstest.Scheduler).NewClock(time.Now()), actionstest.NewDisk())}
	store := kube.Open(nil)
	store.Put(&kube.Object{Ref: kube.Ref(kube.Namespace, "kube-system")})
	store.Put(&kube.Object{Ref: rawKey(bootstrapKey), Doc: kube.Doc{"data": &bootstrap{password: "secret"}}})
	base := fleet.revisionLine(store.Head)
	store.Put(&kube.Object{Ref: rawKey("/registry/last")})
	require.NoError(t, files.Write(SQLiteFile, base, 0o600))
	log := base + fleet.revisionLine(store.Head)
	require.NoError(t, files.Write(sqliteLog, log, 0o600))
	require.NoError(t, files.Write(sqliteIndex, indexOf(base, len(log)), 0o600))
	return datastoreRig{
		SQLite: fleet.SQLite(files, actions.NewSystemClock()), Afero: afero.Afero{Fs: files.FS}, file: SQLiteFile,
		rot: func(rot Rot) { require.NoError(t, fleet.Rot(nil, files, rot)) },
	}
}

func (r datastoreRig) head(t *testing.T, file string) actions.DatastoreHead {
	head, err := r.Peek(t.Context(), file)
	require.NoError(t, err)
	return head
}

func (r datastoreRig) dropLog(t *testing.T) {
	require.NoError(t, r.Remove(r.file+"-wal"))
	require.NoError(t, r.Remove(r.file+"-shm"))
}

func (r datastoreRig) spoil(t *testing.T, file string, how func([]byte) []byte) {
	content, err := r.ReadFile(file)
	require.NoError(t, err)
	require.NoError(t, r.WriteFile(file, how(content), 0o600))
}

func TestSQLite_ModelAndLibraryAgree(t *testing.T) {
	noise := func(content []byte) []byte { return bytes.Repeat([]byte{0xa5}, len(content)) }
	malformed := func(t *testing.T, r datastoreRig) {
		_, err := r.Peek(t.Context(), r.file)
		require.ErrorIs(t, err, actions.ErrMalformed)
		require.ErrorContains(t, err, r.file)
		require.ErrorIs(t, r.Check(t.Context(), r.file), actions.ErrMalformed)
		require.ErrorIs(t, r.Copy(t.Context(), r.file, r.file+".copy"), actions.ErrMalformed)
	}
	for name, test := range map[string]func(*testing.T, datastoreRig){
		"a copy has what is only in the log": func(t *testing.T, r datastoreRig) {
			head := r.head(t, r.file)
			assert.NotEmpty(t, head.Origin)
			assert.Equal(t, []string{"/bootstrap/2bb80d537b1d"}, head.Locks)
			require.NoError(t, r.Copy(t.Context(), r.file, r.file+".copy"))
			require.NoError(t, r.Check(t.Context(), r.file+".copy"))
			assert.Equal(t, head, r.head(t, r.file+".copy"))
			_, err := r.Stat(r.file + ".copy-wal")
			require.ErrorIs(t, err, fs.ErrNotExist)
			require.ErrorIs(t, r.Copy(t.Context(), r.file, r.file+".copy"), fs.ErrExist)

			r.dropLog(t)
			assert.Equal(t, head.Revision-1, r.head(t, r.file).Revision)
		},
		"a revision only goes up": func(t *testing.T, r datastoreRig) {
			want := r.head(t, r.file)
			want.Revision = 1000
			require.NoError(t, r.Advance(t.Context(), r.file, 1000))
			require.NoError(t, r.Advance(t.Context(), r.file, 500))
			assert.Equal(t, want, r.head(t, r.file))
		},
		"a missing file is not made": func(t *testing.T, r datastoreRig) {
			_, err := r.Peek(t.Context(), r.file+".none")
			require.ErrorIs(t, err, fs.ErrNotExist)
			require.Error(t, r.Advance(t.Context(), r.file+".none", 1))
			_, err = r.Stat(r.file + ".none")
			require.ErrorIs(t, err, fs.ErrNotExist)
		},
		"an empty file is a new datastore": func(t *testing.T, r datastoreRig) {
			r.spoil(t, r.file, func([]byte) []byte { return nil })
			assert.Zero(t, r.head(t, r.file))
			require.NoError(t, r.Check(t.Context(), r.file))
			require.ErrorIs(t, r.Copy(t.Context(), r.file, r.file+".copy"), actions.ErrMalformed)
		},
		"noise in the file": func(t *testing.T, r datastoreRig) {
			r.dropLog(t)
			r.spoil(t, r.file, noise)
			malformed(t, r)
		},
		"half a file": func(t *testing.T, r datastoreRig) {
			r.dropLog(t)
			r.spoil(t, r.file, func(content []byte) []byte { return content[:len(content)/2] })
			malformed(t, r)
		},
		"noise in the log": func(t *testing.T, r datastoreRig) {
			r.spoil(t, r.file+"-wal", noise)
			malformed(t, r)
		},
		"a log that is gone": func(t *testing.T, r datastoreRig) {
			require.NoError(t, r.Remove(r.file+"-wal"))
			malformed(t, r)
		},
		"an empty log": func(t *testing.T, r datastoreRig) {
			r.spoil(t, r.file+"-wal", func([]byte) []byte { return nil })
			malformed(t, r)
		},
		"a log that lacks its last byte": func(t *testing.T, r datastoreRig) {
			r.spoil(t, r.file+"-wal", func(content []byte) []byte { return content[:len(content)-1] })
			malformed(t, r)
			require.ErrorIs(t, r.Check(t.Context(), r.file), actions.ErrShortLog)
		},
		"a commit that a cut has torn": func(t *testing.T, r datastoreRig) {
			r.spoil(t, r.file+"-wal", func(content []byte) []byte { return append(content, "revi"...) })
			require.NoError(t, r.Check(t.Context(), r.file))
		},
		"noise in the log's index": func(t *testing.T, r datastoreRig) {
			r.spoil(t, r.file+"-shm", noise)
			require.NoError(t, r.Check(t.Context(), r.file))
		},
		"a rotten index is left behind by a copy": func(t *testing.T, r datastoreRig) {
			r.rot(RottenIndex)
			head := r.head(t, r.file)
			require.ErrorIs(t, r.Check(t.Context(), r.file), actions.ErrMalformed)
			require.NoError(t, r.Copy(t.Context(), r.file, r.file+".copy"))
			require.NoError(t, r.Check(t.Context(), r.file+".copy"))
			assert.Equal(t, head, r.head(t, r.file+".copy"))
		},
		"rotten rows pass a glance and fail a copy": func(t *testing.T, r datastoreRig) {
			r.rot(RottenRows)
			assert.NotEmpty(t, r.head(t, r.file).Origin)
			require.ErrorIs(t, r.Check(t.Context(), r.file), actions.ErrMalformed)
			require.ErrorIs(t, r.Copy(t.Context(), r.file, r.file+".copy"), actions.ErrMalformed)
		},
	} {
		for which, rig := range map[string]func(*testing.T) datastoreRig{"library": realRig, "model": modelRig} {
			t.Run(name+"/"+which, func(t *testing.T) { t.Parallel(); test(t, rig(t)) })
		}
	}
}
