// Package sqlite implements [actions.SQLite] on this machine's own files. It is the only
// importer of the SQLite library, and keeps no file open and no memory between calls.
//
// kine has one table. Each write appends a row, whose id is the write's revision, and a
// compaction deletes the rows that later ones have replaced. The row compact_rev_key holds
// in prev_revision how far that has come.
package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
)

// Files is the [actions.SQLite] of a real host.
type Files struct{}

// firstUUID finds the UID in an object of Kubernetes, in protobuf or JSON.
var firstUUID = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// Peek implements [actions.SQLite]. The origin is the UID of the namespace kube-system,
// which nobody can delete.
func (Files) Peek(ctx context.Context, file string) (head actions.DatastoreHead, err error) {
	if empty, err := glance(file); empty || err != nil {
		return head, err
	}
	err = use(ctx, file, "ro", func(c conn) error {
		var used bool
		if err := c.get(ctx, `SELECT count(*) FROM sqlite_schema WHERE name = 'kine'`, &used); err != nil || !used {
			return err
		}
		var namespace []byte
		var locks string
		err := c.get(ctx, `SELECT
			(SELECT coalesce(max(id), 0) FROM kine),
			(SELECT value FROM kine WHERE name = '/registry/namespaces/kube-system' ORDER BY id DESC LIMIT 1),
			(SELECT coalesce(group_concat(name, ' '), '') FROM kine WHERE NOT deleted AND id IN
				(SELECT max(id) FROM kine WHERE name > '/bootstrap/' AND name < '/bootstrap0' GROUP BY name))`,
			&head.Revision, &namespace, &locks)
		if head.Origin = string(firstUUID.Find(namespace)); head.Origin == "" && len(namespace) > 0 {
			head.Origin = "encrypted"
		}
		head.Locks = append(head.Locks, strings.Fields(locks)...)
		return err
	})
	return head, blame(ctx, file, err)
}

// Check implements [actions.SQLite].
func (Files) Check(ctx context.Context, file string) error {
	if empty, err := glance(file); empty || err != nil {
		return err
	}
	return blame(ctx, file, use(ctx, file, "ro", func(c conn) error {
		var verdict string
		if err := c.get(ctx, `PRAGMA integrity_check(1)`, &verdict); err != nil || verdict == "ok" {
			return err
		}
		return fmt.Errorf("%w: %s", actions.ErrMalformed, strings.TrimPrefix(verdict, "*** in database main ***\n"))
	}))
}

// Advance implements [actions.SQLite]. It adds the row with which kine fills a gap in
// the revisions, and compacts up to that.
func (Files) Advance(ctx context.Context, file string, revision int64) error {
	return use(ctx, file, "rw", func(c conn) error {
		var have int64
		if err := c.get(ctx, `SELECT coalesce(max(id), 0) FROM kine`, &have); err != nil || have >= revision {
			return err
		}
		return c.do(ctx, `PRAGMA synchronous = EXTRA; BEGIN IMMEDIATE;
			DELETE FROM kine WHERE deleted OR id NOT IN (SELECT max(id) FROM kine GROUP BY name);
			INSERT INTO kine (id, name, created, deleted, create_revision, prev_revision, lease) VALUES (?1, 'gap-' || ?1, 0, 1, 0, 0, 0);
			UPDATE kine SET prev_revision = ?1 WHERE name = 'compact_rev_key';
			COMMIT`, revision)
	})
}

// conn is one connection.
type conn struct{ *sql.Conn }

func (c conn) do(ctx context.Context, statements string, args ...any) error {
	_, err := c.ExecContext(ctx, statements, args...)
	return err
}

func (c conn) get(ctx context.Context, query string, columns ...any) error {
	return c.QueryRowContext(ctx, query).Scan(columns...)
}

// use opens a file in one of SQLite's modes, for as long as work takes.
func use(ctx context.Context, file, mode string, work func(conn) error) error {
	guard, err := guardIndex(file)
	if err != nil {
		return err
	}
	defer guard.Close()
	// Temporary tables stay in memory, so that nothing is written outside the file's directory.
	db, err := sql.Open("sqlite", address(file, mode)+"&_pragma=busy_timeout(30000)&_pragma=cell_size_check(1)&_pragma=temp_store(memory)")
	if err != nil {
		return err
	}
	c, err := db.Conn(ctx)
	if err == nil {
		err = errors.Join(work(conn{c}), c.Close())
	}
	if err = errors.Join(err, db.Close()); err != nil {
		return fmt.Errorf("%s: %w", file, classify(err))
	}
	return nil
}

func address(file, mode string) string {
	return (&url.URL{Scheme: "file", Path: file, RawQuery: "mode=" + mode}).String()
}
