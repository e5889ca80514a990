// Package files changes an [actions.FS] in ways that survive a power cut. When
// a function here returns nil, its change is durable; when it is interrupted,
// it can be called again. Only [Append] and [Rename] differ when they are repeated.
package files

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
)

// ErrTooLarge is returned by [Read] for a file past its limit.
var ErrTooLarge = errors.New("larger than the limit")

// Read returns the content of a regular file of at most limit bytes.
func Read(fsys actions.FS, name string, limit int64) ([]byte, error) {
	info, err := fsys.Stat(name)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s: not a regular file", name)
	}
	f, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	content := bytes.NewBuffer(make([]byte, 0, min(info.Size(), limit)+bytes.MinRead))
	if _, err := content.ReadFrom(io.LimitReader(f, limit+1)); err != nil {
		return nil, err
	}
	if int64(content.Len()) > limit {
		return nil, fmt.Errorf("%s: %w of %d bytes", name, ErrTooLarge, limit)
	}
	return content.Bytes(), nil
}

// Tail returns the last bytes of a file, at most limit of them.
func Tail(fsys actions.FS, name string, limit int64) ([]byte, error) {
	f, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.NewSectionReader(f, max(0, info.Size()-limit), min(limit, info.Size())))
}

// Exists reports whether name exists. An error means that it is not known.
func Exists(fsys actions.FS, name string) (bool, error) {
	_, err := fsys.Lstat(name)
	return err == nil, IgnoreMissing(err)
}

// Text returns the content of a file of at most 4 KiB, without a byte order mark or the
// space around it.
func Text(fsys actions.FS, name string) (string, error) {
	content, err := Read(fsys, name, 4096)
	return strings.TrimSpace(strings.TrimPrefix(string(content), "\uFEFF")), err
}

// Present is [Exists] for callers to whom "not known" is as good as "no".
func Present(fsys actions.FS, name string) bool {
	_, err := fsys.Lstat(name)
	return err == nil
}

// IgnoreMissing returns nil if err says that a file does not exist, else err.
func IgnoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Write replaces a file in one step, making its directory if need be. A reader,
// or the next boot, sees all of the old content or all of the new.
func Write(fsys actions.FS, name string, content []byte, perm fs.FileMode) error {
	return WriteFunc(fsys, name, perm, func(w io.Writer) error {
		_, err := w.Write(content)
		return err
	})
}

// WriteFunc is [Write] for content that fill produces. If fill fails, the old
// file stays.
func WriteFunc(fsys actions.FS, name string, perm fs.FileMode, fill func(io.Writer) error) error {
	if err := MakeDir(fsys, path.Dir(name)); err != nil {
		return err
	}
	draft := draftOf(name)
	err := create(fsys, draft, perm, func(f io.Writer, sync func() error) error {
		if err := fill(f); err != nil {
			return err
		}
		return sync()
	})
	if err == nil {
		err = Rename(fsys, draft, name)
	}
	if err != nil {
		_ = fsys.Remove(draft) // frees the space; the next attempt overwrites it anyway
		return fmt.Errorf("write %s: %w", name, err)
	}
	return nil
}

// Update is [Write] that does nothing if the file has this content already.
func Update(fsys actions.FS, name string, content []byte, perm fs.FileMode) error {
	if old, err := Read(fsys, name, int64(len(content))); err == nil && bytes.Equal(old, content) {
		return nil
	}
	return Write(fsys, name, content, perm)
}

// Mirror makes target a copy of source, which has at most limit bytes. It
// writes only if they differ.
func Mirror(fsys actions.FS, source, target string, limit int64, perm fs.FileMode) error {
	content, err := Read(fsys, source, limit)
	if err != nil {
		return err
	}
	return Update(fsys, target, content, perm)
}

// Append adds text to the end of a file, making the file if need be. It is not
// safe to repeat, since a second call adds the text again.
func Append(fsys actions.FS, name, text string) error {
	f, err := fsys.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	_, err = f.WriteString(text)
	return errors.Join(err, f.Sync(), f.Close(), Sync(fsys, path.Dir(name)))
}

// Link makes name a symbolic link to target in one step, unless it is already.
func Link(fsys actions.FS, target, name string) error {
	if old, err := fsys.Readlink(name); err == nil && old == target {
		return nil
	}
	if err := MakeDir(fsys, path.Dir(name)); err != nil {
		return err
	}
	draft := draftOf(name)
	if Present(fsys, draft) {
		if err := fsys.Remove(draft); err != nil {
			return err
		}
	}
	if err := fsys.Symlink(target, draft); err != nil {
		return err
	}
	return Rename(fsys, draft, name)
}

// Rename gives a file or directory its new name, in a directory that must exist.
// Once it has, a second call fails with [fs.ErrNotExist], as a call does if that
// directory is missing. [IgnoreMissing] hides both.
func Rename(fsys actions.FS, from, to string) error {
	if err := fsys.Rename(from, to); err != nil {
		return err
	}
	if path.Dir(from) == path.Dir(to) {
		return Sync(fsys, path.Dir(to))
	}
	return errors.Join(Sync(fsys, path.Dir(to)), Sync(fsys, path.Dir(from)))
}

// MakeDir makes a directory and its parents, unless they exist.
func MakeDir(fsys actions.FS, dir string) error {
	if _, err := fsys.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := MakeDir(fsys, path.Dir(dir)); err != nil {
		return err
	}
	if err := fsys.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := Sync(fsys, path.Dir(dir)); err != nil {
		_ = fsys.Remove(dir) // or the next attempt would take it for durable
		return err
	}
	return nil
}

// Sync makes a file's content durable, or the names in a directory.
func Sync(fsys actions.FS, name string) error {
	f, err := fsys.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// draftOf names the file in which name is prepared. k3s reads neither drop-ins
// nor manifests with this suffix.
func draftOf(name string) string { return path.Join(path.Dir(name), "."+path.Base(name)+".new") }

func create(fsys actions.FS, name string, perm fs.FileMode, fill func(w io.Writer, sync func() error) error) error {
	f, err := fsys.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, perm)
	if err != nil {
		return err
	}
	return errors.Join(fill(f, f.Sync), f.Close())
}
