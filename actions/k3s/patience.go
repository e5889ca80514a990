package k3s

import (
	"context"
	"fmt"
	"io/fs"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	// Slow work is looked at this often, and ended once it has written nothing for stallLimit.
	glance, stallLimit = 10 * time.Second, 10 * time.Minute
	// patience is how often slow work may fail in a row and still hold off a deadline.
	patience = 2
)

// patiently does work that fills a directory, however long that takes on one
// processor or a slow disk. It holds off the state's deadline until the work has
// stalled, or keeps failing.
func (s *Steps) patiently(ctx context.Context, dir string, work func(context.Context) error) error {
	s.mu.Lock()
	trusted := s.setbacks < patience
	s.mu.Unlock()
	working, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	s.Clock.Go(func() {
		size, movedAt := int64(0), s.Clock.Uptime()
		for actions.Sleep(working, s.Clock, glance) == nil {
			if now := s.sizeOf(dir); now != size {
				size, movedAt = now, s.Clock.Uptime()
			}
			if s.Clock.Uptime()-movedAt >= stallLimit {
				stop(fmt.Errorf("nothing was written to %s for %v", dir, stallLimit))
			} else if trusted {
				actions.Progressed(ctx)
			}
		}
	})
	err := work(working)

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err == nil:
		s.setbacks = 0
	case working.Err() != nil:
		s.setbacks = patience
		return context.Cause(working)
	default:
		s.setbacks++
	}
	return err
}

// sizeOf adds up files and trees, as far as they can be read.
func (s *Steps) sizeOf(names ...string) (size int64) {
	for _, name := range names {
		_ = files.Walk(s.FS, name, func(_ string, info fs.FileInfo) error {
			if info.Mode().IsRegular() {
				size += info.Size()
			}
			return nil
		})
	}
	return size
}

// loggedSince returns the end of what a log has gained since it had that size.
func (s *Steps) loggedSince(log string, offset int64) ([]byte, error) {
	size := s.sizeOf(log)
	if size >= offset { // or it has been rotated
		size -= offset
	}
	return files.Tail(s.FS, log, min(size, diagnosisLimit))
}
