//go:build linux

package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

func decode[T any](t testing.TB, text string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &value), text)
	return value
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}

func TestStatus_LiveAndThenFromTheStore(t *testing.T) {
	withRig(t, func(r *rig) {
		r.start()
		live := decode[look](t, r.ok("noderunner status --json"))
		assert.True(t, live.Live)
		assert.EqualValues(t, "running", live.State)
		assert.EqualValues(t, "healthy", live.Services["k3s"].State)
		assert.Regexp(t, `\n  k3s +healthy +for \S+, pid 412\n`, r.ok("noderunner status"))

		r.stop()
		text, asJSON := r.run("noderunner status"), r.run("noderunner status --json")
		assert.Equal(t, []int{1, 1}, []int{text.status, asJSON.status})
		assert.Equal(t, "the daemon is not running: this is from the store in /persist/nodefsm", firstLine(text.out))
		assert.Regexp(t, `Stored state +running\n`, text.out)
		dead := decode[look](t, asJSON.out)
		assert.EqualValues(t, "running", dead.Store.State)
		assert.False(t, dead.Live || dead.Ready)
		assert.EqualValues(t, "running", dead.State)
		assert.Equal(t, lifecycle.Single, dead.Mode)
		assert.WithinDuration(t, live.Since, dead.Since, time.Second)
		assert.Empty(t, dead.Services)
		assert.NotContains(t, asJSON.out, "healthy")

		r.write("/persist/nodefsm/state.json", "{")
		assert.Contains(t, r.run("noderunner status").out, "state.json: unusable record")
	})
}

func TestStatus_KnowsAMemberBeforeItsVaultIsOpen(t *testing.T) {
	withRig(t, func(r *rig) {
		store := runner.NewStore[actions.Memory](r.host.FS, node.EVEStoreDir, nil)
		require.NoError(t, store.Amend(func(actions.Memory) actions.Memory { return actions.Memory{Stage: actions.StageMember} }))
		assert.Equal(t, lifecycle.Cluster, decode[look](t, r.run("noderunner status --json").out).Mode)

		r.failure = errors.New("no key")
		r.start()
		live := decode[look](t, r.ok("noderunner status --json"))
		assert.Equal(t, "vault-wait in cluster", fmt.Sprint(live.State, " in ", live.Mode))
	})
}

// hangingDisk holds up whatever looks at a file, once it hangs.
type hangingDisk struct {
	actions.FS
	r     *rig
	hangs bool
}

func (d *hangingDisk) Lstat(name string) (fs.FileInfo, error) {
	if d.hangs {
		d.r.pass(time.Hour)
	}
	return d.FS.Lstat(name)
}

func TestStatus_AnswersWhileTheDiskHangs(t *testing.T) {
	withRig(t, func(r *rig) {
		disk := &hangingDisk{FS: r.host.FS, r: r}
		r.host.FS = disk
		r.start()
		disk.hangs = true
		r.pass(10 * time.Minute)

		asked := r.clock.Uptime()
		live := decode[look](t, r.ok("noderunner status --json"))
		assert.True(t, live.Stalled)
		assert.False(t, live.Ready)
		assert.Regexp(t, `(?s)^running: waiting for a stalled runner.*hung disk in dmesg`, r.ok("noderunner status"))
		assert.Equal(t, asked, r.clock.Uptime())
	})
}

func TestStatus_WatchAddsEachChangeAndOutlastsTheRunner(t *testing.T) {
	withRig(t, func(r *rig) {
		r.start()
		r.pass(10 * time.Minute) // by when failing chores are tried only now and then
		r.after(time.Second, r.stop)
		r.after(time.Minute, func() { r.failure = errors.New("no key"); r.launch() })
		ctx, cancel := actions.WithTimeout(r.ctx, r.clock, 61*time.Second)
		defer cancel()

		var states []string
		for line := range strings.Lines(runAt(ctx, r.site(), []string{"noderunner", "status", "--watch", "--json"}).out) {
			l := decode[look](t, line)
			states = append(states, fmt.Sprint(l.State, " live=", l.Live))
		}
		require.Less(t, len(states), 6)
		assert.Equal(t, []string{"running live=true", "running live=false"}, states[:2])
		assert.Equal(t, "vault-wait live=true", states[len(states)-1])
	})
}

