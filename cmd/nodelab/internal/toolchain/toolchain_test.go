//go:build unix

package toolchain

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func fakePrograms(t *testing.T, dir, version string, names ...string) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(dir, 0o755))
	for _, name := range names {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\necho Kubernetes "+version+"\n"), 0o755))
	}
	return dir
}

func TestFindKubernetes_TakesPathOnlyWhole(t *testing.T) {
	cache := t.TempDir()
	cached := fakePrograms(t, filepath.Join(cache, "kubernetes-"+kubernetesVersion, "bin"), "", kubernetesPrograms()...)
	whole := fakePrograms(t, t.TempDir(), "v1.34.9", kubernetesPrograms()...)
	for path, want := range map[string]string{
		whole: whole,
		fakePrograms(t, t.TempDir(), "v1.34.9", "kubectl"):               cached,
		fakePrograms(t, t.TempDir(), "v1.35.0", kubernetesPrograms()...): cached,
	} {
		t.Setenv("PATH", path)
		tools, err := findKubernetes(t.Context(), cache, io.Discard)
		require.NoError(t, err)
		assert.Equal(t, filepath.Join(want, "kubectl"), tools["kubectl"])
	}
}

func TestSystem_NamesWhatIsMissing(t *testing.T) {
	t.Setenv("PATH", fakePrograms(t, t.TempDir(), "", "containerd", "containerd-shim-runc-v2", "ctr", "ip", "iptables"))
	_, err := system()
	assert.ErrorContains(t, err, "not installed: runc, busybox, mkfs.ext4")
}

func TestFromReleases(t *testing.T) {
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	entries := tar.NewWriter(compressor)
	for _, name := range []string{"etcd-v3/README.md", "etcd-v3/etcd"} {
		require.NoError(t, entries.WriteHeader(&tar.Header{Name: name}))
	}
	require.NoError(t, entries.Close())
	require.NoError(t, compressor.Close())
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(packed.Bytes()) }))
	defer server.Close()

	bin, digest := t.TempDir(), fmt.Sprintf("%x", sha256.Sum256(packed.Bytes()))
	require.NoError(t, fromReleases(t.Context(), []archive{{server.URL, sha256.New, digest}}, bin, io.Discard))
	assert.FileExists(t, filepath.Join(bin, "etcd"))
	assert.NoFileExists(t, filepath.Join(bin, "README.md"))

	err := fromReleases(t.Context(), []archive{{server.URL, sha256.New, "00"}}, t.TempDir(), io.Discard)
	assert.ErrorContains(t, err, "digest is "+digest)
}

func TestFindKine(t *testing.T) {
	cache := t.TempDir()
	t.Setenv("PATH", t.TempDir())
	_, err := FindKine(cache)
	require.ErrorContains(t, err, "install-deps.sh")

	for _, dir := range []string{os.Getenv("PATH"), filepath.Join(cache, "kine-"+kineVersion)} {
		found, err := FindKine(filepath.Dir(fakePrograms(t, dir, "", "kine")))
		require.NoError(t, err)
		assert.Equal(t, filepath.Join(dir, "kine"), found)
	}

	script, err := os.ReadFile("../../install-deps.sh")
	require.NoError(t, err)
	assert.Contains(t, string(script), "\nkine_version="+kineVersion+"\n")
}
