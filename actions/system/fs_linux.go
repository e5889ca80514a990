package system

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/afero"
	"golang.org/x/sys/unix"

	"github.com/nodefsm/nodefsm/actions"
)

// maxLinks is how many symbolic links Linux follows in one path.
const maxLinks = 40

// NewFS returns the files below root, which is "/" for the host's own. Under
// any other root, ".." and absolute symbolic links resolve as they would after
// chroot, so a copy of a node's files looks as it did on the node. It is no
// defence against another process that changes the links meanwhile.
func NewFS(root string) actions.FS { return files{root: filepath.Clean(root)} }

type files struct{ root string }

// lastLink says what becomes of a symbolic link at the end of a path.
type lastLink bool

const (
	follow   lastLink = true
	noFollow lastLink = false
)

// resolve returns the host's path for name.
func (f files) resolve(name string, last lastLink) (string, error) {
	if f.root == "/" || name == "" {
		return name, nil
	}
	done, rest := "/", components(name)
	for links := 0; len(rest) > 0; {
		next := path.Join(done, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(f.root + next)
		if err != nil || len(rest) == 0 && last == noFollow {
			done = next // any error will recur in the operation itself
			continue
		}
		if links++; links > maxLinks {
			return "", &fs.PathError{Op: "resolve", Path: name, Err: unix.ELOOP}
		}
		if path.IsAbs(target) {
			done = "/"
		}
		rest = append(components(target), rest...)
	}
	return f.root + done, nil
}

func components(name string) []string {
	return strings.FieldsFunc(name, func(r rune) bool { return r == '/' })
}

// query calls op with the host's path for name.
func query[T any](f files, name string, last lastLink, op func(string) (T, error)) (T, error) {
	host, err := f.resolve(name, last)
	if err != nil {
		var none T
		return none, err
	}
	return op(host)
}

// change is query for an op without a result.
func (f files) change(name string, last lastLink, op func(string) error) error {
	host, err := f.resolve(name, last)
	if err != nil {
		return err
	}
	return op(host)
}

// file is an open file that goes by the name it was opened with.
type file struct {
	*os.File
	name string
}

func (f file) Name() string { return f.name }

func (f files) Name() string { return f.root }

func (f files) Open(name string) (afero.File, error) { return f.OpenFile(name, os.O_RDONLY, 0) }

func (f files) Create(name string) (afero.File, error) {
	return f.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o666)
}

func (f files) OpenFile(name string, flag int, perm fs.FileMode) (afero.File, error) {
	last := lastLink(flag&(os.O_EXCL|unix.O_NOFOLLOW) == 0)
	return query(f, name, last, func(host string) (afero.File, error) {
		opened, err := os.OpenFile(host, flag, perm)
		switch {
		case err != nil:
			return nil, err
		case host == name:
			return opened, nil // unwrapped, io.Copy can leave the work to the kernel
		}
		return file{opened, name}, nil
	})
}

func (f files) Stat(name string) (fs.FileInfo, error)  { return query(f, name, follow, os.Stat) }
func (f files) Lstat(name string) (fs.FileInfo, error) { return query(f, name, noFollow, os.Lstat) }
func (f files) Readlink(name string) (string, error)   { return query(f, name, noFollow, os.Readlink) }
func (f files) Remove(name string) error               { return f.change(name, noFollow, os.Remove) }
func (f files) RemoveAll(name string) error            { return f.change(name, noFollow, os.RemoveAll) }

// LstatIfPossible keeps [afero.Walk] from following symbolic links.
func (f files) LstatIfPossible(name string) (fs.FileInfo, bool, error) {
	info, err := f.Lstat(name)
	return info, true, err
}

func (f files) Mkdir(name string, perm fs.FileMode) error {
	return f.change(name, noFollow, func(host string) error { return os.Mkdir(host, perm) })
}

func (f files) MkdirAll(name string, perm fs.FileMode) error {
	return f.change(name, follow, func(host string) error { return os.MkdirAll(host, perm) })
}

func (f files) Chmod(name string, mode fs.FileMode) error {
	return f.change(name, follow, func(host string) error { return os.Chmod(host, mode) })
}

func (f files) Chown(name string, uid, gid int) error {
	return f.change(name, follow, func(host string) error { return os.Chown(host, uid, gid) })
}

func (f files) Chtimes(name string, atime, mtime time.Time) error {
	return f.change(name, follow, func(host string) error { return os.Chtimes(host, atime, mtime) })
}

func (f files) Symlink(target, name string) error {
	return f.change(name, noFollow, func(host string) error { return os.Symlink(target, host) })
}

func (f files) Rename(from, to string) error     { return f.changePair(from, to, os.Rename) }
func (f files) Link(existing, name string) error { return f.changePair(existing, name, os.Link) }

func (f files) changePair(from, to string, op func(from, to string) error) error {
	return f.change(from, noFollow, func(from string) error {
		return f.change(to, noFollow, func(to string) error { return op(from, to) })
	})
}

// pathError names the operation and the file in a system call's error.
func pathError(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: name, Err: err}
}
