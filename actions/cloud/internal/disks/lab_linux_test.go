//go:build lab

package disks_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/disks"
	"github.com/nodefsm/nodefsm/actions/system"
)

// tools runs the real blkid and mkfs.ext4 on an image file, and only notes a mount.
type tools struct {
	actions.Launcher
	ran       []string
	interrupt func()
}

func (l *tools) Run(ctx context.Context, c actions.Command) ([]byte, error) {
	l.ran = append(l.ran, c.Path)
	switch {
	case c.Path == "mount":
		return nil, nil
	case c.Path == "mkfs.ext4" && l.interrupt != nil:
		l.interrupt()
		return nil, errors.New("interrupted")
	}
	return l.Launcher.Run(ctx, c)
}

func TestMount_FormatsOnlyWhatIsBlank(t *testing.T) {
	var disk disks.Disk
	fill := func(content string) {
		require.NoError(t, os.WriteFile(disk.Device, []byte(content), 0o600))
		require.NoError(t, os.Truncate(disk.Device, 16<<20))
	}
	replace := func(content string) {
		dir := t.TempDir()
		disk = disks.Disk{Device: dir + "/image", Dir: dir + "/mnt"}
		fill(content)
	}
	mount := func(interrupt func()) ([]string, error) {
		host := system.New(system.Config{RunDir: t.TempDir()})
		l := &tools{Launcher: host.Launcher, interrupt: interrupt}
		host.Launcher = l
		err := disk.Mount(t.Context(), host)
		return l.ran, err
	}
	expect := func(want ...string) {
		t.Helper()
		ran, err := mount(nil)
		require.NoError(t, err)
		assert.Equal(t, want, ran)
	}

	replace("")
	expect("blkid", "mkfs.ext4", "mount")
	expect("blkid", "mount")

	replace("")
	_, err := mount(func() { fill("half a file system") })
	require.Error(t, err)
	expect("blkid", "mkfs.ext4", "mount")

	// Once whole, a disk whose superblock is lost is not taken for that half.
	fill("somebody's data")
	ran, err := mount(nil)
	require.ErrorContains(t, err, "holds data but no known file system")
	assert.Equal(t, []string{"blkid"}, ran)

	replace("")
	require.NoError(t, exec.Command("mkswap", disk.Device).Run())
	expect("blkid", "mount")

	require.NoError(t, os.Remove(disk.Device))
	ran, err = mount(nil)
	require.ErrorIs(t, err, os.ErrNotExist)
	assert.Empty(t, ran)
}
