package k3s

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
)

const hostLimit actions.Remedy = `Host limit reached: raise the limit that is named, or end the processes that use it up. ` +
	`The daemon is started again as soon as a limit of the kernel has changed.`

// limit is one of the host's that a daemon can run into.
type limit struct {
	name string
	// The daemon then logs one of the signs. For a limit of inotify, the line also tells of a watch.
	signs []string
	// enough is what a sysctl of that name is raised to. It is zero for a limit that is only named.
	enough int64
}

// limits has the more telling signs first. A full table of watches gives the error of a full disk.
func limits() []limit {
	return []limit{
		{"fs.inotify.max_user_instances", []string{"too many open files"}, 8192},
		{"fs.inotify.max_user_watches", []string{"no space left on device"}, 1 << 20},
		{"fs.file-max", []string{"too many open files in system"}, 1 << 21},
		{"the limit on open files (ulimit -n)", []string{"too many open files"}, 0},
		{"the limit on processes (pids.max or ulimit -u)", []string{"failed to create new OS thread", "pthread_create failed"}, 0},
		{"memory", []string{"runtime: out of memory", "cannot allocate memory"}, 0},
	}
}

// limitIn returns the limit that a line of a log tells of, or nil.
func limitIn(line string) *limit {
	hasAny := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(line, word) })
	}
	for _, l := range limits() {
		if hasAny(l.signs...) && (!strings.HasPrefix(l.name, "fs.inotify.") || hasAny("inotify", "fsnotify", "watcher")) {
			return &l
		}
	}
	return nil
}

func (l limit) file() string { return "/proc/sys/" + strings.ReplaceAll(l.name, ".", "/") }

// hostLimits sums up the sysctls, so that a change to one restarts a daemon that is not healthy.
func (s *Steps) hostLimits() (values string) {
	for _, l := range limits() {
		if l.enough > 0 {
			values += " " + text(s.FS, l.file())
		}
	}
	return values
}

// raise lifts a limit until the next boot, if that is one to lift and is below enough.
func (s *Steps) raise(l limit) error {
	now, _ := strconv.ParseInt(text(s.FS, l.file()), 10, 64) // what cannot be read is left alone
	if now == 0 || now >= l.enough {
		return nil
	}
	f, err := s.FS.OpenFile(l.file(), os.O_WRONLY|os.O_TRUNC, 0)
	if err == nil {
		_, err = f.WriteString(strconv.FormatInt(l.enough, 10))
		err = errors.Join(err, f.Close())
	}
	if err == nil {
		s.Log.Warn("raised a limit of the host", zap.String("name", l.name), zap.Int64("from", now), zap.Int64("to", l.enough))
		s.Changes.Notify()
	}
	return err
}
