package containerd

import (
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/boltfile"
)

// Places below the root. Each snapshotter has a directory with its own database.
const (
	metaDB                   = "io.containerd.metadata.v1.bolt/meta.db"
	snapshotters, snapshotDB = "io.containerd.snapshotter.v1.", "metadata.db"
	overlayDB                = snapshotters + "overlayfs/" + snapshotDB
	blobsDir                 = "io.containerd.content.v1.content/blobs"
)

// digest names content by its hash, as in "sha256:0123…".
type digest string

// records is what containerd's databases say of the kubelet's images.
type records struct {
	// blobs has the size of each, and images what each name points to.
	blobs  map[digest]int64
	images map[string]digest
	// layers are those that the overlayfs snapshotter has unpacked, by chain ID.
	layers map[digest]layer
}

// layer is an unpacked one.
type layer struct {
	// id names its directory, and is never given to another in the same store.
	id uint64
	// usage is the room that it took when it had been unpacked.
	usage int64
}

func (r Runtime) blobFile(d digest) string {
	return path.Join(r.Root, blobsDir, path.Join("/", strings.Replace(string(d), ":", "/", 1)))
}

func (r Runtime) layerDir(l layer) string {
	return path.Join(r.Root, actions.SnapshotsDir, strconv.FormatUint(l.id, 10), "fs")
}

// CheckRecords returns an [actions.Damage] unless each database is whole, and they agree.
// containerd may run meanwhile.
func (r Runtime) CheckRecords(ctx context.Context) error {
	if _, err := r.records(ctx); err != nil {
		return err
	}
	plugins, err := files.List(r.Host.FS, r.Root)
	for _, dir := range plugins {
		if db := path.Join(dir, snapshotDB); err == nil && strings.HasPrefix(path.Base(dir), snapshotters) && db != path.Join(r.Root, overlayDB) {
			err = r.walk(ctx, db, nil)
		}
	}
	return err
}

// records reads them at a moment when containerd writes none.
func (r Runtime) records(ctx context.Context) (records, error) {
	for tries := 1; ; tries++ {
		known, err := r.readRecords(ctx)
		if !errors.Is(err, boltfile.ErrChanged) || tries == 10 {
			return known, err
		}
		if err := actions.Sleep(ctx, r.Host.Clock, 200*time.Millisecond); err != nil {
			return known, err
		}
	}
}

// readRecords begins with meta.db, since that is the last to hear of a new layer.
func (r Runtime) readRecords(ctx context.Context) (records, error) {
	known := records{blobs: map[digest]int64{}, images: map[string]digest{}, layers: map[digest]layer{}}
	meta, overlay := path.Join(r.Root, metaDB), path.Join(r.Root, overlayDB)
	blank, keys := true, map[digest]string{} // by which the snapshotter knows each layer
	if err := r.walk(ctx, meta, func(at [][]byte, value []byte) {
		blank = false
		if name, ok := match(at, "v1", namespace, "images", "*", "target", "digest"); ok {
			known.images[name] = digest(value)
		} else if name, ok := match(at, "v1", namespace, "content", "blob", "*", "size"); ok {
			known.blobs[digest(name)], _ = binary.Varint(value)
		} else if name, ok := match(at, "v1", namespace, "snapshots", "overlayfs", "*", "name"); ok && strings.HasPrefix(name, "sha256:") {
			keys[digest(name)] = string(value) // the others are containers, or half unpacked
		}
	}); err != nil {
		return known, err
	}
	snapshots := map[string]layer{}
	if err := r.walk(ctx, overlay, func(at [][]byte, value []byte) {
		if key, ok := match(at, "v1", "snapshots", "*", "id"); ok {
			id, _ := binary.Uvarint(value)
			snapshots[key] = layer{id: id}
		} else if key, ok := match(at, "v1", "snapshots", "*", "size"); ok {
			usage, _ := binary.Varint(value)
			snapshots[key] = layer{id: snapshots[key].id, usage: usage}
		}
	}); err != nil {
		return known, err
	}
	// containerd would start on either of these, and then fail to unpack or to mount.
	if blank && len(snapshots) > 0 {
		return known, actions.Damage{Path: meta, Why: "it is empty or missing, though the store has layers"}
	}
	for _, chain := range slices.Sorted(maps.Keys(keys)) {
		if known.layers[chain] = snapshots[keys[chain]]; known.layers[chain].id == 0 {
			return known, actions.Damage{Path: overlay, Why: "it has lost the layer " + string(chain)}
		}
	}
	return known, nil
}

// walk takes a missing database for an empty one, as containerd does.
func (r Runtime) walk(ctx context.Context, name string, visit boltfile.Visitor) error {
	return files.IgnoreMissing(boltfile.Walk(ctx, r.Host.FS, name, visit))
}

// match compares a value's path with a pattern, and returns what stands at its "*".
func match(at [][]byte, pattern ...string) (string, bool) {
	if !slices.EqualFunc(at, pattern, func(key []byte, want string) bool { return want == "*" || want == string(key) }) {
		return "", false
	}
	return string(at[slices.Index(pattern, "*")]), true
}
