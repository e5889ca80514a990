package k3s

import (
	"context"
	"strings"

	"github.com/nodefsm/nodefsm/actions/files"
)

// CopyLive is [files.Salvage] of a tree that holds the files of a running, standalone k3s. The
// datastore is copied as for a backup, so the copy is checked and has no log. It holds off the
// state's deadline for as long as it moves.
func (s *Steps) CopyLive(ctx context.Context, source, target string, skip ...string) error {
	return s.patiently(ctx, target, func(ctx context.Context) error { return s.copyLive(ctx, source, target, skip) })
}

func (s *Steps) copyLive(ctx context.Context, source, target string, skip []string) error {
	if s.SQLite != nil && files.Present(s.FS, SQLiteFile) {
		if err := s.exclusively(ctx, func() error {
			_, err := s.copyDatastore(ctx, SQLiteFile, target+strings.TrimPrefix(SQLiteFile, source))
			return err
		}); err != nil {
			return s.examineOn(ctx, err)
		}
		skip = append(sqliteFiles(), skip...)
	}
	return files.Salvage(ctx, s.FS, source, target, skip...)
}
