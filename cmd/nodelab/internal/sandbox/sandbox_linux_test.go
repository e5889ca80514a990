package sandbox

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLocate_Hybrid(t *testing.T) {
	group := locate("5:rdma:/\n4:memory:/jobs/7\n3:cpu,cpuacct:/\n1:name=systemd:/a:b\n0::/\n", []*mountinfo.Info{
		{Root: "/", Mountpoint: "/c", FSType: "tmpfs", VFSOptions: "rw"},
		{Root: "/jobs", Mountpoint: "/c/memory", FSType: "cgroup", VFSOptions: "rw,memory"},
		{Root: "/", Mountpoint: "/c/cpuset", FSType: "cgroup", VFSOptions: "rw,cpuset"},
		{Root: "/", Mountpoint: "/c/cpu,cpuacct", FSType: "cgroup", VFSOptions: "rw,cpu,cpuacct"},
		{Root: "/", Mountpoint: "/c/systemd", FSType: "cgroup", VFSOptions: "rw,name=systemd"},
		{Root: "/", Mountpoint: "/c/unified", FSType: "cgroup2", VFSOptions: "rw"},
	})
	assert.Equal(t, Cgroup{
		{"memory", "/c/memory", "/c/memory/7"},
		{"cpu,cpuacct", "/c/cpu,cpuacct", "/c/cpu,cpuacct"},
		{"name=systemd", "/c/systemd", "/c/systemd/a:b"},
		{"", "/c/unified", "/c/unified"},
	}, group)

	nest, err := group.Nest()
	require.NoError(t, err)
	assert.Equal(t, group, nest)
}

func TestNest_Version2(t *testing.T) {
	for name, c := range map[string]struct{ slice, wantDir, wantRoot string }{
		"a slice delegates enough": {"cpuset cpu io memory pids", "user.slice", "memory"},
		"nothing does":             {"memory pids", ".", "+cpu +cpuset +memory +pids"},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			own := filepath.Join(root, "user.slice/shell.scope")
			require.NoError(t, os.MkdirAll(own, 0o755))
			for dir, enabled := range map[string]string{root: "memory", filepath.Dir(own): c.slice, own: ""} {
				require.NoError(t, os.WriteFile(filepath.Join(dir, "cgroup.subtree_control"), []byte(enabled), 0o644))
			}
			nest, err := Cgroup{{Mount: root, Dir: own}}.Nest()
			require.NoError(t, err)
			assert.Equal(t, filepath.Join(root, c.wantDir), nest[0].Dir)
			enabled, err := os.ReadFile(filepath.Join(root, "cgroup.subtree_control"))
			require.NoError(t, err)
			assert.Equal(t, c.wantRoot, string(enabled))
		})
	}
}

// Only the check is called, never the shutdown that it guards.
func TestDisk_DoesNotHoldAnOrdinaryDirectory(t *testing.T) {
	dir, err := os.Open(t.TempDir())
	require.NoError(t, err)
	defer dir.Close()
	image := filepath.Join(dir.Name(), "persist.img")
	require.NoError(t, os.WriteFile(image, nil, 0o600))
	assert.Error(t, Disk(image).holds(dir))
}
