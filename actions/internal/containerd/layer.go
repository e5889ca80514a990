package containerd

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

// tree is the directory of an unpacked layer.
type tree struct {
	fsys actions.FS
	dir  string
	// plain remembers which of its directories are reached through no symbolic link.
	plain        map[string]bool
	ours, theirs []byte // for comparing
}

func (r Runtime) tree(l layer) *tree {
	return &tree{r.Host.FS, r.layerDir(l), map[string]bool{}, make([]byte, 32<<10), make([]byte, 32<<10)}
}

// checkLayer returns an [actions.Damage] if a layer, or its blob, is not whole. With no
// blob it can tell only a layer that has been hollowed.
func (r Runtime) checkLayer(ctx context.Context, l layer, blob digest) error {
	t := r.tree(l)
	if there, err := files.Exists(t.fsys, t.dir); err != nil {
		return err
	} else if !there {
		return actions.Damage{Path: t.dir, Why: "it is missing"}
	} else if blob == "" {
		return t.hollowed(l.usage)
	}
	flaws, err := r.flaws(ctx, t, blob)
	if err != nil || len(flaws) == 0 {
		return err
	}
	return actions.Damage{Path: t.dir + slices.Min(slices.Collect(maps.Keys(flaws))), Why: "it is not what its image has"}
}

// mendLayer writes again each file that differs from the blob's, and returns their names.
// It leaves them unsynced, and makes no missing directory.
func (r Runtime) mendLayer(ctx context.Context, l layer, blob digest) (mended []string, err error) {
	t := r.tree(l)
	flaws, err := r.flaws(ctx, t, blob)
	if err != nil || len(flaws) == 0 {
		return nil, err
	}
	err = r.readLayer(ctx, blob, func(e entry) error {
		if index, flawed := flaws[e.name]; !flawed || index != e.index || e.Typeflag == tar.TypeDir {
			return nil
		}
		mended = append(mended, t.dir+e.name)
		return t.restore(e)
	})
	return mended, err
}

// flaws has the index of each entry that the layer lacks or has otherwise, by its name.
func (r Runtime) flaws(ctx context.Context, t *tree, blob digest) (map[string]int, error) {
	flaws := map[string]int{}
	return flaws, r.readLayer(ctx, blob, func(e entry) error {
		delete(flaws, e.name) // of two entries with one name, the later was unpacked
		if plain, err := t.isPlain(path.Dir(e.name)); !plain {
			// It went through a link, perhaps over an earlier entry.
			maps.DeleteFunc(flaws, func(name string, _ int) bool { return path.Base(name) == path.Base(e.name) })
			return err
		}
		differs, err := t.differs(e)
		if differs {
			flaws[e.name] = e.index
		}
		return err
	})
}

// differs passes a file that a whiteout or a directory may have replaced.
func (t *tree) differs(e entry) (bool, error) {
	if !slices.Contains([]byte{tar.TypeReg, tar.TypeDir, tar.TypeSymlink, tar.TypeLink}, e.Typeflag) {
		return false, nil
	}
	switch info, err := t.fsys.Lstat(t.dir + e.name); {
	case err != nil:
		return errors.Is(err, fs.ErrNotExist), files.IgnoreMissing(err)
	case e.Typeflag == tar.TypeSymlink && info.Mode().Type() == fs.ModeSymlink:
		target, err := t.fsys.Readlink(t.dir + e.name)
		return err == nil && target != e.Linkname, err
	case e.Typeflag != tar.TypeReg || !info.Mode().IsRegular():
		return e.Typeflag == tar.TypeReg && info.Mode().Type() == fs.ModeSymlink, nil
	case info.Size() != e.Size:
		return true, nil
	}
	f, err := t.fsys.Open(t.dir + e.name)
	if err != nil {
		return false, err
	}
	defer f.Close()
	for left := e.Size; left > 0; left -= int64(len(t.ours)) {
		n := min(left, int64(len(t.ours)))
		_, ourErr := io.ReadFull(f, t.ours[:n])
		_, theirErr := io.ReadFull(e.content, t.theirs[:n])
		if err := errors.Join(ourErr, theirErr); err != nil || !bytes.Equal(t.ours[:n], t.theirs[:n]) {
			return err == nil, err
		}
	}
	return false, nil
}

// isPlain keeps an image's links from leading out of its layer.
func (t *tree) isPlain(dir string) (bool, error) {
	if plain, known := t.plain[dir]; known {
		return plain, nil
	}
	if dir != "/" {
		if plain, err := t.isPlain(path.Dir(dir)); !plain {
			return false, err
		}
	}
	info, err := t.fsys.Lstat(path.Join(t.dir, dir))
	t.plain[dir] = err == nil && info.IsDir()
	return t.plain[dir], files.IgnoreMissing(err)
}

// restore writes in place, so that hard links and mounted overlays see the result too.
func (t *tree) restore(e entry) (err error) {
	name := t.dir + e.name
	switch e.Typeflag {
	case tar.TypeLink:
		existing := path.Join("/", e.Linkname)
		if plain, err := t.isPlain(path.Dir(existing)); !plain {
			return err
		}
		return t.fsys.Link(t.dir+existing, name)
	case tar.TypeSymlink:
		err = errors.Join(files.IgnoreMissing(t.fsys.Remove(name)), t.fsys.Symlink(e.Linkname, name))
	default:
		err = t.write(name, e.content)
	}
	if err != nil {
		return err
	}
	like := actions.Inode{Mode: e.FileInfo().Mode(), UID: e.Uid, GID: e.Gid, ModTime: e.ModTime, Xattrs: map[string][]byte{}}
	for key, value := range e.PAXRecords {
		// containerd sets none of the trusted ones, which would command overlayfs.
		if key, ok := strings.CutPrefix(key, "SCHILY.xattr."); ok && !strings.HasPrefix(key, "trusted.") {
			like.Xattrs[key] = []byte(value)
		}
	}
	return t.fsys.SetInode(name, like)
}

func (t *tree) write(name string, content io.Reader) error {
	if _, err := t.fsys.Readlink(name); err == nil {
		if err := t.fsys.Remove(name); err != nil {
			return err
		}
	}
	f, err := t.fsys.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Close())
}

// hollowed finds an empty program in a layer that has shrunk since it was unpacked.
// Either alone can be innocent.
func (t *tree) hollowed(usage int64) error {
	const block = 4096
	var empty string
	err := files.Walk(t.fsys, t.dir, func(name string, info fs.FileInfo) error {
		usage -= (info.Size() + block - 1) / block * block
		if info.Mode().IsRegular() && info.Size() == 0 && info.Mode()&0o111 != 0 && path.Ext(name) == "" {
			empty = name
		}
		return nil
	})
	if err == nil && empty != "" && usage > block {
		return actions.Damage{Path: empty, Why: "it is empty, and its layer has shrunk"}
	}
	return err
}
