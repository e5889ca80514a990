package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
)

// List returns the paths of a directory's entries in order, or none if the
// directory is missing.
func List(fsys actions.FS, dir string) ([]string, error) {
	f, err := fsys.Open(dir)
	if err != nil {
		return nil, IgnoreMissing(err)
	}
	defer f.Close()
	names, err := f.Readdirnames(0)
	slices.Sort(names)
	for i, name := range names {
		names[i] = path.Join(dir, name)
	}
	return names, err
}

// Walk visits name and all below it in order, following no link.
func Walk(fsys actions.FS, name string, visit func(name string, info fs.FileInfo) error) error {
	info, err := fsys.Lstat(name)
	if err != nil {
		return err
	}
	if err := visit(name, info); err != nil || !info.IsDir() {
		return err
	}
	entries, err := List(fsys, name)
	for i := 0; err == nil && i < len(entries); i++ {
		err = Walk(fsys, entries[i], visit)
	}
	return err
}

// Remove removes files and whole directories; missing ones are no error. It
// follows no link and enters no mount point: what is mounted below a directory
// stays, with the directories that lead to it.
func Remove(fsys actions.FS, names ...string) error {
	for _, name := range names {
		if found, err := drop(fsys, name); err != nil {
			return err
		} else if !found {
			continue
		}
		if err := Sync(fsys, path.Dir(name)); err != nil {
			return err
		}
	}
	return nil
}

// Drop is [Remove] with no sync, for what may come back after a power cut.
func Drop(fsys actions.FS, name string) error {
	_, err := drop(fsys, name)
	return err
}

func drop(fsys actions.FS, name string) (found bool, err error) {
	info, err := fsys.Lstat(name)
	if err != nil {
		return false, IgnoreMissing(err)
	}
	var mounts []string
	if info.IsDir() {
		if mounts, err = MountsIn(fsys, name); err != nil {
			return true, err
		}
	}
	return true, removeTree(fsys, name, mounts)
}

// Empty is [Remove] for all entries of dir but those to keep.
func Empty(fsys actions.FS, dir string, keep ...string) error {
	entries, err := List(fsys, dir)
	if err != nil {
		return err
	}
	return Remove(fsys, slices.DeleteFunc(entries, func(name string) bool { return slices.Contains(keep, name) })...)
}

func removeTree(fsys actions.FS, name string, mounts []string) error {
	if slices.Contains(mounts, name) {
		return nil
	}
	info, err := fsys.Lstat(name)
	if err != nil {
		return IgnoreMissing(err)
	}
	if info.IsDir() {
		entries, err := List(fsys, name)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if err := removeTree(fsys, entry, mounts); err != nil {
				return err
			}
		}
		if slices.ContainsFunc(mounts, func(m string) bool { return strings.HasPrefix(m, name+"/") }) {
			return Sync(fsys, name)
		}
	}
	return IgnoreMissing(fsys.Remove(name))
}

// Copy copies a file or tree as "cp -a" does, with owners, permissions, times,
// extended attributes, special files and both kinds of link. Files at the target
// are replaced and directories merged. A directory that is a mount point on
// either side is left out below its top, as is a file that is one, or that
// vanishes meanwhile, or that skip names by its source path.
func Copy(ctx context.Context, fsys actions.FS, source, target string, skip ...string) error {
	return copier{fsys: fsys, skip: skip}.run(ctx, source, target)
}

// CopyLinked is [Salvage] that gives regular files a further name, as "cp -al" does.
func CopyLinked(ctx context.Context, fsys actions.FS, source, target string, skip ...string) error {
	return copier{fsys: fsys, skip: skip, share: true, salvages: true}.run(ctx, source, target)
}

// CopyBelow is [Copy] of each of the names that exists, to the same path below root.
func CopyBelow(ctx context.Context, fsys actions.FS, root string, names ...string) error {
	for _, name := range names {
		if found, err := Exists(fsys, name); err != nil {
			return err
		} else if !found {
			continue
		}
		if err := (copier{fsys: fsys}).unsynced(ctx, name, root+name); err != nil {
			return err
		}
	}
	return fsys.SyncAll(root)
}

