//go:build linux

package cli

import (
	"context"
	"path"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/system"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/node"
)

// BenchmarkAfter100000Transitions reads a journal on a real disk. A live status
// reads none, so the one that is measured is that from the store.
func BenchmarkAfter100000Transitions(b *testing.B) {
	root := b.TempDir()
	journal := &runner.Journal{FS: system.NewFS(root), Dir: node.EVEStoreDir}
	entry := runner.Entry{
		Time: time.Now(), Boot: "b0070001-0000-4000-8000-000000000000", Machine: "lifecycle", Took: time.Second,
		Step: fsm.Step{From: "running", On: fsm.Changed, To: "accept-wish", Because: fsm.Facts{"cluster-wish": "joiner", "mode": "single"}},
	}
	for range 100_000 {
		require.NoError(b, journal.Append(entry, false))
	}
	var size int64
	for _, name := range []string{runner.JournalFile, runner.JournalFile + ".1"} {
		info, err := journal.FS.Stat(path.Join(journal.Dir, name))
		require.NoError(b, err)
		size += info.Size()
	}
	require.LessOrEqual(b, size, int64(1<<20))

	here := site{profiles: stockProfiles(), host: func(system.Config) actions.Host { return actions.Host{Clock: actions.NewSystemClock()} }}
	for _, command := range []string{"history", "status"} {
		b.Run(command, func(b *testing.B) {
			before := processorTime(b)
			for b.Loop() {
				require.Contains(b, runAt(context.Background(), here, []string{"noderunner", command, "--root", root}).out, "accept-wish")
			}
			b.ReportMetric(float64((processorTime(b)-before).Milliseconds())/float64(b.N), "cpu-ms/op")
			b.ReportMetric(float64(size>>10), "KiB-of-journal")
		})
	}
}

// processorTime, unlike the time that passes, is the same on a busy machine.
func processorTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
