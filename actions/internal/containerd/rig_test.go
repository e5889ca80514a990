package containerd_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/spf13/afero"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/internal/containerd"
)

const (
	metaDB    = "/root/io.containerd.metadata.v1.bolt/meta.db"
	overlayDB = "/root/io.containerd.snapshotter.v1.overlayfs/metadata.db"
)

// rig is a store, which it fills as containerd does.
type rig struct {
	containerd.Runtime
	t    *testing.T
	fs   *actionstest.FS
	disk *actionstest.Volume
	// records has the values of each database, by their path with spaces.
	records map[string]map[string][]byte
	layers  uint64
	ran     []string
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, disk: actionstest.NewDisk(), records: map[string]map[string][]byte{metaDB: {"v1 version": {6}}, overlayDB: {}}}
	clock := new(actionstest.Scheduler).NewClock(time.Now())
	r.fs = actionstest.NewFS(clock, r.disk)
	launcher := &actionstest.Launcher{Program: func(_ context.Context, c actions.Command) ([]byte, error) {
		r.ran = append(r.ran, strings.TrimPrefix(c.Path+" "+strings.Join(c.Args, " "), "ctr -a /state/sock -n k8s.io "))
		if c.Path == "umount" {
			return nil, r.fs.Unmount(c.Args[1])
		}
		return nil, nil
	}}
	r.Runtime = containerd.Runtime{
		Host: actions.Host{FS: r.fs, Clock: clock, Launcher: launcher}, Client: []string{"ctr"}, Socket: "/state/sock", Root: "/root", State: "/state",
	}
	return r
}

func (r *rig) write(name, content string) {
	require.NoError(r.t, errors.Join(r.fs.MkdirAll(path.Dir(name), 0o755), afero.WriteFile(r.fs, name, []byte(content), 0o755)))
}

func (r *rig) text(name string) string {
	content, err := afero.ReadFile(r.fs, name)
	require.NoError(r.t, err)
	return string(content)
}

// commit has bbolt write the databases.
func (r *rig) commit() {
	for name, values := range r.records {
		draft := filepath.Join(r.t.TempDir(), "db")
		db, err := bbolt.Open(draft, 0o600, &bbolt.Options{NoSync: true})
		require.NoError(r.t, err)
		require.NoError(r.t, db.Update(func(tx *bbolt.Tx) (err error) {
			for at, value := range values {
				keys, bucket := bytes.Fields([]byte(at)), tx.Cursor().Bucket()
				for _, key := range keys[:len(keys)-1] {
					bucket, _ = bucket.CreateBucketIfNotExists(key)
				}
				err = errors.Join(err, bucket.Put(keys[len(keys)-1], value))
			}
			return err
		}))
		require.NoError(r.t, db.Close())
		content, err := os.ReadFile(draft)
		require.NoError(r.t, err)
		r.write(name, string(content))
	}
}

func digestOf(content string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(content))) }

func blobFile(digest string) string {
	return "/root/io.containerd.content.v1.content/blobs/" + strings.Replace(digest, ":", "/", 1)
}

func (r *rig) blob(content string) string {
	digest := digestOf(content)
	r.write(blobFile(digest), content)
	r.records[metaDB]["v1 k8s.io content blob "+digest+" size"] = binary.AppendVarint(nil, int64(len(content)))
	return digest
}

// file is an entry of a layer.
type file struct {
	tar.Header
	content string
}

func program(name, content string) file {
	return file{tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o755, Size: int64(len(content))}, content}
}

func special(kind byte, name, target string) file {
	return file{Header: tar.Header{Name: name, Typeflag: kind, Linkname: target, Mode: 0o755}}
}

// image has the digests of its blobs, and the directory of each layer.
type image struct {
	index, manifest, config string
	blobs, dirs             []string
}

// pull gives the layers, in turn, each compression that there is. An empty name leaves the pull unfinished.
func (r *rig) pull(name string, layers ...[]file) (i image) {
	var chain string
	var diffs, blobs []string
	for _, entries := range layers {
		r.layers++
		dir := fmt.Sprintf("/root/%s/%d/fs", actions.SnapshotsDir, r.layers)
		archive, usage := r.unpack(dir, entries)
		if diff := digestOf(archive); chain == "" {
			chain = diff
		} else {
			chain = digestOf(chain + " " + diff)
		}
		key := fmt.Sprintf("k8s.io/%d/%s", 2*r.layers, chain)
		r.records[metaDB]["v1 k8s.io snapshots overlayfs "+chain+" name"] = []byte(key)
		r.records[overlayDB]["v1 snapshots "+key+" id"] = binary.AppendUvarint(nil, r.layers)
		r.records[overlayDB]["v1 snapshots "+key+" size"] = binary.AppendVarint(nil, usage)
		i.blobs, i.dirs = append(i.blobs, r.blob(r.compress(archive))), append(i.dirs, dir)
		diffs, blobs = append(diffs, `"`+digestOf(archive)+`"`), append(blobs, `{"digest":"`+i.blobs[len(i.blobs)-1]+`"}`)
	}
	i.config = r.blob(`{"config":{"Env":[]},"rootfs":{"diff_ids":[` + strings.Join(diffs, ",") + `]}}`)
	i.manifest = r.blob(`{"config":{"digest":"` + i.config + `"},"layers":[` + strings.Join(blobs, ",") + `]}`)
	i.index = r.blob(`{"manifests":[{"digest":"` + digestOf("another platform") + `"},{"digest":"` + i.manifest + `"}]}`)
	if name != "" {
		r.records[metaDB]["v1 k8s.io images "+name+" target digest"] = []byte(i.index)
	}
	r.commit()
	return i
}

func (r *rig) unpack(dir string, entries []file) (archive string, usage int64) {
	var packed strings.Builder
	w := tar.NewWriter(&packed)
	require.NoError(r.t, r.fs.MkdirAll(dir, 0o755))
	for _, e := range entries {
		require.NoError(r.t, w.WriteHeader(&e.Header))
		_, err := io.WriteString(w, e.content)
		switch name := path.Join(dir, e.Name); {
		case e.Typeflag == tar.TypeDir:
			err = r.fs.MkdirAll(name, 0o755)
		case e.Typeflag == tar.TypeSymlink:
			err = r.fs.Symlink(e.Linkname, name)
		case e.Typeflag == tar.TypeLink:
			err = r.fs.Link(path.Join(dir, e.Linkname), name)
		case !strings.Contains(name, ".wh."):
			r.write(name, e.content)
		}
		require.NoError(r.t, err)
		usage += (e.Size + 4095) / 4096 * 4096
	}
	require.NoError(r.t, w.Close())
	return packed.String(), usage
}

func (r *rig) compress(archive string) string {
	var packed strings.Builder
	var w io.WriteCloser
	switch r.layers % 3 {
	case 0:
		return archive
	case 1:
		w = gzip.NewWriter(&packed)
	default:
		w, _ = zstd.NewWriter(&packed, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	}
	_, err := io.WriteString(w, archive)
	require.NoError(r.t, errors.Join(err, w.Close()))
	return packed.String()
}

// damaged returns the path of the damage that a check has found.
func (r *rig) damaged(err error) string {
	r.t.Helper()
	var damage actions.Damage
	require.ErrorAs(r.t, err, &damage)
	return damage.Path
}
