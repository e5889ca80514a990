package files_test

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"syscall"
	"testing"
	"time"

	"github.com/spf13/afero"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/files"
)

func newFS(t *testing.T, contents map[string]string) *actionstest.FS {
	t.Helper()
	fsys := actionstest.NewFS(new(actionstest.Scheduler).NewClock(time.Unix(1e9, 0)), actionstest.NewDisk())
	for name, content := range contents {
		require.NoError(t, files.Write(fsys, name, []byte(content), 0o644))
	}
	return fsys
}

func text(fsys actions.FS, name string) string {
	content, err := files.Read(fsys, name, 1<<10)
	if err != nil {
		return "<" + errors.Unwrap(err).Error() + ">"
	}
	return string(content)
}

func TestWrite_ACutLeavesTheOldOrTheNew(t *testing.T) {
	for allowed, finished := 0, false; !finished; allowed++ {
		for seed := range uint64(20) {
			fsys, left := newFS(t, map[string]string{"/dir/file": "old"}), allowed
			finished = nil == files.Write(fsys.WithHook(func(actionstest.Effect) error {
				if left--; left < 0 {
					return syscall.EIO
				}
				return nil
			}), "/dir/file", []byte("new"), 0o644)
			fsys.Cut(actionstest.LoseSome(seed))

			if finished {
				require.Equal(t, "new", text(fsys, "/dir/file"))
			}
			require.Contains(t, []string{"old", "new"}, text(fsys, "/dir/file"), "after %d effects, seed %d", allowed, seed)
		}
	}
}

func TestWriteFunc_AFailedFillLeavesNothingBehind(t *testing.T) {
	fsys := newFS(t, map[string]string{"/dir/file": "old"})
	err := files.WriteFunc(fsys, "/dir/file", 0o644, func(io.Writer) error { return syscall.ENOSPC })
	require.ErrorIs(t, err, syscall.ENOSPC)
	names, err := files.List(fsys, "/dir")
	require.NoError(t, err)
	assert.Equal(t, []string{"/dir/file"}, names)
	assert.Equal(t, "old", text(fsys, "/dir/file"))
}

func TestEveryChangeIsDurableAndNoneIsRepeated(t *testing.T) {
	fsys := newFS(t, map[string]string{"/source": "content", "/old/name": "moved", "/doomed/deep/file": ""})
	repeatable := func(fsys actions.FS) error {
		return errors.Join(
			files.Update(fsys, "/a/b/updated", []byte("text"), 0o600), files.Mirror(fsys, "/source", "/a/mirror", 100, 0o644),
			files.Link(fsys, "/source", "/a/link"), files.MakeDir(fsys, "/x/y/z"), files.Remove(fsys, "/doomed", "/never"))
	}
	require.NoError(t, errors.Join(repeatable(fsys), files.Rename(fsys, "/old/name", "/a/name"),
		files.Append(fsys, "/a/log", "one,"), files.Append(fsys, "/a/log", "two")))
	fsys.Cut(actionstest.LoseAll())

	for name, want := range map[string]string{"/a/b/updated": "text", "/a/mirror": "content", "/a/link": "content", "/a/name": "moved", "/a/log": "one,two"} {
		assert.Equal(t, want, text(fsys, name), name)
	}
	assert.True(t, files.Present(fsys, "/x/y/z"))
	assert.False(t, files.Present(fsys, "/doomed") || files.Present(fsys, "/old/name"))
	assert.NoError(t, repeatable(fsys.WithHook(func(e actionstest.Effect) error {
		if e.Op == "sync" {
			return nil
		}
		return errors.New(e.Op + " " + e.Path)
	})))
}

func TestRead_RefusesWhatIsTooLargeOrNoFile(t *testing.T) {
	fsys := newFS(t, map[string]string{"/dir/file": "12345"})
	_, err := files.Read(fsys, "/dir/file", 4)
	require.ErrorIs(t, err, files.ErrTooLarge)
	_, err = files.Read(fsys, "/dir", 4)
	require.EqualError(t, err, "/dir: not a regular file")
	tail, err := files.Tail(fsys, "/dir/file", 2)
	require.NoError(t, err)
	assert.Equal(t, "45", string(tail))
}

func TestEmpty_CrossesNoMountPointAndFollowsNoLink(t *testing.T) {
	fsys := newFS(t, map[string]string{"/lib/pods/file": "", "/lib/kept": "", "/lib/other": "", "/volume/data": "user's"})
	require.NoError(t, errors.Join(fsys.Mkdir("/lib/pods/mount", 0o755), fsys.Bind("/volume", "/lib/pods/mount"), fsys.Symlink("/volume", "/lib/link")))
	require.NoError(t, files.Empty(fsys, "/lib", "/lib/kept"))

	var left []string
	require.NoError(t, afero.Walk(fsys, "/lib", func(name string, _ fs.FileInfo, err error) error {
		left = append(left, name)
		return err
	}))
	assert.Equal(t, []string{"/lib", "/lib/kept", "/lib/pods", "/lib/pods/mount", "/lib/pods/mount/data"}, left)
}

func TestCopy_IsFaithfulAndDurable(t *testing.T) {
	fsys := newFS(t, map[string]string{"/lib/key": "secret", "/lib/skipped": "", "/volume/data": "user's", "/copy/key": "stale"})
	key := actions.Inode{Mode: 0o640, UID: 7, GID: 8, ModTime: time.Unix(12345, 0), Xattrs: map[string][]byte{"user.label": []byte("x")}}
	require.NoError(t, errors.Join(
		fsys.SetInode("/lib/key", key), fsys.Link("/lib/key", "/lib/twin"), fsys.Symlink("key", "/lib/link"),
		fsys.Mknod("/lib/pipe", fs.ModeNamedPipe|0o600, 0), fsys.Mkdir("/lib/mount", 0o755), fsys.Bind("/volume", "/lib/mount")))

	for range 2 {
		require.NoError(t, files.Copy(t.Context(), fsys, "/lib", "/copy", "/lib/skipped"))
	}
	fsys.Cut(actionstest.LoseAll())

	copied, err := fsys.Inode("/copy/key")
	require.NoError(t, err)
	twin, _ := fsys.Inode("/copy/twin")
	pipe, _ := fsys.Inode("/copy/pipe")
	target, _ := fsys.Readlink("/copy/link")
	key.Number, key.Links = twin.Number, 2
	assert.Equal(t, key, copied)
	assert.Equal(t, "secret", text(fsys, "/copy/key"))
	assert.Equal(t, fs.ModeNamedPipe, pipe.Mode.Type())
	assert.Equal(t, "key", target)
	assert.True(t, files.Present(fsys, "/copy/mount"))
	assert.False(t, files.Present(fsys, "/copy/mount/data") || files.Present(fsys, "/copy/skipped"))
}

func TestCopy_StopsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	assert.ErrorIs(t, files.Copy(ctx, newFS(t, map[string]string{"/lib/file": ""}), "/lib", "/copy"), context.Canceled)
}
