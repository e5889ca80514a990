package sandbox

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestCheck_NamesEachLackWithItsRemedy(t *testing.T) {
	giving := func(err error) func() error { return func() error { return err } }
	assert.EqualError(t, check([]need{
		{"a", "get a", giving(unix.ENODEV)}, {"b", "get b", giving(nil)}, {"c", "get c", giving(unix.EPERM)}, {"d", "get d", giving(unix.EPERM)},
	}), "the lab needs a (no such device): get a\nthe lab needs c (operation not permitted): get c")
}

func TestUsable_WantsEachControllerOfTheKubelets(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(dir+"/cgroup.controllers", []byte("cpuset cpu io pids\n"), 0o644))
	unified := Hierarchy{Mount: dir, Dir: dir}
	require.EqualError(t, Cgroup{unified}.usable(), "there is no memory")
	assert.NoError(t, Cgroup{unified, {Controllers: "memory", Mount: t.TempDir(), Dir: dir}}.usable())
}
