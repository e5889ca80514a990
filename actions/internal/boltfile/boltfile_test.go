package boltfile_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/spf13/afero"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/internal/boltfile"
)

const pageSize = 4096

// written returns a file that bbolt has made by random transactions, and its values.
func written(t *testing.T, seed uint64) ([]byte, map[string]string) {
	name, random, values := filepath.Join(t.TempDir(), "db"), rand.New(rand.NewPCG(seed, 0)), map[string]string{}
	db, err := bbolt.Open(name, 0o600, &bbolt.Options{NoSync: true, NoFreelistSync: seed%2 == 1, PageSize: pageSize})
	require.NoError(t, err)
	for range 8 {
		require.NoError(t, db.Update(func(tx *bbolt.Tx) error {
			for range 150 {
				outer, inner, key := fmt.Sprint(random.IntN(3)), fmt.Sprint(random.IntN(1+random.IntN(40))), fmt.Sprint(random.IntN(300))
				b, _ := tx.CreateBucketIfNotExists([]byte(outer))
				b, _ = b.CreateBucketIfNotExists([]byte(inner))
				path, value := outer+"/"+inner+"/"+key, bytes.Repeat([]byte(key), 1+random.IntN(1<<random.IntN(12)))
				if _, there := values[path]; there {
					delete(values, path)
					require.NoError(t, b.Delete([]byte(key)))
				} else {
					values[path] = string(value)
					require.NoError(t, b.Put([]byte(key), value))
				}
			}
			return nil
		}))
	}
	require.NoError(t, db.Close())
	content, err := os.ReadFile(name)
	require.NoError(t, err)
	return content, values
}

func stored(t *testing.T, content []byte) (*actionstest.FS, *actionstest.Volume) {
	disk := actionstest.NewDisk()
	fsys := actionstest.NewFS(new(actionstest.Scheduler).NewClock(time.Now()), disk)
	require.NoError(t, afero.WriteFile(fsys, "/db", content, 0o600))
	return fsys, disk
}

func read(t *testing.T, content []byte) (map[string]string, error) {
	fsys, _ := stored(t, content)
	values := map[string]string{}
	return values, boltfile.Walk(t.Context(), fsys, "/db", func(path [][]byte, value []byte) {
		values[string(bytes.Join(path, []byte("/")))] = string(value)
	})
}

func damaged(err error) bool { return errors.As(err, new(actions.Damage)) }

func TestWalk_ReadsWhatBboltWrote(t *testing.T) {
	for seed := range uint64(6) {
		content, want := written(t, seed)
		got, err := read(t, content)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestWalk_DamagedFiles(t *testing.T) {
	content, _ := written(t, 0)
	zeroed := func(from, to int) []byte { c := slices.Clone(content); clear(c[from:to]); return c }
	for name, content := range map[string][]byte{
		"zeroes from the third page": zeroed(2*pageSize, len(content)),
		"no meta page":               zeroed(0, 2*pageSize),
		"a quarter":                  content[:len(content)/4],
		"text":                       []byte("hello"),
	} {
		_, err := read(t, content)
		assert.True(t, damaged(err), "%s: %v", name, err)
	}
	for name, content := range map[string][]byte{
		"empty": nil, "a torn first meta page": zeroed(20, 30), "a torn second meta page": zeroed(pageSize+20, pageSize+30),
	} {
		_, err := read(t, content)
		assert.NoError(t, err, name)
	}
}

func TestWalk_NoByteMakesItPanic(t *testing.T) {
	content, _ := written(t, 0)
	random, found := rand.New(rand.NewPCG(1, 2)), 0
	for range 200 {
		c := slices.Clone(content)
		for range 4 {
			c[random.IntN(len(c)/pageSize)*pageSize+random.IntN(80)] = byte(random.Uint32())
		}
		if _, err := read(t, c); err != nil {
			require.True(t, damaged(err), err)
			found++
		}
	}
	assert.Greater(t, found, 50)
}

func TestWalk_WhatCannotBeToldIsNoDamage(t *testing.T) {
	content, _ := written(t, 0)
	fsys, disk := stored(t, content)
	err := boltfile.Walk(t.Context(), fsys, "/db", func([][]byte, []byte) { disk.Fail(syscall.EIO) })
	require.ErrorIs(t, err, syscall.EIO)

	disk.Fail(nil)
	other, _ := written(t, 2)
	err = boltfile.Walk(t.Context(), fsys, "/db", func([][]byte, []byte) {
		if other != nil {
			require.NoError(t, afero.WriteFile(fsys, "/db", append(other, content...), 0o600))
			other = nil
		}
	})
	require.ErrorIs(t, err, boltfile.ErrChanged)
}