// MirrorTree makes target hold the regular files that source holds, with their owners and
// times, and no others. Each changes in one step, and one that is right is not touched.
// No file may have more than limit bytes.
func MirrorTree(fsys actions.FS, source, target string, limit int64) error {
	each := func(root string, visit func(rest string) error) error {
		if found, err := Exists(fsys, root); !found {
			return err
		}
		return Walk(fsys, root, func(name string, info fs.FileInfo) error {
			if !info.Mode().IsRegular() {
				return nil
			}
			return visit(strings.TrimPrefix(name, root))
		})
	}
	if err := each(source, func(rest string) error {
		inode, err := fsys.Inode(source + rest)
		if err == nil {
			err = Mirror(fsys, source+rest, target+rest, limit, inode.Mode.Perm())
		}
		if now, _ := fsys.Inode(target + rest); err != nil || now.ModTime.Equal(inode.ModTime) {
			return err
		}
		return errors.Join(fsys.SetInode(target+rest, inode), Sync(fsys, target+rest))
	}); err != nil {
		return err
	}
	return each(target, func(rest string) error {
		if wanted, err := Exists(fsys, source+rest); wanted || err != nil {
			return err
		}
		return Remove(fsys, target+rest)
	})
}

func (c copier) run(ctx context.Context, source, target string) error {
	if err := c.unsynced(ctx, source, target); err != nil {
		return err
	}
	if info, err := c.fsys.Lstat(target); err == nil && !info.IsDir() {
		target = path.Dir(target) // a link may lead nowhere
	}
	return c.fsys.SyncAll(target)
}

func (c copier) unsynced(ctx context.Context, source, target string) error {
	fsys := c.fsys
	inSource, err := MountsIn(fsys, source)
	inTarget, targetErr := MountsIn(fsys, target)
	if err := errors.Join(err, targetErr); err != nil {
		return err
	}
	if _, err := fsys.Lstat(source); err != nil {
		return err
	}
	if err := MakeDir(fsys, path.Dir(target)); err != nil {
		return err
	}
	c.mounts = slices.DeleteFunc(slices.Concat(inSource, inTarget), func(m string) bool { return m == source || m == target })
	c.linked = map[uint64]string{}
	if err := c.copy(ctx, source, target); err != nil {
		return fmt.Errorf("copy %s to %s: %w", source, target, err)
	}
	return nil
}

type copier struct {
	fsys            actions.FS
	mounts, skip    []string
	share, salvages bool
	linked          map[uint64]string // the first copy of each file that has several names
}

func (c copier) copy(ctx context.Context, source, target string) error {
	if ctx.Err() != nil || slices.Contains(c.skip, source) || slices.Contains(c.mounts, target) {
		return context.Cause(ctx)
	}
	inode, err := c.fsys.Inode(source)
	if err != nil {
		return IgnoreMissing(err)
	}
	switch {
	case inode.Mode.IsDir():
		err = c.copyDir(ctx, source, target)
	case slices.Contains(c.mounts, source):
		return nil
	case c.share && inode.Mode.IsRegular() && c.fsys.Link(source, target) == nil:
		return nil // what cannot be linked is copied
	default:
		err = c.copyFile(source, target, inode)
	}
	if err != nil {
		if there, unknown := Exists(c.fsys, source); !there && unknown == nil {
			return nil // pods go on writing and removing while k3s is down
		}
		return err
	}
	return c.fsys.SetInode(target, inode)
}

func (c copier) copyDir(ctx context.Context, source, target string) error {
	if info, err := c.fsys.Lstat(target); err != nil || !info.IsDir() {
		if err := c.clear(target); err != nil {
			return err
		}
		if err := c.fsys.Mkdir(target, 0o700); err != nil {
			return err
		}
	}
	if slices.Contains(c.mounts, source) {
		return nil
	}
	entries, err := List(c.fsys, source)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := c.copy(ctx, entry, path.Join(target, path.Base(entry))); err != nil {
			return err
		}
	}
	return nil
}

func (c copier) copyFile(source, target string, inode actions.Inode) error {
	if err := c.clear(target); err != nil {
		return err
	}
	if first, ok := c.linked[inode.Number]; ok {
		return c.fsys.Link(first, target)
	}
	if inode.Links > 1 {
		c.linked[inode.Number] = target
	}
	switch inode.Mode.Type() {
	case 0:
		err := copyContent(c.fsys, source, target)
		if c.salvages && Unreadable(c.fsys, source, err) {
			return salvage(c.fsys, source, target)
		}
		return err
	case fs.ModeSymlink:
		to, err := c.fsys.Readlink(source)
		if err != nil {
			return err
		}
		return c.fsys.Symlink(to, target)
	default:
		return c.fsys.Mknod(target, inode.Mode, inode.Device)
	}
}

func copyContent(fsys actions.FS, source, target string) error {
	f, err := fsys.Open(source)
	if err != nil {
		return err
	}
	defer f.Close()
	return create(fsys, target, 0o600, func(w io.Writer, _ func() error) error {
		_, err := io.Copy(w, f)
		return err
	})
}

func (c copier) clear(target string) error { return removeTree(c.fsys, target, c.mounts) }
