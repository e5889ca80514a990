package system

import (
	"context"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/fsnotify/fsnotify"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
)

// watched is a directory with watches that notify Host.Changes, as a runner's do.
type watched struct {
	t    *testing.T
	dir  string
	host actions.Host
	stop context.CancelFunc
}

func newWatched(t *testing.T) *watched { return &watched{t: t, dir: t.TempDir(), host: New(Config{})} }

func (w *watched) path(name string) string { return filepath.Join(w.dir, name) }

func (w *watched) watch(names ...string) {
	var ctx context.Context
	ctx, w.stop = context.WithCancel(w.t.Context())
	for i := range names {
		names[i] = w.path(names[i])
	}
	require.NoError(w.t, w.host.Watcher.Watch(ctx, names, w.host.Changes))
}

func (w *watched) write(name string) error {
	require.NoError(w.t, os.MkdirAll(filepath.Dir(w.path(name)), 0o700))
	return os.WriteFile(w.path(name), []byte("x"), 0o600)
}

func closedWithin(c <-chan struct{}, limit time.Duration) bool {
	select {
	case <-c:
		return true
	case <-time.After(limit):
		return false
	}
}

// notices requires that change is notified, and that the notifications then end.
func (w *watched) notices(change func() error) {
	w.t.Helper()
	next := w.host.Changes.Next()
	require.NoError(w.t, change())
	require.True(w.t, closedWithin(next, patience), "not notified")
	w.settles()
}

func (w *watched) settles() {
	w.t.Helper()
	for n := 0; closedWithin(w.host.Changes.Next(), silence); n++ {
		require.Less(w.t, n, 20, "notifications do not end")
	}
}

func (w *watched) ignores(change func() error) {
	w.t.Helper()
	next := w.host.Changes.Next()
	require.NoError(w.t, change())
	require.False(w.t, closedWithin(next, silence), "notified")
}

func TestWatch_File(t *testing.T) {
	t.Parallel()
	w := newWatched(t)
	w.watch("flag")
	w.ignores(func() error { return w.write("sibling") })
	w.notices(func() error { return w.write("flag") })
	w.notices(func() error { return w.write("flag") })
	w.ignores(func() error { return os.Chmod(w.path("flag"), 0o644) })
	w.notices(func() error { return os.Rename(w.path("sibling"), w.path("flag")) })
	w.notices(func() error { return os.Remove(w.path("flag")) })
	w.stop()
	w.settles()
	w.ignores(func() error { return w.write("flag") })
}

func TestWatch_DirectoryComesAndGoes(t *testing.T) {
	t.Parallel()
	w := newWatched(t)
	w.watch("a/b/status")
	w.ignores(func() error { return w.write("a/other/file") })
	for range 2 {
		w.notices(func() error { return w.write("a/b/status/deep/file") })
		w.notices(func() error { return w.write("a/b/status/global.json") })
		w.ignores(func() error { return w.write("a/b/status/deep/file") })
		w.notices(func() error { return os.RemoveAll(w.path("a")) })
	}
}

func TestWatch_SymbolicLinks(t *testing.T) {
	t.Parallel()
	w := newWatched(t)
	for _, name := range []string{"v1/a", "v1/b", "v2/a", "far/target"} {
		require.NoError(t, w.write(name))
	}
	require.NoError(t, os.Symlink("v1", w.path("current")))
	require.NoError(t, os.Symlink("v2", w.path("next")))
	require.NoError(t, os.Symlink("far/target", w.path("link")))
	w.watch("current", "v1/b", "link")
	w.notices(func() error { return w.write("far/target") })
	w.notices(func() error { return w.write("v1/a") })
	w.notices(func() error { return os.Rename(w.path("next"), w.path("current")) })
	w.notices(func() error { return w.write("v2/a") })
	w.ignores(func() error { return w.write("v1/a") })
	w.notices(func() error { return w.write("v1/b") })
}

func TestWatch_MountedOver(t *testing.T) {
	t.Parallel()
	if !isolated(t) {
		return
	}
	w := newWatched(t)
	require.NoError(t, w.write("lib/image"))
	require.NoError(t, w.write("vault/old"))
	w.watch("lib/marker", "vault/other")
	bind(t, w.path("vault"), w.path("lib"))
	w.host.Changes.Notify()
	w.settles()
	w.notices(func() error { return w.write("lib/marker") })
	w.notices(func() error { return w.write("vault/other") })
	w.ignores(func() error { return w.write("lib/old") })
}

func TestWatch_RecheckAloneNotifiesNobody(t *testing.T) {
	t.Parallel()
	w := newWatched(t)
	require.NoError(t, w.write("dir/file"))
	var changed actions.Signal
	require.NoError(t, w.host.Watcher.Watch(t.Context(), []string{w.path("dir"), w.path("x/y")}, &changed))
	next := changed.Next()
	w.host.Changes.Notify()
	require.False(t, closedWithin(next, silence))
}

func TestWatch_WhileInotifyIsUsedUp(t *testing.T) {
	w, tries := newWatched(t), make(chan error)
	poor := newWatcher("/", w.host.Changes)
	poor.pace, poor.open = time.Millisecond, func() (*fsnotify.Watcher, error) {
		if err := <-tries; err != nil {
			return nil, err
		}
		return fsnotify.NewWatcher()
	}
	w.host.Watcher = poor
	go func() { tries <- syscall.EMFILE }()
	w.watch("input")
	for _, outcome := range []error{syscall.EMFILE, nil} {
		woken := w.host.Changes.Next()
		tries <- outcome
		require.True(t, closedWithin(woken, time.Minute))
	}
	woken := w.host.Changes.Next()
	require.NoError(t, w.write("input"))
	require.True(t, closedWithin(woken, time.Minute), "by inotify, since nothing takes a further try")
}