func TestWait_ForARunnerThatIsLateAndRestarts(t *testing.T) {
	withRig(t, func(r *rig) {
		r.failure = errors.New("no key")
		r.after(time.Second, r.launch)
		r.after(3*time.Second, func() { r.stop() })
		r.after(5*time.Second, func() { r.failure = nil; r.launch() })
		assert.Regexp(t, `(?s)^waiting for the runner to answer\n.*vault-wait: .*no key\nwaiting for the runner to answer\n.*running: `,
			r.ok("noderunner wait --for running"))
		assert.NotZero(t, r.daemons["k3s"].process.PID)
	})
}

func TestWait_SeesAStatePassedBetweenTwoLooksButNotAnEarlierOne(t *testing.T) {
	for _, target := range []string{"mount", "every-start"} {
		withRig(t, func(r *rig) {
			r.after(150*time.Millisecond, func() { r.launch(); r.pass(time.Millisecond); r.stop() })
			assert.Equal(t, "waiting for the runner to answer\n"+target+" has been passed\n", r.ok("noderunner wait --timeout 1s --for", target))

			got := r.run("noderunner wait --timeout 1s --for", target)
			assert.Equal(t, 1, got.status)
			assert.Contains(t, got.errors, "not in "+target+" after 1s; last seen: waiting for the runner to answer")
		})
	}
}

func TestWait_RunningNeedsK3s_AndAStateOfAnotherProfileIsWrongUsage(t *testing.T) {
	withRig(t, func(r *rig) {
		r.write("/var/lib/k3s-stop", "")
		r.start()
		assert.Contains(t, r.run("noderunner wait --for running --timeout 1m").errors, "last seen: running: waiting for an operator to start k3s")
		got := r.run("noderunner wait --for applying")
		assert.Equal(t, 2, got.status)
		assert.Contains(t, got.errors, `lifecycle machine has no state "applying"`)
	})
}

func TestPause_WithNoRunnerHoldsTheNextAndIsJournalled(t *testing.T) {
	withRig(t, func(r *rig) {
		assert.Equal(t, "Paused, for the next runner: none is running now.\n", r.ok("noderunner pause"))
		assert.True(t, decode[look](t, r.run("noderunner status --json").out).Store.Paused)
		r.wantCluster(`"aClusterToken"`)
		r.start()
		assert.Contains(t, firstLine(r.ok("noderunner status")), `running: waiting for an operator to run "noderunner resume"`)

		assert.Equal(t, "Resumed, in running.\n", r.ok("noderunner resume"))
		r.ok("noderunner wait --for await-peer --timeout 1s")
		r.ok("noderunner pause")
		r.stop()
		r.ok("noderunner resume")

		var notes []string
		for _, e := range decode[[]runner.Entry](t, r.ok("noderunner history --json")) {
			if verb, ok := strings.CutPrefix(e.Note, "an operator "); ok {
				notes = append(notes, strings.Fields(verb)[0])
			}
		}
		assert.Equal(t, []string{"pauses", "resumes", "pauses", "resumes"}, notes)
	})
}

func TestRetry_EndsABackOff(t *testing.T) {
	withRig(t, func(r *rig) {
		r.failure = errors.New("no key")
		r.start()
		r.pass(time.Minute)
		assert.Regexp(t, `Attempts +\d+ failed, next retry in [4-9]\.\ds\n`, r.ok("noderunner status"))
		r.failure = nil
		assert.Equal(t, "Retrying, in vault-wait.\n", r.ok("noderunner retry"))
		r.ok("noderunner wait --for running --timeout 1s")
		assert.Contains(t, r.ok("noderunner history"), "an operator asks for a retry")
	})
}

