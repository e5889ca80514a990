package actionstest

import (
	"context"
	"io/fs"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/nodefsm/nodefsm/actions"
)

// namespace is what all views of an [FS] share.
type namespace struct {
	clock   actions.Clock
	mounts  []mount // the first is the root
	watches []watch
	// dirs remembers where the paths of directories lead, for as long as shape is
	// the sum of the volumes' shapes.
	dirs  map[string]place
	shape uint64
}

type mount struct {
	path   string
	volume *Volume
	root   *inode
	bind   bool
}

type watch struct {
	ctx     context.Context
	paths   []string
	changed *actions.Signal
}

// place is where a path leads.
type place struct {
	path   string // with no symbolic link in it
	volume *Volume
	slot
	node    *inode // nil if the last element does not exist
	mounted bool
}

const maxSymlinks = 40

// find resolves name. Only its last element may be missing.
func (ns *namespace) find(name string, follow bool) (place, error) {
	if dir, base := path.Split(name); base != "" && base != "." && base != ".." {
		switch p, direct := ns.directory(dir); {
		case direct && p.node == nil && p.dir.entries[p.name] == nil: // no file has taken its place
			return place{}, syscall.ENOENT
		case direct && p.node != nil:
			if ns.step(&p, name, base); p.node == nil || p.node.mode&fs.ModeSymlink == 0 || !follow {
				return p, nil
			}
		}
	}
	return ns.resolve(name, follow)
}

// directory is the short cut that most lookups take. It reports whether dir,
// which ends in a slash, is a clean path that passes through directories alone,
// to its end or until one is missing.
func (ns *namespace) directory(dir string) (p place, direct bool) {
	shape := uint64(0)
	for i := range ns.mounts {
		shape += 1 + ns.mounts[i].volume.shape
	}
	if shape != ns.shape {
		ns.shape = shape
		clear(ns.dirs)
	}
	if p, known := ns.dirs[dir]; known {
		return p, true
	}
	if !path.IsAbs(dir) || path.Clean(dir) != dir[:len(dir)-1] {
		return p, false
	}
	if p, _ = ns.descend(dir[:len(dir)-1]); p.node != nil && !p.node.mode.IsDir() {
		return p, false
	}
	ns.dirs[dir] = p
	return p, true
}

func (ns *namespace) resolve(name string, follow bool) (place, error) {
	if !path.IsAbs(name) {
		return place{}, syscall.ENOENT
	}
	name = path.Clean(name)
	for range maxSymlinks {
		p, err := ns.descend(name)
		if err != nil || p.node == nil || p.node.mode&fs.ModeSymlink == 0 || (p.path == name && !follow) {
			return p, err
		}
		target := string(p.node.data)
		if !path.IsAbs(target) {
			target = path.Dir(p.path) + "/" + target
		}
		name = path.Clean(target + name[len(p.path):])
	}
	return place{}, syscall.ELOOP
}

// descend follows a clean path to its end or its first symbolic link.
func (ns *namespace) descend(name string) (place, error) {
	p := place{path: "/", volume: ns.mounts[0].volume, node: ns.mounts[0].root, mounted: true}
	for start := 1; start < len(name); start = len(p.path) + 1 {
		switch {
		case p.node == nil:
			return p, syscall.ENOENT
		case p.node.mode&fs.ModeSymlink != 0:
			return p, nil
		case !p.node.mode.IsDir():
			return p, syscall.ENOTDIR
		}
		element, _, _ := strings.Cut(name[start:], "/")
		ns.step(&p, name[:start+len(element)], element)
	}
	return p, nil
}

// step moves p from a directory to an entry of it, whose whole path is name.
func (ns *namespace) step(p *place, name, element string) {
	p.path, p.slot, p.mounted = name, slot{p.node, element}, false
	p.node = p.dir.entries[element]
	for i := range ns.mounts {
		if m := &ns.mounts[i]; m.path == name {
			p.volume, p.node, p.mounted = m.volume, m.root, true
		}
	}
}

// existing is find for a file that must exist.
func (ns *namespace) existing(name string, follow bool) (place, error) {
	p, err := ns.find(name, follow)
	if err == nil && p.node == nil {
		err = syscall.ENOENT
	}
	return p, err
}

// Mount mounts a volume on a directory.
func (f *FS) Mount(dir string, v *Volume) error {
	return f.mount(dir, mount{volume: v, root: v.root})
}

// Bind makes the directory source appear at dir too.
func (f *FS) Bind(source, dir string) error {
	p, err := f.existing(source, true)
	if err != nil {
		return pathError("mount", source, err)
	}
	return f.mount(dir, mount{volume: p.volume, root: p.node, bind: true})
}

func (f *FS) mount(dir string, m mount) error {
	p, err := f.existing(dir, true)
	if err != nil {
		return pathError("mount", dir, err)
	}
	m.path = p.path
	f.mounts = append(f.mounts, m)
	f.notify(p.path)
	return nil
}

// Unmount undoes the last mount on a directory.
func (f *FS) Unmount(dir string) error {
	for i, m := range slices.Backward(f.mounts) {
		if m.path == dir && i > 0 {
			f.mounts, f.shape = slices.Delete(f.mounts, i, i+1), 0
			return nil
		}
	}
	return pathError("unmount", dir, syscall.EINVAL)
}

// MountPoints implements [actions.FS].
func (f *FS) MountPoints() ([]string, error) {
	points := make([]string, len(f.mounts))
	for i, m := range f.mounts {
		points[i] = m.path
	}
	return points, nil
}

// Cut calls [Volume.Cut] on every mounted volume and undoes the bind mounts.
func (f *FS) Cut(loss Loss) {
	f.mounts, f.shape = slices.DeleteFunc(f.mounts, func(m mount) bool { return m.bind }), 0
	for _, m := range f.mounts {
		m.volume.Cut(loss)
	}
}

// Durable reports whether name exists and every cut would leave it as it is:
// its content is synced, and so is each name from its mount point down to it.
func (f *FS) Durable(name string) bool {
	p, err := f.existing(name, true)
	if err != nil || p.volume.volatile || p.node.synced != nil {
		return false
	}
	for ; !p.mounted; p, _ = f.descend(path.Dir(p.path)) {
		if p.volume.unsynced(p.slot) {
			return false
		}
	}
	return true
}

// Watch implements [actions.Watcher]. A change is seen under the path by which
// it was made, not under another that a bind mount gives the same file.
func (f *FS) Watch(ctx context.Context, paths []string, changed *actions.Signal) error {
	f.watches = slices.DeleteFunc(f.watches, func(w watch) bool { return w.ctx.Err() != nil })
	f.watches = append(f.watches, watch{ctx, slices.Clone(paths), changed})
	return nil
}

func (ns *namespace) notify(name string) {
	dir := name[:max(1, strings.LastIndexByte(name, '/'))]
	for _, w := range ns.watches {
		for _, watched := range w.paths {
			if (watched == dir || within(watched, name)) && w.ctx.Err() == nil {
				w.changed.Notify()
				break
			}
		}
	}
}

// within reports whether name is dir or lies below it.
func within(name, dir string) bool {
	rest, ok := strings.CutPrefix(name, dir)
	return ok && (rest == "" || rest[0] == '/')
}
