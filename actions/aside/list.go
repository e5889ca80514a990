package aside

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

// List returns the entries, oldest first. One whose description is lost, or cannot
// be read, counts as damaged.
func (p *Place) List() ([]actions.Aside, error) {
	entries, unread, err := p.list()
	for name, cause := range unread {
		entries = append(entries, actions.Aside{Name: name, Time: timeIn(name), About: fmt.Sprintf("files that cannot be read (%v)", cause), Damaged: true})
	}
	slices.SortStableFunc(entries, byTime)
	return entries, err
}

// Listed is [Place.List] for an operator, with the place and the size of each entry's files.
func (p *Place) Listed() ([]actions.ListedAside, error) {
	entries, err := p.List()
	listed := []actions.ListedAside{}
	for _, e := range entries {
		listed = append(listed, actions.ListedAside{Aside: e, Dir: p.File(e, ""), Size: p.Size(e)})
	}
	return listed, err
}

// Find returns the entry of this name, or an error that is [actions.ErrNotFound].
func (p *Place) Find(name string) (actions.Aside, error) {
	entries, unread, err := p.list()
	if i := slices.IndexFunc(entries, func(e actions.Aside) bool { return e.Name == name }); i >= 0 {
		return entries[i], nil
	} else if err := errors.Join(err, unread[name]); err != nil {
		return actions.Aside{}, err
	}
	return actions.Aside{}, fmt.Errorf("%.80q in %s: %w", name, p.Dir, actions.ErrNotFound)
}

// list returns the entries that can be read, oldest first, and by name what keeps the others from it.
func (p *Place) list() (entries []actions.Aside, unread map[string]error, err error) {
	return p.listIf(func(string) bool { return true })
}

func (p *Place) listIf(wanted func(name string) bool) (entries []actions.Aside, unread map[string]error, err error) {
	dirs, err := files.List(p.FS, p.Dir)
	unread = map[string]error{}
	for _, dir := range dirs {
		if name := path.Base(dir); name == draft || !wanted(name) {
			continue
		}
		if e, err := p.read(dir); err != nil {
			unread[path.Base(dir)] = err
		} else if e.Name != "" {
			entries = append(entries, e)
		}
	}
	slices.SortStableFunc(entries, byTime)
	return entries, unread, err
}

// read returns an entry with no name for what is none, or was cut short before it held anything.
func (p *Place) read(dir string) (e actions.Aside, err error) {
	info, err := p.FS.Lstat(dir)
	if err != nil || !info.IsDir() {
		return e, files.IgnoreMissing(err)
	}
	e, found, err := p.readDescription(path.Join(dir, entryFile))
	if !found {
		e, found, _ = p.readDescription(path.Join(dir, spareFile)) // the first error says enough
	}
	if !found {
		if files.IgnoreMissing(err) != nil && !errors.Is(err, files.ErrTooLarge) {
			return actions.Aside{}, err
		}
		if !files.Present(p.FS, path.Join(dir, "files")) {
			return actions.Aside{}, nil
		}
		e = actions.Aside{Time: info.ModTime(), About: "files whose description is lost", Damaged: true}
	}
	e.Name = path.Base(dir)
	e.Dropped = e.Dropped || files.Present(p.FS, p.doomed(e))
	return e, nil
}

// readDescription gives an error only if the file cannot be read.
func (p *Place) readDescription(name string) (e actions.Aside, found bool, err error) {
	content, err := files.Read(p.FS, name, entryLimit)
	e, invalid := files.Decode(p.FS, content, func(content []byte) (e actions.Aside, err error) {
		err = json.Unmarshal(content, &e)
		return e, err
	})
	e.Paths, e.Pending = slices.Clone(e.Paths), slices.Clone(e.Pending)
	return e, invalid == nil, err
}

func byTime(a, b actions.Aside) int { return a.Time.Compare(b.Time) }
