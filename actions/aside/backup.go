package aside

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	// draft is the name of a backup until it is whole.
	draft = string(actions.AsideBackup) + comingSuffix
	// Of each line of backups, so many of the newest are kept.
	keptNewest = 3
	// Backups other than the newest two may take a twentieth of the file system.
	backupsDivisor = 20
)

// keptSpans lists the ages within which the oldest backup is kept too.
func keptSpans() []time.Duration {
	return []time.Duration{time.Hour, 12 * time.Hour, 2 * 24 * time.Hour, Lifetime}
}

// ErrBroken says that the files of an entry are not those that were sealed.
var ErrBroken = errors.New("it is not as it was written")

// Publish makes a backup of about this size. fill writes its files, durably and under their
// own paths, below the directory that it is given, and may add to the description. The
// entry appears sealed and whole, or not at all. Calls must not overlap.
func (p *Place) Publish(ctx context.Context, e actions.Aside, size int64, fill func(root string, e *actions.Aside) error) (_ actions.Aside, err error) {
	p.mu.Lock()
	p.drafting = true
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.drafting = false
		err = errors.Join(err, p.dropDraft())
	}()
	if err := cmp.Or(files.Remove(p.FS, p.Path(draft)), p.makeDir(), p.roomFor(size)); err != nil {
		return e, err
	}
	e.Kind, e.Time = actions.AsideBackup, p.Clock.Now()
	root := p.File(actions.Aside{Name: draft}, "")
	if err := fill(root, &e); err != nil {
		return e, err
	}
	if e.Seal, err = p.seal(ctx, root); err != nil {
		return e, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	e = p.begin(e)
	if err := p.describe(draft, e); err != nil {
		return e, err
	}
	return e, files.Rename(p.FS, p.Path(draft), p.Path(e.Name))
}

func (p *Place) dropDraft() error {
	if p.drafting || !files.Present(p.FS, p.Path(draft)) {
		return nil
	}
	return files.Remove(p.FS, p.Path(draft))
}

// roomFor refuses a backup that would make the disk need room, or take much of what is
// left on one that does.
func (p *Place) roomFor(size int64) error {
	space, err := p.FS.Space(p.Dir)
	if need := uint64(size); err == nil && space.Free < need+space.Total/roomDivisor && space.Free < need*roomDivisor {
		return actions.DiskFull.Errorf("no room for a backup of %d MiB in %s, which has %d MiB free", size>>20, p.Dir, space.Free>>20)
	}
	return err
}

// seal returns a digest of the names and contents of the files below a directory.
func (p *Place) seal(ctx context.Context, root string) (string, error) {
	sum := sha256.New()
	err := files.Walk(p.FS, root, func(name string, info fs.FileInfo) error {
		if !info.Mode().IsRegular() || ctx.Err() != nil {
			return context.Cause(ctx)
		}
		f, err := p.FS.Open(name)
		if err != nil {
			return err
		}
		defer f.Close()
		fmt.Fprintf(sum, "%q %d\n", strings.TrimPrefix(name, root), info.Size())
		_, err = io.Copy(sum, f)
		return err
	})
	return fmt.Sprintf("%x", sum.Sum(nil)), err
}

// Verify reads all of a backup, and gives [ErrBroken] if that does not match its seal.
func (p *Place) Verify(ctx context.Context, e actions.Aside) error {
	seal, err := p.seal(ctx, p.File(e, ""))
	unread, named := errors.AsType[*fs.PathError](err)
	if err = files.IgnoreMissing(err); err == nil && seal != e.Seal || named && files.Unreadable(p.FS, unread.Path, err) {
		return fmt.Errorf("%s: %w", e.Name, ErrBroken)
	}
	return err
}

// Condemn marks an entry as damaged.
func (p *Place) Condemn(e actions.Aside) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	e.Damaged = true
	return p.write(e)
}

// Newest returns the entries that can be read, the last one made first, whatever the
// clock said. The error is set, beside them, if a backup is not among them.
func (p *Place) Newest() ([]actions.Aside, error) {
	entries, unread, err := p.list()
	for _, name := range slices.Sorted(maps.Keys(unread)) {
		if isBackup(name) {
			err = cmp.Or(err, unread[name])
		}
	}
	return newestFirst(entries), err
}

func newestFirst(entries []actions.Aside) []actions.Aside {
	slices.Reverse(entries)
	slices.SortStableFunc(entries, func(a, b actions.Aside) int { return b.Serial - a.Serial })
	return entries
}

func isBackup(name string) bool { return strings.HasPrefix(name, string(actions.AsideBackup)+"-") }

// Thin deletes the backups that others make needless. Each datastore has a line of its
// own, so that one which has been begun anew pushes out nothing of the one before. So have
// the backups that an operator has asked for. Thin spares the named entries.
func (p *Place) Thin(spare ...string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	entries, _, err := p.list()
	space, spaceErr := p.FS.Space(p.Dir)
	if err := cmp.Or(err, spaceErr); err != nil {
		return err
	}
	type line struct {
		origin string
		asked  bool
	}
	entries = slices.DeleteFunc(newestFirst(entries), func(e actions.Aside) bool { return !e.Restorable() || e.Kind != actions.AsideBackup })
	lines := map[line][]actions.Aside{}
	for _, e := range entries {
		lines[line{e.Origin, e.Asked}] = append(lines[line{e.Origin, e.Asked}], e)
	}
	var size int64
	origins := map[string]bool{}
	for i, e := range entries {
		kept := worthKeeping(e, lines[line{e.Origin, e.Asked}])
		if kept && i >= 2 && origins[e.Origin] {
			size += p.Size(e)
			kept = uint64(size) <= space.Total/backupsDivisor
		}
		if origins[e.Origin] = true; !kept && !slices.Contains(spare, e.Name) {
			if err := p.remove(e); err != nil {
				return err
			}
		}
	}
	return nil
}

// worthKeeping judges a backup by its line, which has the newest first.
func worthKeeping(e actions.Aside, line []actions.Aside) bool {
	place := slices.IndexFunc(line, func(other actions.Aside) bool { return other.Name == e.Name })
	return place < keptNewest || slices.ContainsFunc(keptSpans(), func(span time.Duration) bool {
		within := func(b actions.Aside) bool { return line[0].Time.Sub(b.Time).Abs() < span }
		return within(e) && !slices.ContainsFunc(line[place+1:], within)
	})
}
