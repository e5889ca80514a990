// Package aside is the one place for backups, and for data that a node replaces. Nothing
// goes there in part or twice, whatever is cut, and all of it can be brought back
// until it is pruned.
//
// Each entry is a directory that holds entry.json, an [actions.Aside], and below
// files/ the data under its original paths.
package aside

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

// spareFile is a copy of entryFile, in case that is damaged.
const entryFile, spareFile, entryLimit = "entry.json", "entry.spare", 64 << 10

// roomPatience is longer than it takes [Place.Prune] to come round.
const roomPatience = 3 * time.Minute

// Place is a directory of entries. It is safe for concurrent use.
type Place struct {
	FS    actions.FS
	Clock actions.Clock
	Dir   string
	// Fixed lists what stays where it is when all of its directory is set aside.
	Fixed []string
	// Direct returns the name by which a file can be renamed into Dir, if a bind
	// mount is in the way of its usual one.
	Direct func(name string) string

	mu       sync.Mutex // held while an entry changes
	drafting bool       // a backup is being made
	watch    clockWatch
}

// Order says what to set aside. Its lists are of [actions.Aside.Paths].
type Order struct {
	actions.Aside
	// Move is taken away, and Copy stays in use. Link stays in use and shares its
	// files with the entry, which takes no room and outlasts their deletion.
	Move, Copy, Link []string
}

// Put sets files aside. Missing ones are no error, and make no entry by themselves.
//
// Orders with the same Kind and Occasion share an entry, and each of its paths is
// taken once: after that Put leaves it alone, whatever it has come to hold. With no
// Occasion, an order makes a new entry, or finishes one that was interrupted.
//
// A disk with no room gets a while to have some again. After that the files are
// deleted, as [Place.Prune] would do, since the node cannot go on until they are gone.
func (p *Place) Put(ctx context.Context, o Order) error {
	for began := p.Clock.Uptime(); ; {
		p.mu.Lock()
		err := p.put(ctx, o)
		full := errors.Is(err, syscall.ENOSPC)
		if full && p.Clock.Uptime()-began >= roomPatience {
			err, full = p.forgo(o), false
		}
		p.mu.Unlock()
		if full {
			actions.Advise(ctx, actions.DiskFull)
			actions.Waiting(ctx, "room to set aside "+o.About+" (no space left)")
			if err = actions.Sleep(ctx, p.Clock, roomPatience/10); err == nil {
				continue
			}
		}
		if err != nil {
			return fmt.Errorf("set aside %s: %w", o.About, err)
		}
		return nil
	}
}

func (p *Place) put(ctx context.Context, o Order) error {
	e, err := p.entryFor(o)
	if err != nil {
		return err
	}
	due := func(places []string) []string {
		return slices.DeleteFunc(slices.Clone(places), func(place string) bool { return slices.Contains(e.Paths, place) })
	}
	if e.Pending = due(slices.Concat(o.Copy, o.Link, o.Move)); len(e.Pending) == 0 {
		return files.IgnoreMissing(files.Sync(p.FS, p.Path(e.Name))) // the last attempt may have failed at that
	}
	if e.Name == "" {
		if found, err := p.members("", e.Pending); err != nil || len(found) == 0 {
			return err
		}
		e = p.begin(e)
	}
	if err := p.write(e); err != nil {
		return err
	}
	copied, err := p.members("", due(o.Copy))
	linked, linkErr := p.members("", due(o.Link))
	moved, moveErr := p.members("", due(o.Move))
	if err := errors.Join(err, linkErr, moveErr); err != nil {
		return err
	}
	if err := p.clearWay(ctx, e, moved); err != nil {
		return err
	}
	for _, name := range slices.Concat(copied, linked, moved) {
		switch kept := p.File(e, name); {
		case slices.Contains(copied, name):
			err = p.duplicate(ctx, files.Salvage, name, kept)
		case slices.Contains(linked, name):
			err = p.duplicate(ctx, files.CopyLinked, p.direct(name), kept)
		default:
			err = p.move(ctx, name, kept)
		}
		if err != nil {
			return err
		}
	}
	e.Paths, e.Pending = append(e.Paths, e.Pending...), nil
	return p.write(e)
}

// entryFor returns the entry that an order continues, or one with no name.
func (p *Place) entryFor(o Order) (actions.Aside, error) {
	entries, unread, err := p.list()
	for name, cause := range unread {
		if strings.HasPrefix(name, string(o.Kind)+"-") && p.Clock.Now().Sub(timeIn(name)).Abs() < time.Hour {
			return o.Aside, cause // it may be the one, which an older entry hardly is
		}
	}
	for _, e := range slices.Backward(entries) {
		if e.Kind == o.Kind && e.Occasion == o.Occasion && (o.Occasion != "" || len(e.Pending) > 0 && e.About == o.About) {
			return e, err
		}
	}
	return o.Aside, err
}

