package system

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/spf13/afero"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/nodefsm/nodefsm/actions"
)

func TestFS_LinksStayBelowTheRoot(t *testing.T) {
	root, outside := t.TempDir(), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(outside, "f"), []byte("outside"), 0o600))
	files := NewFS(root)
	require.NoError(t, files.MkdirAll(outside+"/sub", 0o700))
	require.NoError(t, afero.WriteFile(files, outside+"/f", []byte("inside"), 0o600))
	require.NoError(t, files.Symlink(outside, "/absolute"))
	require.NoError(t, files.Symlink("../../../../../.."+outside, "/climbing"))
	require.NoError(t, files.Symlink("absolute/sub", "/chained"))
	require.NoError(t, files.Symlink(outside+"/f", "/last"))

	for _, name := range []string{"/absolute/f", "/climbing/f", "/chained/../f", "/last", "/../../../.." + outside + "/f"} {
		content, err := afero.ReadFile(files, name)
		require.NoError(t, err, name)
		assert.Equal(t, "inside", string(content), name)
	}

	require.NoError(t, files.Symlink(outside+"/new", "/dangling"))
	require.NoError(t, afero.WriteFile(files, "/dangling", nil, 0o600))
	assert.FileExists(t, root+outside+"/new")
	assert.NoFileExists(t, outside+"/new")

	require.NoError(t, files.RemoveAll("/absolute"))
	assert.FileExists(t, root+outside+"/f", "only the link goes")
	target, err := files.Readlink("/last")
	require.NoError(t, err)
	assert.Equal(t, outside+"/f", target)

	require.NoError(t, files.Symlink("/loop", "/loop"))
	_, err = files.Stat("/loop")
	require.ErrorIs(t, err, unix.ELOOP)
	require.ErrorIs(t, files.Chmod("/loop", 0), unix.ELOOP)
}

func TestFS_Operations(t *testing.T) {
	for name, view := range map[string]func(dir string) (actions.FS, string){
		"host": func(dir string) (actions.FS, string) { return NewFS("/"), dir },
		"copy": func(dir string) (actions.FS, string) { return NewFS(dir), "" },
	} {
		t.Run(name, func(t *testing.T) {
			files, top := view(t.TempDir())
			dir := top + "/d"
			require.NoError(t, files.Mkdir(dir, 0o700))
			temp, err := afero.TempFile(files, dir, "")
			require.NoError(t, err)
			require.NoError(t, temp.Close())
			require.NoError(t, files.Rename(temp.Name(), dir+"/a"))
			require.NoError(t, files.Link(dir+"/a", dir+"/b"))
			require.NoError(t, files.Symlink(dir, dir+"/self"))
			require.NoError(t, files.Mknod(dir+"/pipe", fs.ModeNamedPipe|0o600, 0))
			require.ErrorIs(t, files.Mknod(dir+"/plain", 0o600, 0), unix.EINVAL)
			require.NoError(t, files.SyncAll(dir))

			types := map[string]fs.FileMode{}
			require.NoError(t, afero.Walk(files, dir, func(name string, info fs.FileInfo, err error) error {
				types[filepath.Base(name)] = info.Mode().Type()
				return err
			}))
			assert.Equal(t, map[string]fs.FileMode{"d": fs.ModeDir, "a": 0, "b": 0, "self": fs.ModeSymlink, "pipe": fs.ModeNamedPipe}, types)

			inode, err := files.Inode(dir + "/b")
			require.NoError(t, err)
			assert.EqualValues(t, 2, inode.Links)
			require.NoError(t, files.Remove(dir+"/a"))
			_, err = files.Open(dir + "/a")
			assert.True(t, os.IsNotExist(err))

			space, err := files.Space(dir)
			require.NoError(t, err)
			assert.Positive(t, space.Free)
			assert.LessOrEqual(t, space.Free, space.Total)
		})
	}
}

func TestFS_SetInode(t *testing.T) {
	files := NewFS(t.TempDir())
	require.NoError(t, afero.WriteFile(files, "/file", nil, 0o600))
	require.NoError(t, files.Symlink("/file", "/link"))
	want, err := files.Inode("/file")
	require.NoError(t, err)
	want.Mode, want.ModTime = fs.ModeSetuid|0o751, time.Unix(1e9, 123456789)
	require.NoError(t, files.SetInode("/file", want))

	link, err := files.Inode("/link")
	require.NoError(t, err)
	link.ModTime = time.Unix(5e8, 0)
	require.NoError(t, files.SetInode("/link", link))
	for name, want := range map[string]actions.Inode{"/file": want, "/link": link} {
		got, err := files.Inode(name)
		require.NoError(t, err)
		assert.Equal(t, want, got, name)
	}

	want.Xattrs = map[string][]byte{"user.a": {0, 1}, "user.empty": {}}
	requirePermitted(t, files.SetInode("/file", want))
	got, err := files.Inode("/file")
	require.NoError(t, err)
	assert.Subset(t, got.Xattrs, want.Xattrs)
}

func TestFS_MountPoints(t *testing.T) {
	if !isolated(t) {
		return
	}
	root := t.TempDir()
	point := filepath.Join(root, "pod volume")
	require.NoError(t, os.Mkdir(point, 0o700))
	bind(t, t.TempDir(), point)

	points, err := NewFS(root).MountPoints()
	require.NoError(t, err)
	assert.Equal(t, []string{"/", "/pod volume"}, points)
	points, err = NewFS("/").MountPoints()
	require.NoError(t, err)
	assert.Subset(t, points, []string{"/", "/proc", point})
}

func bind(t *testing.T, source, target string) {
	requirePermitted(t, unix.Mount(source, target, "", unix.MS_BIND, ""))
	t.Cleanup(func() { assert.NoError(t, unix.Unmount(target, unix.MNT_DETACH)) })
}
