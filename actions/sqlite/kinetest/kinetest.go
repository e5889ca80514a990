// Package kinetest writes a SQLite file as kine does, for tests and benchmarks.
package kinetest

import (
	"context"
	"database/sql"
	"errors"

	_ "modernc.org/sqlite" // the driver
)

const schema = `
	CREATE TABLE IF NOT EXISTS kine (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT, created INTEGER, deleted INTEGER,
		create_revision INTEGER, prev_revision INTEGER, lease INTEGER, value BLOB, old_value BLOB);
	CREATE INDEX IF NOT EXISTS kine_name_id_index ON kine (name, id);
	CREATE UNIQUE INDEX IF NOT EXISTS kine_name_prev_revision_uindex ON kine (name, prev_revision);
	INSERT INTO kine (name, created, deleted, prev_revision) SELECT 'compact_rev_key', 1, 0, 0 WHERE NOT EXISTS (SELECT 1 FROM kine)`

// Kine is an open datastore. It is for one goroutine.
type Kine struct{ *sql.DB }

// Open opens a file, or makes it. Nothing is synced.
func Open(ctx context.Context, file string) (Kine, error) {
	db, err := sql.Open("sqlite", "file:"+file+"?_pragma=busy_timeout(30000)&_pragma=journal_mode(WAL)&_pragma=synchronous(OFF)")
	if err != nil {
		return Kine{}, err
	}
	db.SetMaxOpenConns(1)
	if _, err := db.ExecContext(ctx, schema); err != nil {
		return Kine{}, errors.Join(err, db.Close())
	}
	return Kine{db}, nil
}

// Put writes a key. A nil value deletes it.
func (k Kine) Put(ctx context.Context, key string, value []byte) error {
	_, err := k.ExecContext(ctx, `INSERT INTO kine (name, created, deleted, create_revision, prev_revision, lease, value)
		SELECT ?1, max(id) IS NULL, ?2 IS NULL, 0, coalesce(max(id), 0), 0, ?2 FROM kine WHERE name = ?1`, key, value)
	return err
}

// Compact deletes all rows that are replaced or deleted, and then runs a full checkpoint.
func (k Kine) Compact(ctx context.Context) error {
	_, err := k.ExecContext(ctx, `BEGIN IMMEDIATE;
		UPDATE kine SET prev_revision = (SELECT max(id) - 1 FROM kine) WHERE name = 'compact_rev_key';
		DELETE FROM kine WHERE id < (SELECT max(id) FROM kine) AND (deleted OR id NOT IN (SELECT max(id) FROM kine GROUP BY name));
		COMMIT; PRAGMA wal_checkpoint(FULL)`)
	return err
}

// Keys lists the keys that existed at a revision, in order.
func (k Kine) Keys(ctx context.Context, revision int64) (keys []string, err error) {
	rows, err := k.QueryContext(ctx, `SELECT name FROM kine WHERE NOT deleted AND name != 'compact_rev_key'
		AND id IN (SELECT max(id) FROM kine WHERE id <= ? GROUP BY name) ORDER BY name`, revision)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var key string
		if err := rows.Scan(&key); err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	return keys, rows.Err()
}
