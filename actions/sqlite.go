package actions

import (
	"context"
	"errors"
	"fmt"
)

// ErrMalformed says that a database could be read from its disk, and makes no sense.
// A disk that fails or is full gives other errors.
var ErrMalformed = errors.New("malformed database")

// ErrBadLog is the [ErrMalformed] of a database whose write-ahead log is at fault.
var ErrBadLog = fmt.Errorf("%w: its log", ErrMalformed)

// ErrShortLog is the [ErrBadLog] of one that has lost its end, or is gone.
var ErrShortLog = fmt.Errorf("%w has lost writes", ErrBadLog)

// SQLite works on the files in which kine keeps a standalone k3s's datastore. A file
// is read together with its write-ahead log. Errors name the file.
type SQLite interface {
	// Peek reads a few pages and the log, however large the file is, and changes no data. A file
	// that is empty, or that kine has not written to, gives the zero value.
	Peek(ctx context.Context, file string) (DatastoreHead, error)
	// Check reads all of a file, and changes no data. It can hold up the writes of a k3s
	// that uses the file.
	Check(ctx context.Context, file string) error
	// Copy makes a new file, durably and with no log, that holds what another held at one
	// moment of the call. It does not hold up a k3s that uses the source, and needs none of the
	// source's indexes. What is left of the target after a failure is of no use.
	Copy(ctx context.Context, source, target string) error
	// Advance raises the revision of a file that no k3s uses, and makes all earlier ones
	// compacted, so that whoever watches from one of them lists afresh. It does all of that
	// durably, or nothing. A file that has come so far stays as it is.
	Advance(ctx context.Context, file string, revision int64) error
}

// DatastoreHead is what a glance at a datastore tells.
type DatastoreHead struct {
	// Revision is that of its last write.
	Revision int64
	// Origin tells it from a datastore that was begun at another time. It is empty until
	// Kubernetes has run on it.
	Origin string
	// Locks are the names under which k3s keeps its keys there. Each has a digest of
	// the token that opens it.
	Locks []string
}