const nameTime = "-20060102-150405"

// begin names a new entry.
func (p *Place) begin(e actions.Aside) actions.Aside {
	if e.Kind != actions.AsideBackup { // that dates from before its copy
		e.Time = p.Clock.Now()
	}
	if _, trusted := p.now(); trusted {
		e.KeptFrom = e.Time
	}
	e.Serial = 1
	if entries, _ := p.Newest(); len(entries) > 0 { // what cannot be read has no place in the order
		e.Serial += entries[0].Serial
	}
	for at := e.Time.UTC(); ; at = at.Add(time.Second) {
		if e.Name = string(e.Kind) + at.Format(nameTime); !files.Present(p.FS, p.Path(e.Name)) {
			return e
		}
	}
}

func timeIn(name string) time.Time {
	at, _ := time.Parse(nameTime, name[max(0, len(name)-len(nameTime)):]) // a foreign name has none
	return at
}

func (p *Place) write(e actions.Aside) error {
	if err := p.makeDir(); err != nil {
		return err
	}
	return p.describe(e.Name, e)
}

func (p *Place) makeDir() error {
	if err := files.MakeDir(p.FS, p.Dir); err != nil {
		return err
	}
	return p.FS.Chmod(p.Dir, 0o700)
}

// describe writes an entry's description into the directory of this name.
func (p *Place) describe(name string, e actions.Aside) error {
	content, err := json.MarshalIndent(e, "", "  ")
	if err != nil {
		return err
	}
	content = append(content, '\n')
	if err := files.Write(p.FS, path.Join(p.Path(name), entryFile), content, 0o600); err != nil || len(e.Pending) > 0 {
		return err
	}
	_ = files.Write(p.FS, path.Join(p.Path(name), spareFile), content, 0o600) // the entry is whole without it
	return nil
}

// Path returns the directory of an entry.
func (p *Place) Path(name string) string { return path.Join(p.Dir, name) }

// File returns where an entry keeps the file that had this name.
func (p *Place) File(e actions.Aside, name string) string {
	return path.Join(p.Path(e.Name), "files", name)
}

// Size returns the bytes in an entry's files, as far as they can be read.
func (p *Place) Size(e actions.Aside) (size int64) {
	_ = files.Walk(p.FS, p.File(e, ""), func(_ string, info fs.FileInfo) error {
		if info.Mode().IsRegular() {
			size += info.Size()
		}
		return nil
	})
	return size
}

// BringBack moves an entry's files to where they came from, and removes it. The
// caller has first set aside what was there. An entry that is gone is no error.
func (p *Place) BringBack(ctx context.Context, name string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	e, err := p.Find(name)
	if errors.Is(err, actions.ErrNotFound) {
		return files.Remove(p.FS, p.Path(name))
	}
	kept, listErr := p.members(p.File(e, ""), e.Paths)
	if err := cmp.Or(err, listErr); err != nil {
		return err
	}
	// Something else may have run the node since its files were set aside.
	var inTheWay []string
	for _, name := range kept {
		if due, err := p.anyExists(p.File(e, name), p.File(e, name)+goingSuffix, name+comingSuffix); err != nil {
			return err
		} else if due {
			inTheWay = append(inTheWay, name)
		}
	}
	if err := p.put(ctx, Order{Aside: actions.Aside{Kind: actions.AsideRestore, About: "files that were in the way of " + name}, Move: inTheWay}); err != nil {
		return err
	}
	for _, name := range slices.Backward(kept) { // what went first comes back last
		if err := p.move(ctx, p.File(e, name), name); err != nil {
			return fmt.Errorf("bring back %s: %w", name, err)
		}
	}
	return p.remove(e)
}

// members lists what there is of some places below root, by its name without
// root. That includes what is half moved. Directories come last, so that a marker
// goes before the work which it claims, and comes back after it.
func (p *Place) members(root string, places []string) ([]string, error) {
	var names, dirs []string
	for _, place := range places {
		entries, err := files.List(p.FS, root+path.Dir(place))
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			name := strings.TrimPrefix(strings.TrimSuffix(strings.TrimSuffix(entry, goingSuffix), goneSuffix), root)
			all := strings.HasSuffix(place, "/") && !slices.Contains(p.Fixed, name) && !strings.HasSuffix(name, comingSuffix)
			if !all && name != place || slices.Contains(names, name) || slices.Contains(dirs, name) {
				continue
			}
			if info, err := p.FS.Lstat(entry); err != nil {
				return nil, err
			} else if info.IsDir() {
				dirs = append(dirs, name)
			} else {
				names = append(names, name)
			}
		}
	}
	return append(names, dirs...), nil
}
