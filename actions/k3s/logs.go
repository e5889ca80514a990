package k3s

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/logfile"
)

const archivesKept = 10

// RotateLogs implements [actions.K3s]. It also prunes the crash logs, and the copies
// that k3s makes when it rotates its log by itself.
func (s *Steps) RotateLogs(ctx context.Context) error {
	name := path.Base(s.Layout.Log)
	ext := path.Ext(name)
	return errors.Join(logfile.Rotate(ctx, s.FS, s.Layout.Log),
		s.prune(strings.TrimSuffix(name, ext)+"-????-??-??T*"+ext+".gz"), s.prune(name+".restart.*.gz"))
}

// prune keeps the newest of the files whose names hold their time.
func (s *Steps) prune(pattern string) error {
	names, err := files.List(s.FS, path.Dir(s.Layout.Log))
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool {
		matches, _ := path.Match(pattern, path.Base(name)) // the patterns are well formed
		return !matches
	})
	return files.Remove(s.FS, names[:max(0, len(names)-archivesKept)]...)
}
