package runner_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
)

// format1 is a record as the first release wrote it. Every later one must read it.
const format1 = `{"version":1,"sha256":"d1bf1847d1dfe09716e87c9fd65470a291da00eba7bc1e35b3665683efd77dd1","record":{"state":"bake","payload":7}}` + "\n"

func newFS() *actionstest.FS {
	return actionstest.NewFS(new(actionstest.Scheduler).NewClock(time.Unix(0, 0)), actionstest.NewDisk())
}

func storeWith(t testing.TB, content string) (*actionstest.FS, *runner.Store[int]) {
	fsys := newFS()
	require.NoError(t, files.Write(fsys, "/store/state.json", []byte(content), 0o644))
	return fsys, runner.NewStore(fsys, "/store", func(n int, _ fsm.Step) int { return n + 1 })
}

func TestStore_ReadsFormat1AndAmendsBetweenSteps(t *testing.T) {
	fsys, store := storeWith(t, format1)
	require.NoError(t, store.Load())
	double := func(n int) int { return 2 * n }
	require.NoError(t, store.Amend(double))

	store.Enter(fsm.Step{To: "cool"}, fsm.Spec{})
	assert.Equal(t, runner.Record[int]{State: "bake", Payload: 14}, store.Record(), "a step is not in force before it is durable")
	require.Error(t, store.Amend(double))
	require.NoError(t, store.Flush())

	fsys.Cut(actionstest.LoseAll())
	record, err := runner.ReadRecord[int](fsys, "/store")
	require.NoError(t, err)
	assert.Equal(t, runner.Record[int]{State: "cool", Payload: 15}, record)
}

func TestStore_SetsAnUnusableRecordAside(t *testing.T) {
	for cause, content := range map[string]string{
		"unexpected end of JSON": "",
		"invalid character":      format1[:40] + "\x00\x00",
		"wrong checksum":         strings.Replace(format1, "7}", "8}", 1),
		"format 2":               strings.Replace(format1, `"version":1`, `"version":2`, 1),
		"larger than the limit":  strings.Repeat(" ", 1<<20) + format1,
	} {
		fsys, store := storeWith(t, content)
		require.NoError(t, files.Write(fsys, "/store/state.json.unusable.1", []byte("earlier"), 0o644))
		err := store.Load()
		require.ErrorIs(t, err, runner.ErrUnusable)
		require.ErrorContains(t, err, cause)
		assert.Empty(t, store.Stored())
		kept, err := files.Read(fsys, "/store/state.json.unusable.2", 2<<20)
		require.NoError(t, err)
		assert.Equal(t, content, string(kept))
		assert.NoError(t, store.Load())
	}
}

func FuzzReadRecord(f *testing.F) {
	f.Add(format1)
	f.Fuzz(func(t *testing.T, content string) {
		fsys, _ := storeWith(t, content)
		if record, err := runner.ReadRecord[int](fsys, "/store"); err != nil {
			require.ErrorIs(t, err, runner.ErrUnusable)
			require.Zero(t, record)
		}
	})
}

func TestJournal_PassesOverATornLine(t *testing.T) {
	journal := &runner.Journal{FS: newFS(), Dir: "/store"}
	require.NoError(t, journal.Append(runner.Entry{Machine: "m", Note: "before"}, true))
	require.NoError(t, files.Append(journal.FS, "/store/journal.jsonl", `{"machine":"m","no`))
	require.NoError(t, journal.Append(runner.Entry{Machine: "m", Note: "after"}, false))
	entries, err := journal.Read()
	require.NoError(t, err)
	assert.Equal(t, []runner.Entry{{Machine: "m", Note: "before"}, {Machine: "m", Note: "after"}}, entries)
}

func TestJournal_KeepsTheNewestWithinItsBound(t *testing.T) {
	journal := &runner.Journal{FS: newFS(), Dir: "/store"}
	long := strings.Repeat("x", 1<<20)
	for n := range 1000 {
		require.NoError(t, journal.Append(runner.Entry{Machine: "m", Note: fmt.Sprint(n), Error: long}, false))
	}
	entries, err := journal.Read()
	require.NoError(t, err)
	assert.InDelta(t, 375, len(entries), 125, "between one and two files of 512 KiB")
	for i, e := range entries {
		require.Equal(t, fmt.Sprint(1000-len(entries)+i), e.Note)
	}
}

func FuzzParseJournal(f *testing.F) {
	f.Add([]byte(`{"machine":"m","from":"a","on":"done","to":"b"}` + "\n{"))
	f.Fuzz(func(t *testing.T, content []byte) {
		for _, e := range runner.ParseJournal(content) {
			require.NotEmpty(t, e.Machine)
		}
	})
}
