package sqlite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/nodefsm/nodefsm/actions"
)

var errNoLog = fmt.Errorf("%w is not a write-ahead log", actions.ErrBadLog)

// glance must come before a file is opened. SQLite deletes the log of an empty file, and
// passes over a damaged log in silence, with all the writes that it held.
func glance(file string) (empty bool, err error) {
	for _, name := range []string{file, file + "-wal"} {
		if _, err := os.Stat(name); errors.Is(err, syscall.ELOOP) { // no fault of a disk looks so
			return false, fmt.Errorf("%s: %w: %s is not a file", file, actions.ErrMalformed, name)
		}
	}
	if info, err := os.Stat(file); err != nil || info.Size() == 0 {
		return err == nil, err
	}
	if err := checkLog(file); err != nil {
		return false, fmt.Errorf("%s: %w", file, err)
	}
	return false, nil
}

// classify makes SQLite's words for damage an [actions.ErrMalformed].
func classify(err error) error {
	if failure, ok := errors.AsType[*sqlite.Error](err); ok {
		switch failure.Code() & 0xff {
		case codes.SQLITE_CORRUPT, codes.SQLITE_NOTADB:
			return fmt.Errorf("%w: %s", actions.ErrMalformed, failure.Error())
		}
	}
	return err
}

// blame lets a file count as malformed only if all of it can be read. SQLite has the
// same words for a page that the disk has failed to give.
func blame(ctx context.Context, file string, err error) error {
	if !errors.Is(err, actions.ErrMalformed) {
		return err
	}
	return cmp.Or(readThrough(ctx, file), readThrough(ctx, file+"-wal"), err)
}

func readThrough(ctx context.Context, name string) error {
	f, err := os.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	for ctx.Err() == nil {
		if _, err := io.CopyN(io.Discard, f, batchBytes); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}
