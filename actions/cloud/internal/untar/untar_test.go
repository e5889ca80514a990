package untar_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"io/fs"
	"strings"
	"testing"

	"github.com/spf13/afero"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/untar"
)

// pack takes lines like "dir/", "file", "symlink -> target", "hard => target"
// and "fifo|". A file holds its own name.
func pack(listing string) []byte {
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	w := tar.NewWriter(zipped)
	for line := range strings.SplitSeq(listing, "\n") {
		header := &tar.Header{Name: line, Mode: 0o4777, Size: int64(len(line))}
		if name, target, ok := strings.Cut(line, " -> "); ok {
			header = &tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}
		} else if name, target, ok := strings.Cut(line, " => "); ok {
			header = &tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target}
		} else if strings.HasSuffix(line, "/") {
			header = &tar.Header{Typeflag: tar.TypeDir, Name: line}
		} else if strings.HasSuffix(line, "|") {
			header = &tar.Header{Typeflag: tar.TypeFifo, Name: line}
		}
		if w.WriteHeader(header) == nil {
			_, _ = w.Write([]byte(line)[:header.Size])
		}
	}
	w.Close()
	zipped.Close()
	return packed.Bytes()
}

// unpack fails the test if anything outside /in has changed, or can be read through a link.
func unpack(t *testing.T, archive []byte) (actions.FS, error) {
	fsys := actionstest.NewFS(actions.NewSystemClock(), actionstest.NewDisk())
	require.NoError(t, afero.WriteFile(fsys, "/outside", []byte("\x00private"), 0o600))
	err := untar.Unpack(context.Background(), fsys, bytes.NewReader(archive), "/in", 1000)
	require.NoError(t, afero.Walk(fsys, "/", func(name string, _ fs.FileInfo, _ error) error {
		content, _ := afero.ReadFile(fsys, name)
		below, _ := afero.ReadFile(fsys, name+"/outside")
		assert.Equal(t, name == "/outside", string(content) == "\x00private", name)
		assert.Equal(t, name == "/", string(below) == "\x00private", name)
		assert.Regexp(t, `^/(outside|in)?$|^/in/`, name)
		return nil
	}))
	return fsys, err
}

func TestUnpack(t *testing.T) {
	fsys, err := unpack(t, pack("./\n./k/bin/kubelet\nk/bin/\nk/soft -> ../k/bin/kubelet\nk/hard => ./k/bin/kubelet"))
	require.NoError(t, err)
	for _, name := range []string{"bin/kubelet", "soft", "hard"} {
		content, err := afero.ReadFile(fsys, "/in/k/"+name)
		require.NoError(t, err)
		assert.Equal(t, "./k/bin/kubelet", string(content))
	}
	info, err := fsys.Stat("/in/k/hard")
	require.NoError(t, err)
	assert.Equal(t, fs.FileMode(0o755), info.Mode())
}

func TestUnpack_Refuses(t *testing.T) {
	for listing, want := range map[string]string{
		"../outside":                   "lies outside",
		"a/../../outside":              "lies outside",
		"/outside":                     "lies outside",
		"a -> /outside":                "outside the archive",
		"d/a -> ../../outside":         "outside the archive",
		"a => ../outside":              "no earlier file",
		"d/e/a -> ../../x\nb => d/e/a": "no earlier file",
		"d/up -> ..\nd/up/a -> ..":     "is not a directory",
		"a -> b\na":                    "appears twice",
		"pipe|":                        "is not a file",
		strings.Repeat("x", 1001):      "more than 1000 bytes",
		strings.Repeat("d/", 99):       "nested too deeply",
	} {
		_, err := unpack(t, pack(listing))
		assert.ErrorContains(t, err, want, listing)
	}
	whole := pack("a\nb")
	for _, broken := range [][]byte{[]byte("<html>Not a release</html>"), whole[:len(whole)/2]} {
		_, err := unpack(t, broken)
		assert.Error(t, err)
	}
}

func FuzzUnpack(f *testing.F) {
	f.Add("d/up -> ..\nout -> d/up/..\nfile -> d/up/../outside")
	f.Add("a/b\nc => a/b\na/l -> ../c")
	f.Fuzz(func(t *testing.T, listing string) { _, _ = unpack(t, pack(listing)) })
}
