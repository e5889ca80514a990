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

// Between file systems a file has these names on its way, so that neither of its real names ever
// shows a part of it. It is going while its copy is coming, and gone once that copy is whole.
// That the target exists proves nothing, since a file may be made again at any time.
const goingSuffix, comingSuffix, goneSuffix = ".nodefsm-going", ".nodefsm-coming", ".nodefsm-gone"

// move renames a file or tree, or else copies and removes it. A mount point stays.
func (p *Place) move(ctx context.Context, from, to string) error {
	mounts, err := p.FS.MountPoints()
	there, thereErr := files.Exists(p.FS, from)
	if err := errors.Join(err, thereErr, files.MakeDir(p.FS, path.Dir(to))); err != nil || slices.Contains(mounts, from) {
		return err
	}
	if err := p.finishMove(ctx, from, to); err != nil {
		return err
	} else if !there {
		return files.Sync(p.FS, path.Dir(to)) // the last attempt may have failed at that
	}
	if err := p.arrive(p.direct(from), p.direct(to)); !errors.Is(err, syscall.EXDEV) {
		return err
	}
	if err := files.Rename(p.FS, from, from+goingSuffix); err != nil {
		return err
	}
	return p.finishMove(ctx, from, to)
}

// finishMove goes on with a move between file systems, if one is under way.
func (p *Place) finishMove(ctx context.Context, from, to string) error {
	going, draft, gone := from+goingSuffix, to+comingSuffix, from+goneSuffix
	if due, err := files.Exists(p.FS, going); err != nil {
		return err
	} else if due {
		if err := p.draftCopy(ctx, files.Salvage, going, draft); err != nil {
			return err
		}
		if err := files.Sync(p.FS, path.Dir(draft)); err != nil {
			return err
		}
		if err := files.Rename(p.FS, going, gone); err != nil {
			return err
		}
	}
	if copied, err := files.Exists(p.FS, gone); err != nil || !copied {
		return err
	}
	if err := files.IgnoreMissing(p.arrive(draft, to)); err != nil {
		return err
	}
	if err := files.Sync(p.FS, path.Dir(to)); err != nil {
		return err
	}
	return files.Remove(p.FS, gone)
}

// arrive renames a file without replacing another.
func (p *Place) arrive(from, to string) error {
	to, err := p.free(to)
	if err != nil {
		return err
	}
	return files.Rename(p.FS, from, to)
}

// clearWay takes what another entry has left half moved, and has been made again since, to where
// it is not mistaken for e's own. An entry that has no files yet has begun no move itself.
func (p *Place) clearWay(ctx context.Context, e actions.Aside, names []string) error {
	if begun, err := files.Exists(p.FS, p.File(e, "")); err != nil || begun {
		return err
	}
	for _, name := range names {
		if err := p.finishIfRemade(ctx, name, p.earlier(e)+name); err != nil {
			return err
		}
	}
	return nil
}

func (p *Place) finishIfRemade(ctx context.Context, from, to string) error {
	remade, err := files.Exists(p.FS, from)
	underWay, wayErr := p.anyExists(from+goingSuffix, from+goneSuffix)
	if err := errors.Join(err, wayErr); err != nil || !remade || !underWay {
		return err
	}
	if err := files.MakeDir(p.FS, path.Dir(to)); err != nil {
		return err
	}
	return p.finishMove(ctx, from, to)
}

func (p *Place) earlier(e actions.Aside) string { return path.Join(p.Path(e.Name), "earlier") }

func (p *Place) anyExists(names ...string) (bool, error) {
	for _, name := range names {
		if there, err := files.Exists(p.FS, name); err != nil || there {
			return there, err
		}
	}
	return false, nil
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
	if err := p.draftCopy(ctx, copyTree, from, to+comingSuffix); err != nil {
		return err
	}
	return files.Rename(p.FS, to+comingSuffix, to)
}

// draftCopy begins a copy anew.
func (p *Place) draftCopy(ctx context.Context, copyTree copier, from, draft string) error {
	if err := files.Remove(p.FS, draft); err != nil {
		return err
	}
	if err := copyTree(ctx, p.FS, from, draft); err != nil {
		return errors.Join(err, files.Remove(p.FS, draft)) // on a full disk, give the room back
	}
	return nil
}

func (p *Place) direct(name string) string {
	if p.Direct == nil {
		return name
	}
	return p.Direct(name)
}
