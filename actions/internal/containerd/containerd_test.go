package containerd_test

import (
	"archive/tar"
	"io/fs"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/containerd"
)

const app = "docker.io/library/app:1"

// large does not compress to a small blob.
func large() string {
	content := make([]byte, 300<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	return string(content)
}

func oneProgram(content string) []file { return []file{program("app", content)} }

// synced returns a store in use, with one image.
func synced(t *testing.T, layers ...[]file) (*rig, image) {
	r := newRig(t)
	i := r.pull(app, layers...)
	require.NoError(t, r.SyncLayers(t.Context()))
	return r, i
}

func (r *rig) checkApp() error { return r.CheckImages(r.t.Context(), []string{"app"}) }

func (r *rig) mend() []string {
	r.t.Helper()
	changed, err := r.MendImages(r.t.Context())
	require.NoError(r.t, err)
	return changed
}

func TestCheckRecords_EachDatabaseDamagedInEachWay(t *testing.T) {
	require.NoError(t, newRig(t).CheckRecords(t.Context()), "there is no store yet")
	for _, db := range []string{metaDB, overlayDB} {
		for name, harm := range map[string]func(*rig){
			"emptied": func(r *rig) { r.write(db, "") },
			"deleted": func(r *rig) { require.NoError(t, r.fs.Remove(db)) },
			"cut off": func(r *rig) { r.write(db, r.text(db)[:9000]) },
			"zeroes":  func(r *rig) { r.write(db, r.text(db)[:8192]+strings.Repeat("\x00", 1<<16)) },
		} {
			r, _ := synced(t, oneProgram("a"))
			require.NoError(t, r.CheckRecords(t.Context()))
			harm(r)
			assert.Equal(t, db, r.damaged(r.CheckRecords(t.Context())), name)
		}
	}
	r, _ := synced(t)
	const native = "/root/io.containerd.snapshotter.v1.native/metadata.db"
	r.write(native, "noise")
	assert.Equal(t, native, r.damaged(r.CheckRecords(t.Context())))
}

func TestMendImages_GivesALayerBackAllThatItsBlobHas(t *testing.T) {
	privileged := program("bin/ping", "ping")
	privileged.Mode, privileged.Uid, privileged.PAXRecords = 0o4755, 7, map[string]string{
		"SCHILY.xattr.security.capability": "raw", "SCHILY.xattr.trusted.overlay.redirect": "/etc",
	}
	entries := []file{
		special(tar.TypeDir, "./bin/", ""), program("bin/app", "older"), program("bin/app", large()), privileged, program("bin/empty", ""),
		special(tar.TypeLink, "bin/alias", "bin/app"), special(tar.TypeLink, "bin/lost", "bin/app"), special(tar.TypeSymlink, "sbin", "bin"),
		program(".wh.gone", ""),
	}
	r, i := synced(t, entries, entries, entries)
	require.NoError(t, r.checkApp())
	assert.Empty(t, r.mend())

	for _, dir := range i.dirs {
		r.write(dir+"/bin/app", large()[1:]+"x")
		require.NoError(t, files.Remove(r.fs, dir+"/bin/ping", dir+"/bin/lost", dir+"/sbin"))
		require.NoError(t, r.CheckImages(t.Context(), []string{"other/app:1", containerd.SandboxImage}), "only suspects are read")
		assert.Equal(t, dir+"/bin/app", r.damaged(r.CheckImages(t.Context(), []string{"app:2@sha256:0123"})))

		assert.Len(t, r.mend(), 4)
		r.fs.Cut(actionstest.LoseAll())
		require.NoError(t, r.checkApp())
		assert.Equal(t, large()+large(), r.text(dir+"/sbin/alias")+r.text(dir+"/bin/lost"))
		inode, err := r.fs.Inode(dir + "/bin/ping")
		require.NoError(t, err)
		assert.Equal(t, []any{fs.ModeSetuid | 0o755, 7, map[string][]byte{"security.capability": []byte("raw")}}, []any{inode.Mode, inode.UID, inode.Xattrs})
	}
	assert.Empty(t, r.ran, "nothing is fetched")
}

func TestMendImages_FollowsNoLinkOfAnImage(t *testing.T) {
	r := newRig(t)
	r.write("/etc/passwd", "")
	i := r.pull(app, []file{
		special(tar.TypeSymlink, "out", "/etc"), program("out/passwd", "the image's"), program("shadow", "the image's"),
		program("usr/lib/c", "older"), special(tar.TypeSymlink, "lib", "usr/lib"), program("lib/c", "newer"),
	})
	r.write("/etc/passwd", "the host's")
	require.NoError(t, r.fs.Remove(i.dirs[0]+"/shadow"))
	require.NoError(t, r.fs.Symlink("/etc/passwd", i.dirs[0]+"/shadow"))

	assert.Equal(t, []string{i.dirs[0] + "/shadow"}, r.mend())
	assert.Equal(t, "the host's", r.text("/etc/passwd"))
	assert.Equal(t, "newer", r.text(i.dirs[0]+"/usr/lib/c"))
}

func TestMendImages_RemovesADamagedBlobAndOnlyTheImagesThatNeedIt(t *testing.T) {
	for name, c := range map[string]struct {
		blob    func(image) string
		removes []string
	}{
		"index":    {func(i image) string { return i.index }, []string{"images rm " + app}},
		"manifest": {func(i image) string { return i.manifest }, []string{"images rm " + app}},
		"config":   {func(i image) string { return i.config }, []string{"images rm " + app}},
		"layer":    {func(i image) string { return i.blobs[0] }, nil},
	} {
		r, i := synced(t, oneProgram(large()))
		r.pull("docker.io/library/other:1", oneProgram("other"))
		blob := c.blob(i)
		rotten := []byte(r.text(blobFile(blob)))
		rotten[len(rotten)/2] ^= 1
		r.write(blobFile(blob), string(rotten))

		assert.Equal(t, blobFile(blob), r.damaged(r.checkApp()), name)
		r.mend()
		assert.Equal(t, append(c.removes, "content rm "+blob), r.ran, name)
		assert.False(t, files.Present(r.fs, blobFile(blob)), name)
		assert.Equal(t, large(), r.text(i.dirs[0]+"/app"), "%s: nothing is taken from a damaged blob", name)
	}
}

func TestCheckImages_ALayerWithNoBlob(t *testing.T) {
	r, i := synced(t, []file{program("app", large()), program("stub", "")})
	delete(r.records[metaDB], "v1 k8s.io content blob "+i.blobs[0]+" size")
	r.commit()
	require.NoError(t, r.checkApp(), "an empty program can be meant")
	r.write(i.dirs[0]+"/app", "")
	assert.Contains(t, r.damaged(r.checkApp()), i.dirs[0])
}

func TestCheckImages_AFailingDiskIsNoDamage(t *testing.T) {
	r, _ := synced(t, oneProgram("a"))
	r.disk.Fail(syscall.EIO)
	require.ErrorIs(t, r.checkApp(), syscall.EIO)
}

func TestFinishLayers_ReadsOnlyThoseThatWereNotSynced(t *testing.T) {
	r := newRig(t)
	finish := func() []string {
		mended, err := r.FinishLayers(t.Context())
		require.NoError(t, err)
		return mended
	}
	assert.Empty(t, finish())
	old := r.pull(app, oneProgram("old"))
	require.NoError(t, r.SyncLayers(t.Context()))
	assert.True(t, r.fs.Durable(old.dirs[0]+"/app"))

	unfinished := r.pull("", oneProgram("new"))
	r.write(old.dirs[0]+"/app", "")
	r.write(unfinished.dirs[0]+"/app", "")
	assert.Equal(t, []string{unfinished.dirs[0] + "/app"}, finish())
	r.fs.Cut(actionstest.LoseAll())
	assert.Equal(t, "new", r.text(unfinished.dirs[0]+"/app"))
}

func TestFinishLayers_LeavesAnAdoptedStoreToTheFirstCheck(t *testing.T) {
	r := newRig(t)
	i := r.pull(app, oneProgram("a"))
	r.write(i.dirs[0]+"/app", "")
	mended, err := r.FinishLayers(t.Context())
	require.NoError(t, err)
	assert.Empty(t, mended)
	assert.Equal(t, i.dirs[0]+"/app", r.damaged(r.CheckImages(t.Context(), nil)))
}

func TestEndContainers_TouchesOnlyThoseOfItsOwnContainerd(t *testing.T) {
	const task = "/state/io.containerd.runtime.v2.task/k8s.io/pod"
	r := newRig(t)
	r.write(task+"/config.json", `{"linux":{"namespaces":[{"type":"pid"},{"type":"network","path":"/var/run/netns/cni-ours"}]}}`)
	r.write("/proc/7/cmdline", "/usr/bin/containerd-shim-runc-v2\x00-id\x00pod\x00-address\x00/state/sock\x00")
	r.write("/proc/8/cmdline", "/usr/bin/containerd-shim-runc-v2\x00-id\x00pillar\x00-address\x00/run/containerd/containerd.sock\x00")
	r.write("/proc/9/cmdline", "ctr\x00-address\x00/state/sock\x00")
	for _, dir := range []string{task + "/rootfs", task + "/rootfs/data", "/run/netns/cni-ours", "/run/netns/cni-other", "/var/lib/kubelet/pods/volume"} {
		require.NoError(t, r.fs.MkdirAll(dir, 0o755))
		require.NoError(t, r.fs.Mount(dir, actionstest.NewTmpfs()))
	}
	require.NoError(t, r.EndContainers(t.Context(), "runc"))
	assert.Equal(t, []string{
		"runc --root /run/containerd/runc/k8s.io delete --force pod", `/bin/sh -c kill -KILL "$0" 7`,
		"umount -l " + task + "/rootfs/data", "umount -l " + task + "/rootfs", "umount -l /run/netns/cni-ours",
	}, r.ran)
	alive, err := r.HasContainers()
	require.NoError(t, err)
	assert.False(t, alive)
}
