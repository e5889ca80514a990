// Package boltfile reads and checks a bbolt database, as containerd and etcd keep.
//
// bbolt cannot do that for a supervisor. It maps the file, so a short one is a fault. Its
// check panics on a goroutine of its own, where nothing can recover. And it cannot open a
// file that its owner has locked. This reader takes no lock, and trusts no byte.
package boltfile

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"syscall"

	"github.com/nodefsm/nodefsm/actions"
)

// ErrChanged says that the file was written while it was read, so nothing can be told.
var ErrChanged = errors.New("it has changed meanwhile")

const (
	magic, version = 0xED0CDAED, 2
	// A page begins with its number, its kind, a count of elements, and one of further pages.
	headerSize, elementSize, bucketSize, metaSize = 16, 16, 16, 64
	branchPage, leafPage, freelistPage            = 0x01, 0x02, 0x10
	bucketElement                                 = 0x01
	noFreelist                                    = 1<<64 - 1
	// A count of longList says that the true one is the list's first entry.
	longList = 0xFFFF
	// No run of pages is longer than runLimit bytes.
	runLimit = 256 << 20
)

// Visitor is called for each value, with its key after the names of the buckets around
// it. Both are valid only during the call.
type Visitor func(path [][]byte, value []byte)

// Walk checks every page that is in use, and visits the values in order, if visit is not
// nil. It returns an [actions.Damage] if the file is not whole, and any other error if it
// cannot tell. An empty file is an empty database, as it is to bbolt.
func Walk(ctx context.Context, fsys actions.FS, name string, visit Visitor) error {
	f, err := fsys.Open(name)
	if errors.Is(err, syscall.ELOOP) {
		return actions.Damage{Path: name, Why: "it is not a file"}
	} else if err != nil {
		return err
	}
	defer f.Close()
	r := reader{file: f, name: name, visit: visit}
	if r.meta, err = r.newestMeta(); err != nil || r.meta == (meta{}) {
		return err
	}
	info, err := f.Stat() // after the meta page, since the file grows first
	if err != nil {
		return err
	}
	r.used = make([]bool, min(r.meta.pages, uint64(info.Size())/r.meta.pageSize))
	if err = r.tree(ctx, r.meta.root, nil); err == nil && r.meta.freelist != noFreelist {
		err = r.freelist()
	}
	if now, again := r.newestMeta(); again != nil {
		return again
	} else if now != r.meta {
		return fmt.Errorf("read %s: %w", name, ErrChanged)
	}
	return err
}

// meta describes the database as of one transaction.
type meta struct{ pageSize, root, freelist, pages, transaction uint64 }

type reader struct {
	file  io.ReaderAt
	name  string
	visit Visitor
	meta  meta
	used  []bool // by page
	path  [][]byte
}

func (r *reader) damage(format string, args ...any) error {
	return actions.Damage{Path: r.name, Why: fmt.Sprintf(format, args...)}
}

// newestMeta takes the later of the two meta pages, or else the one that is whole. It
// returns the zero value for an empty file.
func (r *reader) newestMeta() (newest meta, err error) {
	page := make([]byte, headerSize+metaSize)
	for at := uint64(0); at <= 64<<10; at = max(2*at, 1024) { // the second is one page in
		switch n, err := r.file.ReadAt(page, int64(at)); {
		case err != nil && !errors.Is(err, io.EOF):
			return meta{}, err
		case n == 0 && at == 0:
			return meta{}, nil
		case n < len(page):
			continue
		}
		m, whole := parseMeta(page[headerSize:])
		if whole && (at == 0 || at == m.pageSize) && (newest == meta{} || m.transaction > newest.transaction) {
			newest = m
		}
	}
	if newest == (meta{}) {
		return newest, r.damage("neither of its meta pages is whole")
	}
	return newest, nil
}

func parseMeta(b []byte) (m meta, whole bool) {
	sum := fnv.New64a()
	sum.Write(b[:metaSize-8])
	m = meta{pageSize: u32(b[8:]), root: u64(b[16:]), freelist: u64(b[32:]), pages: u64(b[40:]), transaction: u64(b[48:])}
	return m, u32(b) == magic && u32(b[4:]) == version && u64(b[56:]) == sum.Sum64() && m.pageSize >= 1024
}

