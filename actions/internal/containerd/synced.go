package containerd

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/nodefsm/nodefsm/actions/files"
)

// containerd records a layer as unpacked before its files are on disk, so a power cut can
// leave them empty. Its settings against that are off by default, and are not in every
// version. It does sync each blob. So syncedNote, in the root, lists the layers that are
// known to be on disk, and any other is compared with its blob before containerd starts.
const syncedNote = "nodefsm-synced-layers"

// synced returns the IDs in the note, and whether there is one.
func (r Runtime) synced() (ids []uint64, noted bool) {
	content, err := files.Read(r.Host.FS, path.Join(r.Root, syncedNote), 1<<20)
	for word := range strings.FieldsSeq(string(content)) {
		if id, err := strconv.ParseUint(word, 10, 64); err == nil { // junk vouches for nothing
			ids = append(ids, id)
		}
	}
	return ids, err == nil
}

// allAmong reports whether every layer has one of these IDs.
func (known records) allAmong(ids []uint64) bool {
	return !slices.ContainsFunc(slices.Collect(maps.Values(known.layers)), func(l layer) bool { return !slices.Contains(ids, l.id) })
}

func (r Runtime) noteSynced(known records) error {
	var note []byte
	for _, chain := range slices.Sorted(maps.Keys(known.layers)) {
		note = fmt.Appendln(note, known.layers[chain].id)
	}
	return files.Write(r.Host.FS, path.Join(r.Root, syncedNote), note, 0o600)
}

// SyncLayers makes the layers durable that are new since its last call, and notes them as such.
func (r Runtime) SyncLayers(ctx context.Context) error {
	known, err := r.records(ctx)
	if ids, noted := r.synced(); err != nil || known.allAmong(ids) && (noted || !files.Present(r.Host.FS, r.Root)) {
		return err
	}
	if err := r.Host.FS.SyncAll(r.Root); err != nil {
		return err
	}
	return r.noteSynced(known)
}

// FinishLayers is called before containerd starts. It mends the layers that a power cut may
// have hit, and returns the files that it has written. A store that has layers and no note
// is left to [Runtime.CheckImages], since reading all of it would hold up the start.
func (r Runtime) FinishLayers(ctx context.Context) (mended []string, err error) {
	known, err := r.records(ctx)
	ids, noted := r.synced()
	switch whole := known.allAmong(ids); {
	case err != nil, noted && whole, !noted && !whole:
		return nil, err
	case noted:
		c, err := r.catalog(known)
		if err != nil {
			return nil, err
		}
		if mended, err = r.mendLayers(ctx, c, ids); err != nil {
			return mended, err
		}
	}
	return mended, r.noteSynced(known)
}
