package actionstest_test

import (
	"io/fs"
	"maps"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/spf13/afero"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
)

func mount(disk *actionstest.Volume) *actionstest.FS {
	return actionstest.NewFS(new(actionstest.Scheduler).NewClock(time.Time{}), disk)
}

func write(t *testing.T, files actions.FS, name, text string) {
	t.Helper()
	require.NoError(t, afero.WriteFile(files, name, []byte(text), 0o644))
}

func fsync(t *testing.T, files actions.FS, name string) {
	t.Helper()
	f, err := files.Open(name)
	require.NoError(t, err)
	require.NoError(t, f.Sync())
}

func read(files actions.FS, name string) string {
	data, err := afero.ReadFile(files, name)
	if err != nil {
		return "missing"
	}
	return string(data)
}

// outcomes returns everything that a cut can leave at name.
func outcomes(disk *actionstest.Volume, name string) []string {
	seen := map[string]bool{}
	for seed := range uint64(200) {
		files := mount(disk.Clone())
		files.Cut(actionstest.LoseSome(seed))
		seen[read(files, name)] = true
	}
	return slices.Sorted(maps.Keys(seen))
}

func TestCut_LeavesWhatTheSyncsAllow(t *testing.T) {
	disk := actionstest.NewDisk()
	files := mount(disk)
	write(t, files, "/f", "old")
	assert.Equal(t, []string{"", "missing", "o", "ol", "old"}, outcomes(disk, "/f"))
	fsync(t, files, "/f")
	assert.Equal(t, []string{"missing", "old"}, outcomes(disk, "/f"))
	assert.False(t, files.Durable("/f"))
	fsync(t, files, "/")
	assert.Equal(t, []string{"old"}, outcomes(disk, "/f"))
	assert.True(t, files.Durable("/f"))

	write(t, files, "/tmp", "new")
	fsync(t, files, "/tmp")
	require.NoError(t, files.Rename("/tmp", "/f"))
	assert.Equal(t, []string{"new", "old"}, outcomes(disk, "/f"))
	fsync(t, files, "/")
	assert.Equal(t, []string{"new"}, outcomes(disk, "/f"))

	log, err := files.OpenFile("/f", os.O_WRONLY|os.O_APPEND, 0)
	require.NoError(t, err)
	_, err = log.WriteString("er")
	require.NoError(t, err)
	assert.Equal(t, []string{"new", "newe", "newer"}, outcomes(disk, "/f"))

	require.NoError(t, files.SyncAll("/"))
	require.NoError(t, files.Remove("/f"))
	assert.Equal(t, []string{"missing", "newer"}, outcomes(disk, "/f"))
}

func TestCut_HarshLosses(t *testing.T) {
	disk := actionstest.NewDisk()
	write(t, mount(disk), "/f", "old")
	disk.Sync()
	write(t, mount(disk), "/f", "new")
	for want, loss := range map[string]actionstest.Loss{"old": actionstest.LoseAll(), "": actionstest.LoseData()} {
		files := mount(disk.Clone())
		files.Cut(loss)
		assert.Equal(t, want, read(files, "/f"))
	}
	assert.Equal(t, "new", read(mount(disk), "/f"), "the clones are independent")

	write(t, mount(disk), "/f", "old")
	assert.Contains(t, outcomes(disk, "/f"), "", "rewriting the same bytes is no safer")
}

func TestCut_SyncedFileGoesWithItsUnsyncedDirectory(t *testing.T) {
	files := mount(actionstest.NewDisk())
	require.NoError(t, files.Mkdir("/d", 0o755))
	write(t, files, "/d/f", "text")
	fsync(t, files, "/d/f")
	fsync(t, files, "/d")
	assert.False(t, files.Durable("/d/f"))
	files.Cut(actionstest.LoseAll())
	assert.Equal(t, "missing", read(files, "/d/f"))
}

func TestMounts(t *testing.T) {
	files := mount(actionstest.NewDisk())
	for _, dir := range []string{"/run", "/vault", "/lib"} {
		require.NoError(t, files.Mkdir(dir, 0o755))
	}
	require.NoError(t, files.Mount("/run", actionstest.NewTmpfs()))
	require.NoError(t, files.Bind("/vault", "/lib"))
	write(t, files, "/run/f", "volatile")
	write(t, files, "/lib/f", "durable")
	require.ErrorIs(t, files.Rename("/lib/f", "/vault/g"), syscall.EXDEV)
	require.ErrorIs(t, files.Remove("/lib"), syscall.EBUSY)
	points, err := files.MountPoints()
	require.NoError(t, err)
	assert.Equal(t, []string{"/", "/run", "/lib"}, points)

	require.NoError(t, files.SyncAll("/run"))
	require.NoError(t, files.SyncAll("/lib"))
	files.Cut(actionstest.LoseAll())
	assert.Equal(t, "missing", read(files, "/run/f"))
	assert.Equal(t, "missing", read(files, "/lib/f"))
	assert.Equal(t, "durable", read(files, "/vault/f"))
}

func TestVolume_FullAndFailing(t *testing.T) {
	disk := actionstest.NewDisk()
	files := mount(disk)
	disk.SetFree(3)
	require.ErrorIs(t, afero.WriteFile(files, "/f", []byte("too long"), 0o644), syscall.ENOSPC)
	assert.Equal(t, "too", read(files, "/f"))
	require.ErrorIs(t, files.Mkdir("/d", 0o755), syscall.ENOSPC)
	require.NoError(t, files.Remove("/f"))
	write(t, files, "/g", "fit")

	disk.Fail(syscall.EIO)
	_, err := afero.ReadFile(files, "/g")
	require.ErrorIs(t, err, syscall.EIO)
	require.ErrorIs(t, files.Remove("/g"), syscall.EIO)
}

func TestWithHook_SeesAndRefusesEffects(t *testing.T) {
	files := mount(actionstest.NewDisk())
	var seen []string
	hooked := files.WithHook(func(e actionstest.Effect) error {
		seen = append(seen, e.Op+" "+e.Path)
		if e.Op == "remove" {
			return fs.ErrPermission
		}
		return nil
	})
	write(t, hooked, "/f", "text")
	require.ErrorIs(t, hooked.Remove("/f"), fs.ErrPermission)
	assert.Equal(t, "text", read(hooked, "/f"))
	require.NoError(t, files.Remove("/f"))
	assert.Equal(t, []string{"create /f", "write /f", "remove /f"}, seen)
}

func TestWatch_SeesAPathThatAppearsLater(t *testing.T) {
	files := mount(actionstest.NewDisk())
	var changed actions.Signal
	require.NoError(t, files.Watch(t.Context(), []string{"/a/b"}, &changed))
	notifies := func(change func()) bool {
		before := changed.Next()
		change()
		return before != changed.Next()
	}
	assert.True(t, notifies(func() { require.NoError(t, files.MkdirAll("/a/b/c", 0o755)) }))
	assert.True(t, notifies(func() { write(t, files, "/a/b/f", "text") }))
	assert.False(t, notifies(func() { write(t, files, "/a/b/c/f", "text") }))
	assert.False(t, notifies(func() { write(t, files, "/a/bb", "text") }))
}
