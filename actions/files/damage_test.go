package files_test

import (
	"context"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/files"
)

func TestUnreadable_TellsOneFileFromItsDisk(t *testing.T) {
	actionstest.Run(t, func(_ context.Context, clock *actionstest.Clock) {
		disk := actionstest.NewDisk()
		fsys := actionstest.NewFS(clock, disk)
		require.NoError(t, files.Write(fsys, "/d/f", []byte("text"), 0o600))

		disk.Fail(syscall.EIO)
		_, err := files.Read(fsys, "/d/f", 10)
		assert.False(t, files.Unreadable(fsys, "/d/f", err), "while the disk fails")
		disk.Fail(nil)
		assert.False(t, files.Unreadable(fsys, "/d/f", err), "once it is back")

		for _, errno := range []syscall.Errno{syscall.EIO, syscall.EACCES} {
			require.NoError(t, fsys.Spoil("/d/f", errno))
			_, err = files.Read(fsys, "/d/f", 10)
			assert.True(t, files.Unreadable(fsys, "/d/f", err), errno)
		}
		left, _ := files.List(fsys, "/d")
		assert.Equal(t, []string{"/d/f"}, left)
	})
}

func TestSalvage_CopiesATreeAroundAnUnreadableFile(t *testing.T) {
	actionstest.Run(t, func(ctx context.Context, clock *actionstest.Clock) {
		fsys := actionstest.NewFS(clock, actionstest.NewDisk())
		for _, name := range []string{"/d/bad", "/d/good"} {
			require.NoError(t, files.Write(fsys, name, []byte("text"), 0o600))
		}
		require.NoError(t, fsys.Spoil("/d/bad", syscall.EIO))
		require.ErrorIs(t, files.Copy(ctx, fsys, "/d", "/copy"), syscall.EIO)
		require.NoError(t, files.Salvage(ctx, fsys, "/d", "/copy"))
		for name, want := range map[string]string{"/copy/bad": "\x00\x00\x00\x00", "/copy/good": "text"} {
			have, _ := fsys.Read(name)
			assert.Equal(t, want, have)
		}
	})
}

func TestSample_SeesEitherEndAndTheSize(t *testing.T) {
	actionstest.Run(t, func(_ context.Context, clock *actionstest.Clock) {
		fsys, body, seen := actionstest.NewFS(clock, actionstest.NewDisk()), strings.Repeat("x", 10_000), map[string]bool{}
		for _, content := range []string{"", "a", "b", body, "a" + body, body + "a", body + "x"} {
			require.NoError(t, files.Write(fsys, "/f", []byte(content), 0o600))
			sample, err := files.Sample(fsys, "/f")
			require.NoError(t, err)
			assert.False(t, seen[sample])
			seen[sample] = true
		}
	})
}
