//go:build lab

package main

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/bench/observer"
)

func TestRows_EveryTargetCanBeMetAndMissed(t *testing.T) {
	alike := func(s ...time.Duration) timings { return timings{firstBoot: s, reboot: s, kill: s} }
	good := results{
		runner: alike(80, 900, 1), floor: alike(90, 110), updated: samples{12}, restarted: samples{10},
		slow: alike(11 * time.Second), slowBytes: 25e6, firstAction: samples{9}, conversion: samples{1000},
		idle: observer.Usage{CPU: 9, KubernetesCPU: 1000, ResidentKiB: 30 << 10}, crowded: observer.Usage{ResidentKiB: 30 << 10},
		binaryBytes: 26 << 20, healthy: samples{10}, ruined: samples{20},
		backups: observer.Backups{Small: observer.Backup{Took: 1}, Large: observer.Backup{Took: 15, LongestRequest: time.Second, AddedKiB: 64 << 10}},
	}
	bad := results{
		runner: alike(106), floor: alike(100), updated: samples{13}, restarted: samples{10},
		slow: alike(12 * time.Second), slowBytes: 25e6, firstAction: samples{10}, conversion: samples{1000},
		idle:    observer.Usage{StartedProcess: true, DiskBytes: 1, APIWrites: 1, CPU: 10, KubernetesCPU: 1000, ResidentKiB: 31 << 10},
		crowded: observer.Usage{ResidentKiB: 38 << 10}, binaryBytes: 27 << 20, healthy: samples{10}, ruined: samples{21},
		backups: observer.Backups{Small: observer.Backup{Took: 1}, Large: observer.Backup{Took: 16, LongestRequest: 2 * time.Second, AddedKiB: 65 << 10}},
	}
	for i, row := range good.rows() {
		assert.True(t, row.met, row.what)
		assert.False(t, bad.rows()[i].met, row.what)
	}
}

func TestReplaceTable_KeepsTheRestOfThePage(t *testing.T) {
	page := filepath.Join(t.TempDir(), "page.md")
	require.NoError(t, os.WriteFile(page, []byte("above\n"+tableStart+"old\n"+tableEnd+"below\n"), 0o644))
	require.NoError(t, replaceTable(page, "new\n"))
	content, err := os.ReadFile(page)
	require.NoError(t, err)
	assert.Equal(t, "above\n"+tableStart+"new\n"+tableEnd+"below\n", string(content))

	require.NoError(t, os.WriteFile(page, []byte("above\n"+tableStart), 0o644))
	assert.ErrorContains(t, replaceTable(page, "new\n"), page)
}