func TestHistory_SinceAndAll(t *testing.T) {
	withRig(t, func(r *rig) {
		r.start()
		r.pass(2 * time.Hour)
		r.wantCluster(`"aClusterToken"`)
		r.pass(time.Second)

		assert.Regexp(t, `12:00:00 +vault-wait +0ms +done -> mount\n`, r.ok("noderunner history"))
		assert.NotContains(t, r.ok("noderunner history"), "containerd")
		assert.Contains(t, r.ok("noderunner history --all"), "containerd starting for")
		for _, since := range []string{"1h", "2026-03-01 13:00", "2026-03-01T14:00:00+01:00"} {
			recent := r.ok("noderunner history --since", since)
			assert.Regexp(t, `running +2h00m +changed -> accept-wish \(cluster-wish=joiner`, recent)
			assert.NotContains(t, recent, "vault-wait")
		}
		assert.Equal(t, "[]\n", r.ok("noderunner history --json --since 2026-03-02"))
	})
}

func TestK3s_AnswersAsEVEsScriptDoes(t *testing.T) {
	for _, spelling := range []string{"noderunner k3s ", "/usr/bin/k3s-control ", "k3s-"} {
		for _, runnerAlive := range []bool{true, false} {
			withRig(t, func(r *rig) {
				r.start()
				assert.Equal(t, "Status: Running (PIDs: 412)\nStop Flag: Absent\n", r.ok(spelling+"status"))
				if !runnerAlive {
					r.stop()
				}
				assert.Equal(t, "k3s stopped\n", r.ok(spelling+"stop"))
				assert.Equal(t, "Status: Stopped\nStop Flag: Present (/var/lib/k3s-stop)\n", r.ok(spelling+"status"))
				assert.Equal(t, 1, r.daemons["k3s"].terminations, "a second SIGTERM makes k3s exit uncleanly")
				assert.Equal(t, "k3s stopped\n", r.ok(spelling+"stop"))

				assert.Equal(t, "k3s start requested (monitor status with k3s-status)\n", r.ok(spelling+"start"))
				if !runnerAlive {
					r.launch()
				}
				r.ok("noderunner wait --for running --timeout 1s")
				assert.Equal(t, "Status: Running (PIDs: 412)\nStop Flag: Absent\n", r.ok(spelling+"status"))
			})
		}
	}
}

func TestK3s_FailuresAndTheFlagOfLaterReleases(t *testing.T) {
	withRig(t, func(r *rig) {
		assert.Equal(t, result{1, "Usage: k3s-control {start|stop|status|restart}\n", ""}, r.run("k3s-control reload"))
		assert.Equal(t, 1, r.run("k3s-control").status)

		r.ok("k3s-stop") // before /var/lib is mounted over
		assert.Contains(t, r.ok("k3s-status"), "Present (/run/kube/k3s-stop)")
		r.ok("k3s-start")

		r.write("/run/zedagent/EdgeNodeInfo/global.json", `{"DeviceName":"later"}`)
		r.start()
		r.daemons["k3s"].immortal = true
		got := r.run("k3s-stop")
		assert.Equal(t, result{1, "Failed to stop k3s\n", got.errors}, got)
		assert.Equal(t, "Status: Running (PIDs: 412)\nStop Flag: Present (/run/kube/k3s-stop)\n", r.ok("k3s-status"))
	})
}

func TestTheCommandsFindACloudNodeByItsStore(t *testing.T) {
	withRig(t, func(r *rig) {
		const journal = "/var/lib/nodefsm/journal.jsonl"
		r.remove("/persist")
		r.write(journal, `{"machine":"cloud","from":"one","on":"done","to":"running"}`+"\n")
		assert.Contains(t, r.ok("noderunner history"), "done -> running")
		assert.Contains(t, r.run("noderunner plan").out, "start-kubelet")
		r.ok("noderunner pause")
		assert.Regexp(t, `(?s)store in /var/lib/nodefsm\n.*one to running.*Paused`, r.run("noderunner status").out)

		r.after(time.Second, func() {
			require.NoError(t, files.Append(r.host.FS, journal, `{"machine":"cloud","from":"disks","on":"done","to":"other"}`+"\n"))
		})
		assert.Contains(t, r.ok("noderunner wait --for disks --timeout 2s"), "disks has been passed")
	})
}
