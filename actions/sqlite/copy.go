package sqlite

import (
	"context"
	"database/sql"
	"fmt"
	"os"

	"github.com/nodefsm/nodefsm/actions"
)

// A batch of the copy has about this many bytes, or else this many rows.
const batchBytes, batchRows = 4 << 20, 4096

// Copy implements [actions.SQLite].
//
// It takes the rows in batches, each in a transaction of its own. One long read, such as
// VACUUM INTO, would stop the API: after each compaction kine runs a full checkpoint,
// which keeps all writers out until the last reader has ended.
func (Files) Copy(ctx context.Context, source, target string) error {
	if empty, err := glance(source); err != nil {
		return err
	} else if empty {
		return fmt.Errorf("%s: %w: it is empty", source, actions.ErrMalformed)
	}
	created, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := created.Close(); err != nil {
		return err
	}
	guard, err := guardIndex(source)
	if err != nil {
		return err
	}
	defer guard.Close()
	// Each batch is synced, so that no heap of dirty pages holds up k3s's own syncs.
	err = use(ctx, target, "rw", func(c conn) error {
		if err := c.do(ctx, `PRAGMA journal_mode = OFF; PRAGMA cache_size = -8192; ATTACH ?1 AS source`, address(source, "ro")); err != nil {
			return err
		}
		if err := c.copySchema(ctx); err != nil {
			return err
		}
		return c.copyRows(ctx)
	})
	if err != nil {
		return blame(ctx, source, fmt.Errorf("copy %s to %w", source, err))
	}
	return nil
}

func (c conn) copySchema(ctx context.Context) error {
	var schema sql.NullString
	if err := c.get(ctx, `SELECT group_concat(sql, ';' ORDER BY type DESC) FROM source.sqlite_schema WHERE tbl_name = 'kine'`, &schema); err != nil {
		return err
	} else if !schema.Valid {
		return fmt.Errorf("%w: the source has no table kine", actions.ErrMalformed)
	}
	return c.do(ctx, "BEGIN;"+schema.String+";COMMIT")
}

// copyRows follows the source to its last row. If that was compacted meanwhile, the copy
// may have an object without the row that deleted it, and is compacted likewise.
func (c conn) copyRows(ctx context.Context) error {
	for first := true; ; first = false {
		before, err := c.compacted(ctx)
		if err == nil && !first {
			err = c.dropCompacted(ctx)
		}
		if err == nil {
			err = c.catchUp(ctx)
		}
		if err != nil {
			return err
		}
		if after, err := c.compacted(ctx); err != nil || after == before {
			return err
		}
	}
}

// compacted returns how far the source has been. The row that says so is among its first.
func (c conn) compacted(ctx context.Context) (revision int64, err error) {
	err = c.get(ctx, `SELECT coalesce((SELECT prev_revision FROM source.kine NOT INDEXED WHERE name = 'compact_rev_key' LIMIT 1), 0)`, &revision)
	return revision, err
}

// catchUp appends the source's rows, up to the one that is its last now.
func (c conn) catchUp(ctx context.Context) error {
	var done, last int64
	err := c.get(ctx, `SELECT (SELECT coalesce(max(id), 0) FROM main.kine), coalesce((SELECT id FROM source.kine NOT INDEXED ORDER BY id DESC LIMIT 1), 0)`, &done, &last)
	for err == nil && done < last {
		var upTo int64
		err = c.QueryRowContext(ctx, `SELECT coalesce(max(id), ?2) FROM (
			SELECT id, sum(size) OVER (ORDER BY id) - size AS before FROM (
				SELECT id, coalesce(length(value), 0) + coalesce(length(old_value), 0) AS size
				FROM source.kine NOT INDEXED WHERE id > ?1 AND id <= ?2 ORDER BY id LIMIT ?3)
			) WHERE before < ?4`, done, last, batchRows, batchBytes).Scan(&upTo)
		if err != nil {
			return err
		} else if upTo <= done {
			return fmt.Errorf("%w: the rows after %d are out of order", actions.ErrMalformed, done)
		}
		// A key that is made anew can clash with a row of it that has been compacted since.
		err = c.do(ctx, `REPLACE INTO main.kine SELECT * FROM source.kine NOT INDEXED WHERE id > ?1 AND id <= ?2`, done, upTo)
		done = upTo
	}
	return err
}

// dropCompacted deletes the rows that the source no longer has, and notes how far that went.
func (c conn) dropCompacted(ctx context.Context) error {
	for done := int64(0); ; {
		var upTo sql.NullInt64
		err := c.QueryRowContext(ctx, `SELECT max(id) FROM (SELECT id FROM main.kine WHERE id > ?1 ORDER BY id LIMIT ?2)`, done, batchRows).Scan(&upTo)
		if err != nil {
			return err
		} else if !upTo.Valid {
			return c.do(ctx, `REPLACE INTO main.kine SELECT * FROM source.kine WHERE name = 'compact_rev_key'`)
		}
		err = c.do(ctx, `DELETE FROM main.kine WHERE id > ?1 AND id <= ?2 AND id NOT IN (SELECT id FROM source.kine WHERE id > ?1 AND id <= ?2)`, done, upTo.Int64)
		if err != nil {
			return err
		}
		done = upTo.Int64
	}
}
