package actionstest

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"syscall"
	"unsafe"

	"github.com/spf13/afero"

	"github.com/nodefsm/nodefsm/actions"
)

// FS is an [actions.FS] and an [actions.Watcher] in memory. It acts as root
// with no umask: permissions are kept but not enforced.
type FS struct {
	*namespace
	hook func(Effect) error
}

// Effect is one change to a file system.
type Effect struct {
	// Op is create, mkdir, symlink, link, mknod, write, truncate, setattr,
	// rename, remove, sync or syncfs.
	Op string
	// Path has no symbolic link in it. For a rename it is the new name, and
	// From is the old one.
	Path, From string
	// Volatile says that the change is to a volume that no cut leaves anything of.
	Volatile bool
}

// NewFS returns a file system with one volume, mounted on "/". The clock gives
// modification times.
func NewFS(clock actions.Clock, root *Volume) *FS {
	return &FS{namespace: &namespace{clock: clock, dirs: map[string]place{}, mounts: []mount{{path: "/", volume: root, root: root.root}}}}
}

// WithHook returns a view of the same files that calls hook before each change
// made through it. If hook returns an error, the change fails with it.
func (f *FS) WithHook(hook func(Effect) error) *FS {
	return &FS{namespace: f.namespace, hook: hook}
}

// permit asks the hook and the volume whether a change may be made.
func (f *FS) permit(op string, p place, from string) error {
	if f.hook != nil {
		if err := f.hook(Effect{Op: op, Path: p.path, From: from, Volatile: p.volume.volatile}); err != nil {
			return err
		}
	}
	return p.volume.fault
}

func pathError(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: name, Err: err}
}

// Name implements [afero.Fs].
func (*FS) Name() string { return "actionstest" }

// Create implements [afero.Fs].
func (f *FS) Create(name string) (afero.File, error) {
	return f.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o666)
}

// Open implements [afero.Fs].
func (f *FS) Open(name string) (afero.File, error) { return f.OpenFile(name, os.O_RDONLY, 0) }

// OpenFile implements [afero.Fs].
func (f *FS) OpenFile(name string, flag int, perm fs.FileMode) (afero.File, error) {
	exclusive := flag&os.O_CREATE != 0 && flag&os.O_EXCL != 0
	p, err := f.find(name, !exclusive)
	opened := file{fs: f, place: p, openedAs: name, flag: flag}
	switch {
	case err != nil:
	case p.node == nil && flag&os.O_CREATE != 0:
		opened.node = p.volume.newInode(perm&permissions, f.clock.Now())
		err = f.add("create", p, opened.node)
	case p.node == nil:
		err = syscall.ENOENT
	case exclusive:
		err = syscall.EEXIST
	case p.node.refusesOpen():
		err = p.node.spoilt
	case p.node.mode.IsDir() && opened.writable():
		err = syscall.EISDIR
	case flag&os.O_TRUNC != 0 && p.node.mode.IsRegular():
		err = opened.truncate(0)
	}
	if err != nil {
		return nil, pathError("open", name, err)
	}
	return new(opened), nil
}

// Read returns a file's content without copying it.
func (f *FS) Read(name string) (string, error) {
	p, err := f.existing(name, true)
	if err != nil {
		return "", pathError("open", name, err)
	}
	opened := file{fs: f, place: p, openedAs: name}
	if err := opened.readable(); err != nil {
		return "", err
	}
	return unsafe.String(unsafe.SliceData(p.node.data), len(p.node.data)), nil // its bytes are never changed
}

// add gives n the free name p.
func (f *FS) add(op string, p place, n *inode) error {
	if err := f.permit(op, p, ""); err != nil {
		return err
	}
	if err := p.volume.room(1); err != nil {
		return err
	}
	f.bind(p, n, slot{})
	return nil
}

func (f *FS) bind(p place, n *inode, from slot) {
	p.volume.bind(p.slot, n, from)
	p.dir.modTime = f.clock.Now()
	f.notify(p.path)
}

func (f *FS) make(op, name string, c content) error {
	p, err := f.find(name, false)
	switch {
	case err != nil:
	case p.node != nil:
		err = syscall.EEXIST
	default:
		n := p.volume.newInode(c.mode, f.clock.Now())
		n.data, n.device = c.data, c.device
		err = f.add(op, p, n)
	}
	return pathError(op, name, err)
}

// Mkdir implements [afero.Fs].
func (f *FS) Mkdir(name string, perm fs.FileMode) error {
	return f.make("mkdir", name, content{mode: fs.ModeDir | perm&permissions})
}

