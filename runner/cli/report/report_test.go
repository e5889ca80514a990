package report

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/node"
)

func noon() time.Time { return time.Date(2026, time.March, 1, 12, 0, 0, 0, time.UTC) }

func troubled() node.Status {
	return node.Status{
		Status: runner.Status{
			State: "join", In: []fsm.State{"single-to-cluster"}, Doc: "Join.", Since: noon().Add(-192 * time.Second),
			WaitingFor: "k3s, which is in a crash loop", LastError: "no progress in 5m0s", Failures: 1, NextRetry: noon().Add(12 * time.Second),
			Exits: []fsm.Exit{
				{On: fsm.Done, To: "rewire"},
				{On: fsm.Changed, To: "record-leave", HeldBy: make([]fsm.Unmet, 2)},
				{On: fsm.Changed, To: "record-leave", HeldBy: []fsm.Unmet{{Fact: "cluster-wish", Is: "joiner", Allowed: []string{"leave"}}}},
			},
			Chores: map[string]runner.ChoreStatus{
				"logs": {LastError: "no space left on device", Remedy: actions.DiskFull}, "cni": {OK: true, Ran: true}, "peers": {OK: true, HeldBy: []fsm.Unmet{{}}},
			},
		},
		Node: "edge-1", Mode: "cluster", Problems: []actions.Problem{{Path: "/a.json", Message: "is empty"}},
		Services: map[string]node.ServiceStatus{
			"k3s": {State: "back-off", Since: noon().Add(-time.Second), Restarts: 4, NextRetry: noon().Add(39 * time.Second), LastError: "exit status 1", Remedy: "Crash loop: read its log."},
			"vnc": {State: "stopped"},
		},
	}
}

func render(t *testing.T, screen Screen) string {
	var out strings.Builder
	screen.Now = noon()
	require.NoError(t, screen.Status(&out, troubled(), nil))
	return out.String()
}

func TestStatus(t *testing.T) {
	assert.Equal(t, `join: waiting for k3s, which is in a crash loop (failing: logs; 1 unusable input)

  State       single-to-cluster > join, for 3m12s (since 2026-03-01 11:56:48
              UTC)
  Purpose     Join.
  Node        edge-1, mode cluster
  Last error  no progress in 5m0s
  Attempts    1 failed, next retry in 12s

Ways out
  rewire        on done     open
  record-leave  on changed  held: cluster-wish is joiner, not leave

Services
  k3s  back-off  for 1.0s, 4 restarts, next retry in 39s; exit status 1
  stopped: vnc

Chores
  failing  logs: no space left on device
  ok       cni
  not now  peers

Unusable inputs
  /a.json: is empty

What to do
  Crash loop: read its log.
  Disk full: free some space on the file system that is named; "df -h" shows
  what is left. Then run this program's "retry" command.
`, render(t, Screen{Width: 78}))
}

func TestColourChangesNothingElse(t *testing.T) {
	coloured := render(t, Screen{Colour: true})
	assert.Contains(t, coloured, "\x1b[31mback-off\x1b[0m")
	assert.Equal(t, render(t, Screen{}), regexp.MustCompile("\x1b\\[\\d+m").ReplaceAllString(coloured, ""))
}

func TestAScreenThatIsRedrawnKeepsItsFirstLines(t *testing.T) {
	assert.Equal(t, strings.Join(strings.SplitAfter(render(t, Screen{}), "\n")[:3], ""), render(t, Screen{Height: 3}))
}

func TestHistory(t *testing.T) {
	entry := func(boot string, at, took time.Duration, step fsm.Step) runner.Entry {
		return runner.Entry{Time: noon().Add(at), Boot: boot, Machine: "lifecycle", Step: step, Took: took}
	}
	entries := []runner.Entry{
		{Time: noon(), Boot: "aaaaaaaa-1", Machine: "lifecycle", Note: "the runner starts"},
		entry("aaaaaaaa-1", 30*time.Second, 30*time.Second, fsm.Step{From: "vault-wait", On: fsm.Done, To: "mount"}),
		entry("aaaaaaaa-1", 40*time.Second, 10*time.Second, fsm.Step{From: "resume", On: fsm.Done, To: "running", Resumed: true}),
		entry("aaaaaaaa-1", 49*time.Hour, 49*time.Hour, fsm.Step{From: "running", On: fsm.Changed, To: "join", Because: fsm.Facts{"mode": "single"}}),
		{Time: noon().Add(50 * time.Hour), Boot: "bbbbbbbb-2", Machine: "k3s", Step: fsm.Step{From: "back-off", To: "preparing"}, Took: 5 * time.Second, Error: "it exited"},
		entry("bbbbbbbb-2", 50*time.Hour, 5*time.Minute, fsm.Step{From: "join", On: fsm.Timeout, To: "join-stalled"}),
	}
	entries[5].Error = "no progress"
	var out strings.Builder
	require.NoError(t, Screen{Now: noon()}.History(&out, entries, "lifecycle"))
	assert.Equal(t, `Boot aaaaaaaa, from 2026-03-01 12:00:00 UTC
  12:00:00  the runner starts
  12:00:30  vault-wait     30s  ############  done -> mount
  12:00:40  resume         10s  ####          done -> running, resumed
  2026-03-03
  13:00:00  running      2d01h                changed -> join (mode=single)

Boot bbbbbbbb, from 2026-03-03 14:00:00 UTC
  14:00:00  k3s back-off for 5.0s, then preparing: it exited
  14:00:00  join   5m00s  ############  timeout -> join-stalled: no progress
`, out.String())
}
