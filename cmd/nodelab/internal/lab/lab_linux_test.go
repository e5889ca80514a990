package lab

import (
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/release"
)

func read(t *testing.T, elem ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(elem...))
	require.NoError(t, err)
	return string(text)
}

func TestCopyTree_ReplacesLinksToFilesAndFollowsLinksToDirectories(t *testing.T) {
	root := t.TempDir()
	require.NoError(t, writeText(root+"/usr/bin/nodelab", "the lab"))
	require.NoError(t, link("nodelab", root+"/usr/bin/reboot"))
	require.NoError(t, link("usr/bin", root+"/bin"))

	require.NoError(t, copyTree(fstest.MapFS{
		"bin/reboot": {Data: []byte("mine"), Mode: 0o555},
		"bin/halt":   {Data: []byte("reboot"), Mode: fs.ModeSymlink},
	}, root))
	assert.Equal(t, "the lab", read(t, root, "usr/bin/nodelab"))
	assert.Equal(t, "mine", read(t, root, "usr/bin/halt"))
	info, err := os.Lstat(root + "/usr/bin/reboot")
	require.NoError(t, err)
	assert.Equal(t, fs.FileMode(0o700), info.Mode()&(fs.ModeType|0o700))
}

func TestStageK3s_IsTheOnlyRelease(t *testing.T) {
	dir, binary := t.TempDir(), filepath.Join(t.TempDir(), "k3s")
	require.NoError(t, writeText(filepath.Join(dir, builtInK3s, "k3s"), "stand-in"))
	require.NoError(t, os.WriteFile(binary, []byte("#!/bin/sh\necho 'k3s version v1.34.3+k3s1 (48ffa7b6)'"), 0o755))
	digest, err := release.Digest(binary)
	require.NoError(t, err)

	version, err := stageK3s(t.Context(), binary, dir)
	require.NoError(t, err)
	assert.Equal(t, "v1.34.3+k3s1", version)
	assert.Contains(t, read(t, dir, version, "sha256sum-"+runtime.GOARCH+".txt"), digest+"  k3s")
	assert.NoDirExists(t, filepath.Join(dir, builtInK3s))
}

func TestLab_NotUp(t *testing.T) {
	l := Lab{Dir: t.TempDir()}
	require.NoError(t, writeText(filepath.Join(l.Dir, "notes"), "mine"))
	assert.ErrorIs(t, l.Cut("node1"), errNoLab)
	assert.ErrorIs(t, l.DeleteCluster(), errNoLab)
	assert.NoError(t, l.Down(t.Context()))
	assert.Equal(t, "mine", read(t, l.Dir, "notes"))
}
