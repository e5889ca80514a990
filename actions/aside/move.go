package aside

import (
	"context"
	"errors"
	"path"
	"slices"
	"syscall"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

// Between file systems a file has these names on its way, so that neither of its
// real names ever shows a part of it.
const goingSuffix, comingSuffix = ".nodefsm-going", ".nodefsm-coming"

// move renames a file or tree, or else copies and removes it. A mount point stays.
func (p *Place) move(ctx context.Context, from, to string) error {
	mounts, err := p.FS.MountPoints()
	there, thereErr := files.Exists(p.FS, from)
	if err := errors.Join(err, thereErr, files.MakeDir(p.FS, path.Dir(to))); err != nil || slices.Contains(mounts, from) {
		return err
	}
	if there {
		if to, err = p.free(to); err != nil {
			return err
		}
		if err := files.Rename(p.FS, p.direct(from), p.direct(to)); !errors.Is(err, syscall.EXDEV) {
			return err
		}
		if err := files.Rename(p.FS, from, from+goingSuffix); err != nil {
			return err
		}
	}
	return p.finishMove(ctx, from, to)
}

func (p *Place) finishMove(ctx context.Context, from, to string) error {
	if err := p.duplicate(ctx, files.Salvage, from+goingSuffix, to); err != nil {
		return err
	}
	return files.Remove(p.FS, from+goingSuffix)
}

// clearWay finishes a move that has failed halfway, if its file has been made again since.
func (p *Place) clearWay(ctx context.Context, from, to string) error {
	remade, err := files.Exists(p.FS, from)
	going, goingErr := files.Exists(p.FS, from+goingSuffix)
	if err := errors.Join(err, goingErr); err != nil || !remade || !going {
		return err
	}
	return p.finishMove(ctx, from, to)
}

// free returns a name that nothing has yet. It is other than to only if
// the file was made again after it had been moved, and then both are kept.
func (p *Place) free(to string) (string, error) {
	for ; ; to += ".again" {
		if taken, err := files.Exists(p.FS, to); err != nil {
			return "", err
		} else if !taken {
			return to, nil
		}
	}
}

type copier func(ctx context.Context, fsys actions.FS, source, target string, skip ...string) error

// duplicate makes to appear whole, unless it is there already.
func (p *Place) duplicate(ctx context.Context, copyTree copier, from, to string) error {
	if done, err := files.Exists(p.FS, to); err != nil {
		return err
	} else if done {
		return files.Sync(p.FS, path.Dir(to))
	}
	draft := to + comingSuffix
	if err := files.Remove(p.FS, draft); err != nil {
		return err
	}
	if err := copyTree(ctx, p.FS, from, draft); err != nil {
		return errors.Join(err, files.Remove(p.FS, draft)) // on a full disk, give the room back
	}
	return files.Rename(p.FS, draft, to)
}

func (p *Place) direct(name string) string {
	if p.Direct == nil {
		return name
	}
	return p.Direct(name)
}
