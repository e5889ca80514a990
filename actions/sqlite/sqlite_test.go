package sqlite_test

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/sqlite"
	"github.com/nodefsm/nodefsm/actions/sqlite/kinetest"
)

// What the simulator's model must do alike is tested beside that, in runner/sim/model/k3s.

func open(t *testing.T, file string) kinetest.Kine {
	k, err := kinetest.Open(t.Context(), file)
	require.NoError(t, err)
	t.Cleanup(func() { _ = k.Close() })
	return k
}

// The writer keeps a window of keys, so the source holds the same number at every moment,
// give or take one. A copy with more has brought deleted ones back.
func TestCopy_BesideWritesAndCompactions_HoldsOneMoment(t *testing.T) {
	const window = 300
	ctx, dir := t.Context(), t.TempDir()
	source := filepath.Join(dir, "state.db")
	k, value := open(t, source), make([]byte, 64<<10)
	key := func(i int) string { return fmt.Sprintf("/registry/configmaps/%06d", i) }
	for i := range window {
		require.NoError(t, k.Put(ctx, key(i), value))
	}
	var copied atomic.Bool
	ended := make(chan int)
	go func() {
		i := 0
		for ; i < window/2 && !copied.Load(); i++ {
			assert.NoError(t, k.Put(ctx, key(i), nil))
			assert.NoError(t, k.Put(ctx, key(window+i), value))
			assert.NoError(t, k.Compact(ctx))
		}
		ended <- i
	}()
	target := filepath.Join(dir, "copy.db")
	err := sqlite.Files{}.Copy(ctx, source, target)
	copied.Store(true)
	t.Logf("%d compactions came between", <-ended)
	require.NoError(t, err)

	require.NoError(t, sqlite.Files{}.Check(ctx, target))
	keys, err := open(t, target).Keys(ctx, math.MaxInt64)
	require.NoError(t, err)
	assert.Contains(t, []int{window - 1, window}, len(keys))
}

func TestAdvance_CompactsAllEarlierRevisions(t *testing.T) {
	ctx, file := t.Context(), filepath.Join(t.TempDir(), "state.db")
	k := open(t, file)
	for _, write := range []struct{ key, value string }{{"/a", "1"}, {"/a", "2"}, {"/b", "1"}} {
		require.NoError(t, k.Put(ctx, write.key, []byte(write.value)))
	}
	require.NoError(t, k.Put(ctx, "/b", nil))
	require.NoError(t, sqlite.Files{}.Advance(ctx, file, 1000))

	require.NoError(t, k.Put(ctx, "/c", []byte("1")))
	var rows string
	require.NoError(t, k.QueryRowContext(ctx, `SELECT group_concat(concat_ws(' ', id, name, prev_revision, value), ', ' ORDER BY id) FROM kine`).Scan(&rows))
	assert.Equal(t, "1 compact_rev_key 1000, 3 /a 2 2, 1000 gap-1000 0, 1001 /c 0 1", rows)
}

func TestPeek_LeavesTheLogOfAnEmptiedFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "odd ?name#.db")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	require.NoError(t, os.WriteFile(file+"-wal", []byte("the only copy"), 0o600))
	_, err := sqlite.Files{}.Peek(t.Context(), file)
	require.NoError(t, err)
	assert.FileExists(t, file+"-wal")
}

func TestPeek_FileThatCannotBeRead_IsNotMalformed(t *testing.T) {
	_, err := sqlite.Files{}.Peek(t.Context(), t.TempDir())
	require.Error(t, err)
	assert.NotErrorIs(t, err, actions.ErrMalformed)
}

// leftByACut returns a copy of an open datastore's files, of which the index may be older.
func leftByACut(t *testing.T, live string, index []byte) string {
	file := filepath.Join(t.TempDir(), "state.db")
	for _, suffix := range []string{"", "-wal"} {
		require.NoError(t, os.WriteFile(file+suffix, read(t, live+suffix), 0o600))
	}
	require.NoError(t, os.WriteFile(file+"-shm", index, 0o600))
	return file
}

func read(t *testing.T, file string) []byte {
	content, err := os.ReadFile(file)
	require.NoError(t, err)
	return content
}

func TestPeek_ChangedByteAnywhereInTheLog_IsFound(t *testing.T) {
	live := filepath.Join(t.TempDir(), "live")
	require.NoError(t, open(t, live).Put(t.Context(), "/a", []byte("1")))
	size := len(read(t, live+"-wal"))
	for _, at := range []int{0, 9, 17, 30, 33, 41, 50, size / 2, size - 1} {
		file := leftByACut(t, live, read(t, live+"-shm"))
		log := read(t, file+"-wal")
		log[at] ^= 1
		require.NoError(t, os.WriteFile(file+"-wal", log, 0o600))
		_, err := sqlite.Files{}.Peek(t.Context(), file)
		require.ErrorIs(t, err, actions.ErrMalformed, "byte %d", at)
	}
}

func TestPeek_IndexOlderThanTheLog_IsNoDamage(t *testing.T) {
	ctx, live := t.Context(), filepath.Join(t.TempDir(), "live")
	k := open(t, live)
	require.NoError(t, k.Put(ctx, "/a", make([]byte, 64<<10)))
	index := read(t, live+"-shm")
	for _, then := range []string{"a further commit", "a log that is begun again"} {
		require.NoError(t, k.Put(ctx, then, []byte("1")))
		_, err := sqlite.Files{}.Peek(ctx, leftByACut(t, live, index))
		require.NoError(t, err, then)
		_, err = k.ExecContext(ctx, `PRAGMA wal_checkpoint(TRUNCATE)`)
		require.NoError(t, err)
	}
}
