package actionstest

import (
	"errors"
	"io/fs"
	"maps"
	"slices"
	"syscall"
	"time"
)

const defaultCapacity = 64 << 30

// Volume is a tree of files that an [FS] can mount.
type Volume struct {
	root     *inode
	volatile bool
	numbers  uint64 // the last inode number given out
	shape    uint64 // goes up whenever a directory comes or goes
	// renames and dirty are what a cut can lose, oldest first.
	renames        []rename
	dirty          []*inode
	used, capacity int64
	fault          error
	cached         bool // reads work despite the fault
}

// inode is a file of any type.
type inode struct {
	content
	number, links uint64
	entries       map[string]*inode
	// synced is the content that is durable, or nil if the present one is.
	synced *content
	// safe is how many of its first bytes have not been written or cut off since.
	safe int
	// spoilt is why it cannot be read, or 0.
	spoilt syscall.Errno
}

// content is what Sync on a file makes durable. Its bytes and attributes are
// shared between clones, and so are replaced or appended to but never changed.
type content struct {
	data     []byte // of a symbolic link, its target
	mode     fs.FileMode
	uid, gid int
	modTime  time.Time
	device   uint64
	xattrs   map[string][]byte
}

// slot is a name in a directory.
type slot struct {
	dir  *inode
	name string
}

// rename is an unsynced, atomic change of one or two names, with what they
// named before. A create or an unlink uses only the first.
type rename [2]struct {
	slot
	was *inode
}

// NewDisk returns an empty volume that keeps what is synced.
func NewDisk() *Volume {
	v := &Volume{capacity: defaultCapacity}
	v.root = v.newInode(fs.ModeDir|0o755, time.Time{})
	return v
}

// NewTmpfs returns an empty volume that a cut empties again.
func NewTmpfs() *Volume {
	v := NewDisk()
	v.volatile = true
	return v
}

// SetFree resizes the volume so that it has this many bytes free. With none,
// creating and growing files gives ENOSPC.
func (v *Volume) SetFree(bytes int64) { v.capacity = v.used + bytes }

// Fail makes every change, sync and read of content give err, such as
// [syscall.EIO], until it is called with nil. With [syscall.EROFS], reads still work.
func (v *Volume) Fail(err error) { v.fault, v.cached = err, errors.Is(err, syscall.EROFS) }

// FailWrites is [Volume.Fail] for a disk whose content can still be read from the cache.
func (v *Volume) FailWrites(err error) { v.fault, v.cached = err, true }

func (v *Volume) readOnly() bool { return errors.Is(v.fault, syscall.EROFS) }

// Clone returns an independent copy that has the same unsynced changes. It
// copies no file content.
func (v *Volume) Clone() *Volume {
	c := *v
	copies := make(clones)
	c.root = copies.of(v.root)
	c.dirty, c.renames = slices.Clone(v.dirty), slices.Clone(v.renames)
	for i, n := range c.dirty {
		c.dirty[i] = copies.of(n)
	}
	for i := range c.renames {
		for j := range c.renames[i] {
			edit := &c.renames[i][j]
			edit.dir, edit.was = copies.of(edit.dir), copies.of(edit.was)
		}
	}
	return &c
}

type clones map[*inode]*inode

func (m clones) of(n *inode) *inode {
	if c, ok := m[n]; ok || n == nil {
		return c
	}
	c := *n
	m[n] = &c
	c.data, c.entries = slices.Clip(n.data), maps.Clone(n.entries)
	for name, child := range n.entries {
		c.entries[name] = m.of(child)
	}
	return &c
}

func (v *Volume) newInode(mode fs.FileMode, now time.Time) *inode {
	v.numbers++
	n := &inode{number: v.numbers, content: content{mode: mode, modTime: now}}
	if mode.IsDir() {
		n.entries = map[string]*inode{}
	}
	return n
}

// room returns an error unless the volume can take this many more bytes.
func (v *Volume) room(bytes int) error {
	if bytes > 0 && v.used+int64(bytes) > v.capacity {
		return syscall.ENOSPC
	}
	return nil
}

// bind makes s name n, or nothing if n is nil. If from is not the zero slot,
// that name goes in the same atomic step.
func (v *Volume) bind(s slot, n *inode, from slot) {
	var r rename
	r[0].slot, r[0].was = s, v.set(s, n)
	if from.dir != nil {
		r[1].slot, r[1].was = from, v.set(from, nil)
	}
	if !v.volatile {
		v.renames = append(v.renames, r)
	}
}

func (v *Volume) set(s slot, n *inode) (was *inode) {
	was = s.dir.entries[s.name]
	if n != nil && n.mode.IsDir() || was != nil && was.mode.IsDir() {
		v.shape++
	}
	if n == nil {
		delete(s.dir.entries, s.name)
	} else {
		s.dir.entries[s.name] = n
		if n.links++; n.links == 1 {
			v.used += int64(len(n.data))
		}
	}
	if was != nil {
		if was.links--; was.links == 0 {
			v.used -= int64(len(was.data))
		}
	}
	return was
}

// touch must be called before a file's content changes.
func (v *Volume) touch(n *inode) {
	if n.synced == nil && !v.volatile && n.mode.IsRegular() {
		synced := n.content
		synced.data = slices.Clip(synced.data)
		n.synced, n.safe = &synced, len(n.data)
		v.dirty = append(v.dirty, n)
	}
}

func (v *Volume) setData(n *inode, data []byte) {
	if n.links > 0 {
		v.used += int64(len(data) - len(n.data))
	}
	n.data = data
}
