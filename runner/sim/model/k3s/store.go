package k3s

import (
	"archive/tar"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

// Where EVE's containerd keeps its store, and where k3s's own does.
const (
	ContainerdRoot    = "/persist/vault/containerd"
	OwnContainerdRoot = DataDir + "/agent/containerd"
)

// Places in a store. It holds one image in full, the sandbox's, which every pod needs.
const (
	MetaDB         = "/io.containerd.metadata.v1.bolt/meta.db"
	SnapshotDB     = snapshotter + "/metadata.db"
	SandboxProgram = snapshotter + "/snapshots/1/fs/pause"

	snapshotter  = "/io.containerd.snapshotter.v1.overlayfs"
	blobsDir     = "/io.containerd.content.v1.content/blobs/sha256/"
	sandboxImage = "docker.io/rancher/mirrored-pause:3.6"
	pauseProgram = "\x7fELF the program that holds a pod's namespaces\n"
)

type blob struct{ digest, content string }

func newBlob(content string) blob {
	return blob{fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(content))), content}
}

func (b blob) file() string { return blobsDir + strings.TrimPrefix(b.digest, "sha256:") }

type image struct{ manifest, config, layer blob }

func (i image) blobs() []blob { return []blob{i.manifest, i.config, i.layer} }

var pause = sync.OnceValue(func() (i image) { //nolint:gochecknoglobals // a constant that Go cannot declare as such
	var layer strings.Builder
	w := tar.NewWriter(&layer)
	machine.Must(w.WriteHeader(&tar.Header{Name: "pause", Mode: 0o755, Size: int64(len(pauseProgram))}))
	_, err := w.Write([]byte(pauseProgram))
	machine.Must(errors.Join(err, w.Close()))
	i.layer = newBlob(layer.String())
	i.config = newBlob(fmt.Sprintf(`{"rootfs":{"diff_ids":[%q]}}`, i.layer.digest))
	i.manifest = newBlob(fmt.Sprintf(`{"config":{"digest":%q},"layers":[{"digest":%q}]}`, i.config.digest, i.layer.digest))
	return i
})

// SandboxBlobs returns the places of that image's manifest, configuration and layer.
func SandboxBlobs() (manifest, config, layer string) {
	return pause().manifest.file(), pause().config.file(), pause().layer.file()
}

// records is what meta.db says of the image.
type records struct {
	Named, Unpacked bool
	Blobs           []string
}

const modelKey = "the model's own copy"

func (r records) file() string {
	own, _ := json.Marshal(r) // which cannot fail
	values := map[string]string{"v1 version": "\x06", "~": modelKey + string(own) + "\n"}
	for _, b := range pause().blobs() {
		if slices.Contains(r.Blobs, b.digest) {
			values["v1 k8s.io content blob "+b.digest+" size"] = string(binary.AppendVarint(nil, int64(len(b.content))))
		}
	}
	if r.Named {
		values["v1 k8s.io images "+sandboxImage+" target digest"] = pause().manifest.digest
	}
	if r.Unpacked {
		values["v1 k8s.io snapshots overlayfs "+pause().layer.digest+" name"] = "k8s.io/2/" + pause().layer.digest
	}
	return boltFile(values)
}

func snapshotsFile() string {
	key := "v1 snapshots k8s.io/2/" + pause().layer.digest
	return boltFile(map[string]string{key + " id": "\x01", key + " size": string(binary.AppendVarint(nil, 700_000))})
}

// store is the files of one containerd.
type store struct {
	*machine.Machine
	root string
}

var errBoltPanics = errors.New("panic: invalid freelist page: 0, page type is unknown<00>")

// open does what containerd does at its start, which takes a disk that can be written.
func (s store) open() error {
	f, err := s.OpenFile(s.root+MetaDB, os.O_RDWR, 0)
	if err == nil {
		err = f.Close()
	}
	if space, _ := s.Space(s.root); space.ReadOnly {
		err = fmt.Errorf("open %s: read-only file system", s.root+MetaDB)
	}
	if errors.Is(err, fs.ErrNotExist) || err == nil && s.Text(s.root+MetaDB) == "" {
		err = s.Publish(s.root+MetaDB, records{}.file())
	}
	if err != nil {
		return fmt.Errorf("containerd: %w", err)
	}
	_, err = s.records()
	return err
}

func (s store) records() (r records, err error) {
	text := s.Text(s.root + MetaDB)
	_, own, _ := strings.Cut(text, modelKey)
	own, _, _ = strings.Cut(own, "\n")
	snapshots := s.Text(s.root + SnapshotDB)
	if json.Unmarshal([]byte(own), &r) != nil || r.file() != text || snapshots != "" && snapshots != snapshotsFile() {
		return r, errBoltPanics
	}
	return r, nil
}

// pull fetches only what has no record. It syncs blobs and records, and of a layer only its directory.
func (s store) pull(r records) error {
	for _, b := range pause().blobs() {
		if slices.Contains(r.Blobs, b.digest) || b == pause().layer && r.Unpacked {
			continue
		}
		if err := s.Publish(s.root+b.file(), b.content); err != nil {
			return err
		}
		r.Blobs = append(r.Blobs, b.digest)
	}
	if program := s.root + SandboxProgram; !r.Unpacked {
		err := cmp.Or(s.Write(program, pauseProgram, 0o755), s.SyncPath(path.Dir(program)), s.Publish(s.root+SnapshotDB, snapshotsFile()))
		if err != nil {
			return err
		}
	}
	r.Named, r.Unpacked = true, true
	defer s.Step("containerd pulls an image")
	return s.Publish(s.root+MetaDB, r.file())
}

// runnable reports whether a sandbox can be made, which may take a pull.
func (s store) runnable() bool {
	r, err := s.records()
	if err != nil || !r.Named && s.pull(r) != nil {
		return false
	}
	whole := func(b blob) bool { return s.Text(s.root+b.file()) == b.content }
	if whole(pause().manifest) && whole(pause().config) && s.Text(s.root+SnapshotDB) != "" && s.Text(s.root+SandboxProgram) == pauseProgram {
		return true
	}
	attempt := s.root + snapshotter + "/snapshots/new-1"
	_ = errors.Join(s.MkdirAll(attempt, 0o700), s.Remove(attempt))
	return false
}

// forget removes the record of an image or a blob.
func (s store) forget(name string) error {
	r, err := s.records()
	if err != nil {
		return err
	}
	r.Named = r.Named && name != sandboxImage
	r.Blobs = slices.DeleteFunc(r.Blobs, func(digest string) bool { return digest == name })
	return s.Publish(s.root+MetaDB, r.file())
}