// page returns a page with those that continue it.
func (r *reader) page(id uint64) ([]byte, error) {
	if err := r.claim(id); err != nil {
		return nil, err
	}
	size := r.meta.pageSize
	page := make([]byte, size)
	if _, err := r.file.ReadAt(page, int64(id*size)); err != nil {
		return nil, err
	}
	further := u32(page[12:])
	if u64(page) != id || further*size > runLimit {
		return nil, r.damage("page %d is overwritten", id)
	} else if further == 0 {
		return page, nil
	}
	for next := range further {
		if err := r.claim(id + 1 + next); err != nil {
			return nil, err
		}
	}
	page = append(page, make([]byte, further*size)...)
	_, err := r.file.ReadAt(page[size:], int64((id+1)*size))
	return page, err
}

// claim also keeps a walk from going in circles.
func (r *reader) claim(id uint64) error {
	switch {
	case id < 2 || id >= uint64(len(r.used)):
		return r.damage("it has no page %d", id)
	case r.used[id]:
		return r.damage("page %d is used twice", id)
	}
	r.used[id] = true
	return nil
}

// tree walks the pages below one, whose keys begin at floor.
func (r *reader) tree(ctx context.Context, id uint64, floor []byte) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	page, err := r.page(id)
	if err != nil {
		return err
	}
	return r.node(ctx, id, page, floor)
}

func (r *reader) node(ctx context.Context, id uint64, page, floor []byte) error {
	kind, count := u16(page[8:]), u16(page[10:])
	if kind != branchPage && kind != leafPage || headerSize+count*elementSize > uint64(len(page)) {
		return r.damage("page %d is overwritten", id)
	}
	for i := range count {
		element := page[headerSize+i*elementSize:] // its offset counts from here
		at, keySize, valueSize := u32(element), u32(element[4:]), uint64(0)
		if kind == leafPage {
			at, keySize, valueSize = u32(element[4:]), u32(element[8:]), u32(element[12:])
		}
		if keySize == 0 || at+keySize+valueSize > uint64(len(element)) {
			return r.damage("page %d is overwritten", id)
		}
		key := element[at:][:keySize]
		if order := bytes.Compare(key, floor); order < 0 || order == 0 && i > 0 {
			return r.damage("the keys of page %d are out of order", id)
		}
		var err error
		if floor = key; kind == branchPage {
			err = r.tree(ctx, u64(element[8:]), key)
		} else {
			err = r.entry(ctx, id, key, element[at+keySize:][:valueSize], u32(element)&bucketElement != 0)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) entry(ctx context.Context, id uint64, key, value []byte, bucket bool) error {
	r.path = append(r.path, key)
	defer func() { r.path = r.path[:len(r.path)-1] }()
	switch {
	case !bucket:
		if r.visit != nil {
			r.visit(r.path, value)
		}
		return nil
	case len(value) >= bucketSize && u64(value) != 0:
		return r.tree(ctx, u64(value), nil)
	case len(value) >= bucketSize+headerSize: // a small bucket has its page inside it
		return r.node(ctx, id, value[bucketSize:], nil)
	}
	return r.damage("page %d is overwritten", id)
}

// freelist finds a page that would be written over while it is in use. One that is
// neither used nor free does no harm.
func (r *reader) freelist() error {
	page, err := r.page(r.meta.freelist)
	if err != nil {
		return err
	}
	count, list := u16(page[10:]), page[headerSize:]
	if count == longList {
		count, list = u64(list), list[8:]
	}
	if u16(page[8:]) != freelistPage || count > uint64(len(list)/8) {
		return r.damage("its list of free pages is overwritten")
	}
	for i := range count {
		// The file need not reach as far as a page that nothing uses.
		if id := u64(list[8*i:]); id < uint64(len(r.used)) || id >= r.meta.pages {
			if err := r.claim(id); err != nil {
				return err
			}
		}
	}
	return nil
}

// bbolt writes in its machine's order, which is this one on amd64 and arm64.
func u16(b []byte) uint64 { return uint64(binary.LittleEndian.Uint16(b)) }
func u32(b []byte) uint64 { return uint64(binary.LittleEndian.Uint32(b)) }
func u64(b []byte) uint64 { return binary.LittleEndian.Uint64(b) }
