//go:build linux

package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

const hookDir = "/etc/k3s-supervisor/hooks.d/"

func TestK3sRestart_EverySpellingRestartsARunningK3sOnce(t *testing.T) {
	withRig(t, func(r *rig) {
		spy := spyOn(r)
		r.start()
		spy.since()
		for _, line := range []string{"k3s-control restart", "k3s-control start", "k3s-start", "k3s-sctl restart", "noderunner k3s restart"} {
			assert.Zero(t, r.run(line).status, line)
			r.pass(time.Hour)
			assert.Equal(t, []string{"stop", "start"}, spy.since(), line)
		}
		r.ok("noderunner k3s start")
		r.write("/run/kube/k3s-start", "") // as zedkube does, before it sends SIGTERM itself
		r.pass(time.Hour)
		assert.Empty(t, spy.since())
		assert.Zero(t, r.daemon.node.Status().Services["k3s"].Restarts, "none was a failure")
	})
}

func TestK3sRestart_WithNoRunnerFailsAndLeavesNoRequest(t *testing.T) {
	withRig(t, func(r *rig) {
		spy := spyOn(r)
		r.start()
		r.stop()
		for _, line := range []string{"k3s-control restart", "k3s-sctl restart", "k3s-sctl status", "noderunner k3s restart"} {
			assert.Equal(t, 1, r.run(line).status, line)
		}
		r.ok("k3s-start")
		r.start()
		assert.Equal(t, []string{"start"}, spy.since())
	})
}

func TestK3sSctl_AnswersAsEVEsDaemon(t *testing.T) {
	withRig(t, func(r *rig) {
		r.start()
		assert.Equal(t, "OK: state=RUNNING k3s=pid:412 restarts=0\n", r.ok("/usr/bin/k3s-sctl status"))
		assert.Equal(t, "OK: stopping\n", r.ok("k3s-sctl stop"))
		assert.Equal(t, "OK: state=RUNNING k3s=not-started restarts=0\n", r.ok("k3s-sctl status"))
		assert.Equal(t, "OK: restart scheduled\n", r.ok("k3s-sctl restart"))
		r.pass(time.Second)
		assert.NotZero(t, r.daemons["k3s"].process.PID)
		assert.Equal(t, result{1, "Usage: k3s-sctl {restart|status|stop}\n", ""}, r.run("k3s-sctl graph"))

		assert.Contains(t, r.ok("k3s-status"), "Status: Running")
		r.touch("/usr/bin/kube-init") // beside which the script only called k3s-sctl
		assert.Equal(t, r.ok("k3s-sctl status"), r.ok("k3s-status"))
	})
}

func TestHooks_RunInOrderBetweenStopAndStart(t *testing.T) {
	withRig(t, func(r *rig) {
		spy := spyOn(r)
		r.touch(hookDir+"20-b", hookDir+"10-a", hookDir+"required/99-z", hookDir+"more/hidden", "/usr/bin/linked")
		require.NoError(t, files.Link(r.host.FS, "/usr/bin/linked", hookDir+"30-link"))
		require.NoError(t, files.Write(r.host.FS, hookDir+"README", nil, 0o644))
		spy.failing = []string{"10-a"}
		r.start()
		r.daemons["k3s"].set(actions.Process{})
		r.pass(time.Minute)
		assert.Equal(t, []string{"start", "start"}, spy.since(), "neither at boot nor after a crash")

		restart := []string{"stop", "required/99-z", "10-a", "20-b", "30-link", "start"}
		r.ok("k3s-start")
		r.pass(time.Minute)
		assert.Equal(t, restart, spy.since())
		assert.Contains(t, r.log.String(), "10-a: exit status 3")

		r.ok("k3s-stop")
		r.stop()
		r.remove("/var/lib/k3s-stop")
		r.start()
		assert.Equal(t, restart, spy.since(), "also if another runner makes the start")
	})
}

func TestHooks_ARequiredOneThatFailsKeepsK3sDown(t *testing.T) {
	withRig(t, func(r *rig) {
		spy := spyOn(r)
		r.touch(hookDir+"10-a", hookDir+"required/cgroups")
		spy.failing = []string{"required/cgroups"}
		r.start()
		spy.since()
		r.ok("k3s-start")
		r.pass(time.Minute)
		assert.Subset(t, []string{"stop", "required/cgroups"}, spy.since())
		assert.Zero(t, r.daemons["k3s"].process.PID)
		assert.Contains(t, r.daemon.node.Status().WaitingFor, hookDir+"required/cgroups")

		spy.failing = nil
		r.pass(time.Minute)
		assert.Equal(t, []string{"required/cgroups", "10-a", "start"}, spy.since())
	})
}

func TestBreakpoint_AnyStateCanHaveOne(t *testing.T) {
	for name, state := range map[string]string{"mount": "mount", "adopt": "adopt", "every-start": "prereqs", "running": "running"} {
		withRig(t, func(r *rig) {
			file := "/persist/k3s/wait_" + name
			r.write(file, "")
			r.start()
			r.wantCluster(`"password"`) // a reason to leave running
			r.pass(time.Minute)
			status := r.daemon.node.Status()
			assert.EqualValues(t, state, status.State)
			assert.Contains(t, status.WaitingFor, file)
			moves := func() int { return strings.Count(r.ok("noderunner history"), "->") }
			held := moves()
			r.remove(file)
			r.pass(time.Second)
			assert.Greater(t, moves(), held)
		})
	}
}
