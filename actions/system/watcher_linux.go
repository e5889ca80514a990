package system

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/nodefsm/nodefsm/actions"
)

// recheckPause lets one look at the paths serve a burst of rechecks.
const recheckPause = time.Second

type watcher struct {
	root string
	// recheck makes every watch look at its paths again. inotify does not tell
	// when something is mounted over them.
	recheck *actions.Signal
	open    func() (*fsnotify.Watcher, error)
	// pace is how often it notifies while it has to do without inotify.
	pace time.Duration
}

func newWatcher(root string, recheck *actions.Signal) watcher {
	return watcher{root: root, recheck: recheck, open: fsnotify.NewWatcher, pace: 5 * time.Second}
}

// Watch outlasts a host whose inotify instances or watches are used up: until it
// gets its own, anything may have changed at any time.
func (w watcher) Watch(ctx context.Context, paths []string, changed *actions.Signal) error {
	err := w.watch(ctx, paths, changed)
	if !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE) && !errors.Is(err, syscall.ENOSPC) {
		return err
	}
	go func() {
		for watching := false; !watching; changed.Notify() {
			select {
			case <-ctx.Done():
				return
			case <-time.After(w.pace):
				watching = w.watch(ctx, paths, changed) == nil
			}
		}
	}()
	return nil
}

func (w watcher) watch(ctx context.Context, paths []string, changed *actions.Signal) error {
	inotify, err := w.open()
	if err != nil {
		return fmt.Errorf("watch files: %w", err)
	}
	s := &watchSet{inotify: inotify}
	for _, path := range paths {
		if path = filepath.Join(w.root, path); !slices.Contains(s.paths, path) {
			s.paths = append(s.paths, path)
		}
	}
	recheck := w.recheck.Next()
	if _, err := s.arm(); err != nil {
		inotify.Close()
		return err
	}
	go func() {
		defer inotify.Close()
		var pending <-chan struct{}
		var rested <-chan time.Time
		for {
			notify, rearm := false, true
			select {
			case <-ctx.Done():
				return
			case <-recheck:
				recheck, pending, rested = nil, w.recheck.Next(), time.After(recheckPause)
				rearm = s.astray()
			case <-rested:
				recheck, rearm = pending, false
			case <-inotify.Errors:
				notify = true // events were lost
			case event := <-inotify.Events:
				notify, rearm = s.judge(event)
			}
			if rearm {
				moved, err := s.arm()
				notify, s.failed = notify || moved, err != nil
			}
			if notify {
				changed.Notify()
			}
		}
	}()
	return nil
}

// fileID identifies a file. The zero value stands for a missing one.
type fileID struct{ device, inode uint64 }

func statID(name string) (id fileID, isDir bool) {
	info, err := os.Stat(name)
	if err != nil {
		return fileID{}, false
	}
	stat := info.Sys().(*syscall.Stat_t)
	return fileID{stat.Dev, stat.Ino}, info.IsDir()
}

// interest is what matters in one directory.
type interest struct {
	id fileID
	// all is set if the directory is itself a watched path.
	all bool
	// paths are the entries that are watched paths, and steps those that would lead to one.
	paths, steps []string
}

// interests are keyed by the directory's path.
type interests map[string]*interest

// in returns the interest in a directory. One that has two paths, as after a
// bind mount, goes by the first: inotify keeps one watch for both.
func (m interests) in(dir string, id fileID) *interest {
	for _, known := range m {
		if known.id == id {
			return known
		}
	}
	m[dir] = &interest{id: id}
	return m[dir]
}

// add covers path itself, if it is a directory, and its nearest existing ancestor.
func (m interests) add(path string) {
	if id, isDir := statID(path); isDir {
		m.in(path, id).all = true
	}
	for entry := path; entry != filepath.Dir(entry); entry = filepath.Dir(entry) {
		id, isDir := statID(filepath.Dir(entry))
		if !isDir {
			continue
		}
		if in := m.in(filepath.Dir(entry), id); entry == path {
			in.paths = append(in.paths, filepath.Base(entry))
		} else {
			in.steps = append(in.steps, filepath.Base(entry))
		}
		return
	}
}

// watchSet keeps inotify pointed at the directories that tell about some paths.
type watchSet struct {
	inotify *fsnotify.Watcher
	paths   []string
	dirs    interests
	// files is what each path named when the watches were last armed.
	files []fileID
	// failed says that some watch could not be added.
	failed bool
}

// astray reports whether the watches may no longer tell about the paths. It costs less than to arm them.
func (s *watchSet) astray() bool {
	for dir, in := range s.dirs {
		if id, _ := statID(dir); id != in.id {
			return true
		}
	}
	return s.failed || !slices.Equal(s.files, s.identify())
}

func (s *watchSet) identify() []fileID {
	files := make([]fileID, len(s.paths))
	for i, path := range s.paths {
		files[i], _ = statID(path)
	}
	return files
}

func (s *watchSet) survey() interests {
	dirs := interests{}
	for _, path := range s.paths {
		dirs.add(path)
		if target, err := filepath.EvalSymlinks(path); err == nil && target != path {
			dirs.add(target)
		}
	}
	return dirs
}

// arm brings the watches up to date, and reports whether any path names another
// file than before. Only that is worth a notification, which keeps a recheck
// from causing the next.
func (s *watchSet) arm() (moved bool, err error) {
	sameDir := func(a, b *interest) bool { return a.id == b.id }
	for dirs, settled := s.survey(), false; !settled; {
		err = s.watch(dirs)
		// A directory made before its parent was watched has caused no event.
		dirs = s.survey()
		settled = maps.EqualFunc(dirs, s.dirs, sameDir)
	}
	files := s.identify()
	moved = !slices.Equal(files, s.files)
	s.files = files
	return moved, err
}

func (s *watchSet) watch(dirs interests) error {
	for dir, old := range s.dirs {
		if dirs[dir] == nil || dirs[dir].id != old.id {
			_ = s.inotify.Remove(dir) // it may have gone with the directory
		}
	}
	s.dirs = dirs
	var errs []error
	// Known ones are added again: a new directory can have an old one's inode.
	for dir := range dirs {
		if err := s.inotify.Add(dir); !errors.Is(err, os.ErrNotExist) {
			errs = append(errs, pathError("watch", dir, err))
		}
	}
	return errors.Join(errs...)
}

// judge says whether an event is a change to a watched path, and whether it may
// call for other watches.
func (s *watchSet) judge(event fsnotify.Event) (notify, rearm bool) {
	if event.Op == fsnotify.Chmod {
		return false, false
	}
	name := filepath.Clean(event.Name)
	onTheWay := s.dirs[name] != nil
	if in := s.dirs[filepath.Dir(name)]; in != nil {
		entry := filepath.Base(name)
		notify = in.all || slices.Contains(in.paths, entry)
		onTheWay = onTheWay || slices.Contains(in.paths, entry) || slices.Contains(in.steps, entry)
	}
	return notify, onTheWay && event.Op != fsnotify.Write
}
