// Package untar unpacks a .tar.gz so that nothing in it lies, or points, outside
// its directory.
package untar

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
)

const entryLimit = 100_000

// Unpack makes dir, which must not exist, and fills it with at most limit bytes.
// Owners and special permission bits are dropped, and nothing is synced. After
// a failure, dir is the caller's to remove.
func Unpack(ctx context.Context, fsys actions.FS, archive io.Reader, dir string, limit int64) error {
	plain, err := gzip.NewReader(archive)
	if err != nil {
		return err
	}
	if err := fsys.Mkdir(dir, 0o755); err != nil {
		return err
	}
	u := unpacker{fsys: fsys, dir: dir, made: map[string]byte{".": tar.TypeDir}}
	entries, left := tar.NewReader(plain), limit
	for n := 0; ctx.Err() == nil; n++ {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if left -= max(header.Size, 0); left < 0 || max(n, len(u.made)) > entryLimit {
			return fmt.Errorf("it holds more than %d bytes or %d entries", limit, entryLimit)
		}
		if err := u.add(header, entries); err != nil {
			return fmt.Errorf("%q: %w", header.Name, err)
		}
	}
	return context.Cause(ctx)
}

type unpacker struct {
	fsys actions.FS
	dir  string
	// made holds the type of everything in dir.
	made map[string]byte
}

func (u unpacker) add(header *tar.Header, content io.Reader) error {
	name := path.Clean(header.Name)
	switch {
	case header.Typeflag == tar.TypeXGlobalHeader:
		return nil
	case !fs.ValidPath(name):
		return errors.New("lies outside the archive")
	case header.Typeflag == tar.TypeDir:
		return u.makeDir(name)
	case u.made[name] != 0:
		return errors.New("appears twice")
	}
	if err := u.makeDir(path.Dir(name)); err != nil {
		return err
	}
	u.made[name] = header.Typeflag
	full, target := path.Join(u.dir, name), path.Clean(header.Linkname)
	switch header.Typeflag {
	case tar.TypeReg:
		f, err := u.fsys.OpenFile(full, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fs.FileMode(header.Mode)&0o755|0o600)
		if err != nil {
			return err
		}
		_, err = io.Copy(f, content)
		return errors.Join(err, f.Close())
	case tar.TypeSymlink:
		// The cleaned target has ".." only at its start, where it climbs real
		// directories. It therefore leads where it seems to.
		if path.IsAbs(target) || !fs.ValidPath(path.Join(path.Dir(name), target)) {
			return fmt.Errorf("links to %q, outside the archive", header.Linkname)
		}
		return u.fsys.Symlink(target, full)
	case tar.TypeLink:
		if u.made[target] != tar.TypeReg {
			return fmt.Errorf("links to %q, which is no earlier file of the archive", header.Linkname)
		}
		return u.fsys.Link(path.Join(u.dir, target), full)
	}
	return errors.New("is not a file, a directory or a link")
}

// makeDir makes a directory and its parents, none of which may be a link.
func (u unpacker) makeDir(name string) error {
	const depthLimit = 64
	switch {
	case u.made[name] == tar.TypeDir:
		return nil
	case u.made[name] != 0:
		return fmt.Errorf("%q is not a directory", name)
	case strings.Count(name, "/") > depthLimit:
		return errors.New("is nested too deeply")
	}
	if err := u.makeDir(path.Dir(name)); err != nil {
		return err
	}
	u.made[name] = tar.TypeDir
	return u.fsys.Mkdir(path.Join(u.dir, name), 0o755)
}
