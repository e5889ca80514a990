package aside

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"syscall"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	// Lifetime is how long an entry is kept, if the disk has the room.
	Lifetime = 7 * 24 * time.Hour
	// A disk needs room when less than a tenth of it is free, as the kubelet sees it too.
	roomDivisor = 10
)

// Prune deletes the entries that are past their [Lifetime], and the files of
// others while the disk needs the room: oldest first, and what may be the only
// copy last. It spares the named entries, and returns a sentence for each deletion.
func (p *Place) Prune(spare ...string) (deleted []string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	entries, _, err := p.list()
	if err := cmp.Or(err, p.dropDraft()); err != nil {
		return nil, err
	}
	now, trusted := p.now()
	entries = slices.DeleteFunc(entries, func(e actions.Aside) bool { return slices.Contains(spare, e.Name) })
	slices.SortStableFunc(entries, func(a, b actions.Aside) int { return rank(a) - rank(b) })
	for _, e := range entries {
		why, err := p.prune(e, now, trusted)
		if err != nil {
			return deleted, fmt.Errorf("prune %s: %w", p.Path(e.Name), err)
		} else if why != "" {
			deleted = append(deleted, fmt.Sprintf("%s, which held %s, is deleted %s", e.Name, e.About, why))
		}
	}
	return deleted, nil
}

func rank(e actions.Aside) int {
	if e.Damaged || e.Kind == actions.AsideVolumes {
		return 1
	}
	return 0
}

func (p *Place) prune(e actions.Aside, now time.Time, clockTrusted bool) (why string, err error) {
	switch {
	case !e.KeptFrom.IsZero() && e.KeptFrom.Before(p.watch.steppedTo):
		err = p.keepFrom(&e, p.watch.steppedTo) // the next runner will not know of the step
	case !clockTrusted:
	case e.KeptFrom.IsZero() && now.Sub(e.Time).Abs() < Lifetime: // whatever the clock was, there is no hurry
	case e.KeptFrom.IsZero() && e.Time.Before(now) && now.Sub(e.Time) <= p.Clock.Uptime():
		return "after 7 days", p.remove(e)
	case e.KeptFrom.IsZero() || e.KeptFrom.After(now.Add(Lifetime)):
		// Its time may be wrong, so only what this runner has seen pass counts.
		err = p.keepFrom(&e, now.Add(-min(p.Clock.Uptime(), Lifetime/2)))
	case now.Sub(e.KeptFrom) >= Lifetime:
		return "after 7 days", p.remove(e)
	}
	if err != nil && !errors.Is(err, syscall.ENOSPC) {
		return "", err
	}
	space, err := p.FS.Space(p.Dir)
	needed := err == nil && space.Free < space.Total/roomDivisor && files.Present(p.FS, p.File(e, ""))
	if !needed && !files.Present(p.FS, p.doomed(e)) {
		return "", err
	}
	if e.Kind == actions.AsideBackup {
		return "because the disk needs the room", p.remove(e)
	}
	// The description stays, to say what was lost.
	e.Dropped = true
	return "because the disk needs the room", p.discard(e, func() error { return p.write(e) })
}

func (p *Place) keepFrom(e *actions.Aside, from time.Time) error {
	e.KeptFrom = from
	return p.write(*e)
}

// forgo carries out an order for which there is no room: it deletes what was to be
// moved, and leaves an entry that says so.
func (p *Place) forgo(o Order) error {
	e, err := p.entryFor(o)
	if err != nil {
		return err
	} else if e.Name == "" {
		e = p.begin(e)
	}
	kept, keptErr := p.members("", slices.Concat(o.Copy, o.Link))
	moved, movedErr := p.members("", o.Move)
	if err := errors.Join(keptErr, movedErr); err != nil {
		return err
	}
	e.Dropped, e.Pending = true, slices.Concat(o.Copy, o.Link, o.Move)
	record := func() error { return p.write(e) }
	unrecorded := p.discard(e, record)
	for _, name := range slices.DeleteFunc(moved, func(name string) bool { return slices.Contains(kept, name) }) {
		if err := files.Remove(p.FS, name, name+goingSuffix, name+goneSuffix); err != nil {
			return err
		}
		if unrecorded != nil {
			unrecorded = record() // as soon as there is room for it
		}
	}
	e.Paths, e.Pending = slices.Concat(e.Paths, e.Pending), nil
	if err := record(); !errors.Is(err, syscall.ENOSPC) {
		return err
	}
	return nil // the vault is full of something else, and what comes next may not need it
}

// doomed is the name of an entry's files while they are deleted.
func (p *Place) doomed(e actions.Aside) string { return p.File(e, "") + goingSuffix }

// discard deletes an entry's files, and then calls record. It begins with a
// rename, since a full disk lets nothing be written.
func (p *Place) discard(e actions.Aside, record func() error) error {
	if err := files.IgnoreMissing(files.Rename(p.FS, p.File(e, ""), p.doomed(e))); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := errors.Join(files.Empty(p.FS, p.doomed(e)), files.Remove(p.FS, p.earlier(e))); err != nil {
		return err
	}
	if err := record(); err != nil {
		return err
	}
	return files.Remove(p.FS, p.doomed(e))
}

func (p *Place) remove(e actions.Aside) error {
	return p.discard(e, func() error { return files.Remove(p.FS, p.Path(e.Name)) })
}

// Losses returns a sentence for each entry that holds writes which nobody asked to lose.
func (p *Place) Losses() (sentences []string) {
	entries, _, _ := p.listIf(func(name string) bool { return !isBackup(name) }) // what cannot be read cannot be told
	for _, e := range entries {
		if e.LostSince.IsZero() {
			continue
		}
		fate := "is set aside as " + e.Name
		if e.Dropped {
			fate = "was deleted for room"
		}
		sentences = append(sentences, fmt.Sprintf("Writes from %s to %s are lost: %s %s.",
			e.LostSince.UTC().Format(time.RFC3339), e.Time.UTC().Format(time.RFC3339), e.About, fate))
	}
	return sentences
}