// MkdirAll implements [afero.Fs].
func (f *FS) MkdirAll(name string, perm fs.FileMode) error {
	p, err := f.find(name, true)
	switch {
	case err == nil && p.node != nil && p.node.mode.IsDir():
		return nil
	case err == nil && p.node != nil:
		return pathError("mkdir", name, syscall.ENOTDIR)
	case errors.Is(err, syscall.ENOENT) && path.IsAbs(name):
		if err := f.MkdirAll(path.Dir(path.Clean(name)), perm); err != nil {
			return err
		}
	}
	return f.Mkdir(name, perm)
}

// Symlink implements [actions.FS].
func (f *FS) Symlink(target, name string) error {
	return f.make("symlink", name, content{mode: fs.ModeSymlink | fs.ModePerm, data: []byte(target)})
}

// Mknod implements [actions.FS].
func (f *FS) Mknod(name string, mode fs.FileMode, device uint64) error {
	return f.make("mknod", name, content{mode: mode, device: device})
}

// Link implements [actions.FS].
func (f *FS) Link(existing, name string) error {
	from, to, err := f.pair(existing, name)
	switch {
	case err != nil:
	case to.node != nil:
		err = syscall.EEXIST
	case from.node.mode.IsDir():
		err = syscall.EPERM
	default:
		err = f.add("link", to, from.node)
	}
	return linkError("link", existing, name, err)
}

// Rename implements [afero.Fs]. Like [os.Rename], it replaces no directory.
func (f *FS) Rename(oldName, newName string) error {
	from, to, err := f.pair(oldName, newName)
	switch {
	case err != nil:
	case to.node != nil && to.node.mode.IsDir():
		err = syscall.EEXIST
	case from.node == to.node:
	case from.mounted || to.mounted:
		err = syscall.EBUSY
	case to.node != nil && from.node.mode.IsDir():
		err = syscall.ENOTDIR
	case within(to.path, from.path):
		err = syscall.EINVAL
	default:
		if err = f.permit("rename", to, from.path); err == nil {
			f.bind(to, from.node, from.slot)
			f.notify(from.path)
		}
	}
	return linkError("rename", oldName, newName, err)
}

// pair finds two names under one mount: even a bind mount of the same volume
// is another device to link and rename.
func (f *FS) pair(existing, name string) (from, to place, err error) {
	if from, err = f.existing(existing, false); err != nil {
		return from, to, err
	}
	if to, err = f.find(name, false); err != nil {
		return from, to, err
	}
	for _, m := range f.mounts {
		if within(path.Dir(from.path), m.path) != within(path.Dir(to.path), m.path) && m.path != "/" {
			return from, to, syscall.EXDEV
		}
	}
	return from, to, nil
}

func linkError(op, oldName, newName string, err error) error {
	if err == nil {
		return nil
	}
	return &os.LinkError{Op: op, Old: oldName, New: newName, Err: err}
}

// Remove implements [afero.Fs].
func (f *FS) Remove(name string) error {
	p, err := f.existing(name, false)
	switch {
	case err != nil:
	case p.mounted:
		err = syscall.EBUSY
	case len(p.node.entries) > 0:
		err = syscall.ENOTEMPTY
	default:
		if err = f.permit("remove", p, ""); err == nil {
			f.bind(p, nil, slot{})
		}
	}
	return pathError("remove", name, err)
}

// RemoveAll implements [afero.Fs]. Like [os.RemoveAll], it removes one name at
// a time and does not stop at mount points.
func (f *FS) RemoveAll(name string) error {
	p, err := f.existing(name, false)
	if errors.Is(err, syscall.ENOENT) {
		return nil
	} else if err != nil {
		return pathError("remove", name, err)
	}
	for _, child := range p.node.names() {
		if err := f.RemoveAll(path.Join(p.path, child)); err != nil {
			return err
		}
	}
	return f.Remove(name)
}

func (n *inode) names() []string {
	names := slices.AppendSeq(make([]string, 0, len(n.entries)), maps.Keys(n.entries))
	slices.Sort(names)
	return names
}

// SyncAll implements [actions.FS].
func (f *FS) SyncAll(dir string) error {
	p, err := f.existing(dir, true)
	if err == nil {
		if err = f.permit("syncfs", p, ""); err == nil {
			p.volume.Sync()
		}
	}
	return pathError("syncfs", dir, err)
}

// Space implements [actions.FS].
func (f *FS) Space(dir string) (actions.Space, error) {
	p, err := f.existing(dir, true)
	if err != nil {
		return actions.Space{}, pathError("statfs", dir, err)
	}
	return actions.Space{Free: uint64(max(0, p.volume.capacity-p.volume.used)), Total: uint64(p.volume.capacity), ReadOnly: p.volume.readOnly()}, nil
}

var (
	_ actions.FS      = (*FS)(nil)
	_ actions.Watcher = (*FS)(nil)
)
