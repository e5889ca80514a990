package sim_test

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
)

func configureRelease(version string, hosts ...*sim.Node) {
	for _, n := range hosts {
		n.Configure(func(s *actions.Settings) { s.Versions.K3s = version })
	}
}

// joinerLeftBehind cuts a joiner off that has given up its own data, and asks its founder for the next minor version.
func joinerLeftBehind(t *testing.T, wanted string, defect k3s.Defect) (w *sim.World, founder, joiner *sim.Node) {
	t.Helper()
	w = started(t, sim.Standalone(2))
	founder, joiner = w.Nodes[0], w.Nodes[1]
	w.Fleet.Defects[wanted] = defect
	w.CreateCluster(eve.Replicated)
	w.Reach(joiner, "drop-identity")
	joiner.Unplugged = true
	require.NoError(t, founder.SetK3sVersion(sim.NextK3s))
	require.NoError(t, joiner.SetK3sVersion(wanted))
	return w, founder, joiner
}

func TestJoin_DoesNotFollowAFounderIntoAReleaseThatIsOnTrial(t *testing.T) {
	w, founder, joiner := joinerLeftBehind(t, sim.NextK3s, k3s.Relapses)
	w.Await("the founder's trial", func() bool { return founder.Report().Services["k3s"].Restarts > 0 })
	joiner.Unplugged = false
	w.Reach(joiner, "rewire")
	assert.Equal(t, eve.K3sVersion, joiner.Server().Build)
}

func TestJoin_DoesNotFollowAFounderIntoATrialThatRunsOutOfTime(t *testing.T) {
	w, founder, joiner := joinerLeftBehind(t, sim.NextK3s, k3s.Unready)
	w.Reach(founder, "verify-k3s")
	pass(t, w, 30*time.Second)
	joiner.Unplugged = false
	w.Reach(joiner, "rewire")
	require.NoError(t, w.Err())
	assert.Equal(t, eve.K3sVersion, joiner.Server().Build)
}

func TestJoin_OnAReleaseThatDoesNotWorkTakesACorrectedOne(t *testing.T) {
	for name, defect := range map[string]k3s.Defect{"it crashes": k3s.Crashes, "its Node is never Ready": k3s.Unready} {
		t.Run(name, func(t *testing.T) {
			w, founder, joiner := joinerLeftBehind(t, "v1.35.7+k3s1", defect)
			w.Reach(founder, "finish-update")
			joiner.Unplugged = false
			pass(t, w, time.Hour)
			require.EqualValues(t, "join-stalled", joiner.State())

			require.NoError(t, joiner.SetK3sVersion(sim.NextK3s))
			w.Reach(joiner, "rewire")
			settle(t, w)
			assert.Equal(t, sim.NextK3s, joiner.Server().Build)
		})
	}
}

func TestJoin_OfALinuxHostOnAReleaseThatDoesNotWorkTakesACorrectedOne(t *testing.T) {
	const defective = "v1.34.2+k3s2"
	w := started(t, sim.Hosts(2, sim.Installed))
	joiner := w.Nodes[1]
	configureRelease(defective, joiner)
	pass(t, w, 20*time.Minute)
	w.ConfigureCluster()
	joiner.Configure(func(s *actions.Settings) { s.Cluster.DropObjects = true })
	w.Reach(joiner, "drop-identity")
	w.Fleet.Defects[defective] = k3s.Unready
	pass(t, w, 30*time.Minute)
	require.EqualValues(t, "join", joiner.State())

	configureRelease(laterPatch, joiner)
	w.Reach(joiner, "running")
	settle(t, w)
	assert.Equal(t, laterPatch, joiner.Server().Build)
}

func TestJoin_ThatOnlyLacksItsFounderKeepsItsRelease(t *testing.T) {
	w := started(t, sim.Standalone(2))
	founder, joiner := w.Nodes[0], w.Nodes[1]
	w.Fleet.Defects[laterPatch] = k3s.Crashes
	w.CreateCluster(eve.Replicated)
	w.Reach(joiner, "join")
	w.Await("the joiner's etcd", func() bool { return joiner.Exists(k3s.EtcdDir + "/member/wal") })
	back := keepOff(founder)
	require.NoError(t, joiner.SetK3sVersion(laterPatch))
	pass(t, w, time.Hour)
	require.EqualValues(t, "join-stalled", joiner.State())
	back()
	w.Reach(joiner, "reject-update")
	settle(t, w)
	assert.Equal(t, eve.K3sVersion, joiner.Server().Build)
}

func TestAgent_DoesNotFollowAServerIntoAPatchThatIsOnTrial(t *testing.T) {
	w := started(t, sim.Hosts(4, sim.Clustered))
	last, agent := w.Nodes[2], w.Nodes[3]
	configureRelease(laterPatch, w.Nodes[:2]...)
	pass(t, w, 30*time.Minute)
	w.Fleet.Defects[laterPatch] = k3s.Unready
	configureRelease(laterPatch, last, agent)
	w.Reach(last, "roll-back-k3s")
	require.NoError(t, w.Err())
	assert.Zero(t, agent.Entered("back-up-k3s"))
}

func TestAgent_DoesNotTakeTheNextMinorVersionWhileItsServersAreOff(t *testing.T) {
	w := started(t, sim.Hosts(4, sim.Clustered))
	servers, agent := w.Nodes[:3], w.Nodes[3]
	configureRelease(sim.NextK3s, agent)
	pass(t, w, 10*time.Minute)
	for _, n := range w.Nodes {
		n.PowerOff(actionstest.LoseAll())
	}
	agent.PowerOn()
	w.Pass(time.Hour)
	assert.Zero(t, agent.Entered("back-up-k3s"))

	w.PowerOn()
	configureRelease(sim.NextK3s, servers...)
	pass(t, w, time.Hour)
	assert.Equal(t, sim.NextK3s, agent.Agent().Build)
}

func TestAgent_WhoseK3sWillNotStartTakesTheMinorVersionThatItsServersRun(t *testing.T) {
	w := started(t, sim.Hosts(4, sim.Clustered))
	servers, agent := w.Nodes[:3], w.Nodes[3]
	configureRelease(sim.NextK3s, servers...)
	pass(t, w, time.Hour)
	w.Fleet.Defects[agent.Agent().Build] = k3s.Crashes
	agent.KillK3s()
	w.Pass(time.Minute)

	configureRelease(sim.NextK3s, agent)
	w.Pass(30 * time.Minute)
	require.NotNil(t, agent.Agent())
	assert.Equal(t, sim.NextK3s, agent.Agent().Build)
	settle(t, w)
}

func TestAgent_WhoseBinaryIsLostDoesNotOvertakeItsServers(t *testing.T) {
	w := started(t, sim.Hosts(4, sim.Clustered))
	agent := w.Nodes[3]
	old := agent.Agent().Build
	configureRelease(sim.NextK3s, agent)
	pass(t, w, 10*time.Minute)
	require.NoError(t, files.Remove(agent.Files, actions.UsualK3sBinary))
	w.Pass(10 * time.Minute)
	agent.KillK3s()
	pass(t, w, time.Hour)
	assert.Equal(t, old, agent.Agent().Build)
}

func TestAgent_FollowsItsServersAfterAStartBesideOneWhoseDiskFails(t *testing.T) {
	w := started(t, sim.Hosts(4, sim.Clustered))
	founder, agent := w.Nodes[0], w.Nodes[3]
	founder.FailDisks(syscall.EIO)
	agent.KillK3s()
	w.Pass(time.Minute)
	founder.FailDisks(nil)
	configureRelease(sim.NextK3s, w.Nodes...)
	pass(t, w, time.Hour)
	assert.Equal(t, sim.NextK3s, agent.Agent().Build)
}

func TestFirstBoot_OnAReleaseThatCrashesGoesOnWithThatOfTheImage(t *testing.T) {
	for _, c := range []struct {
		wanted, kept string
		atFault      bool
	}{{laterPatch, eve.K3sVersion, true}, {sim.NextK3s, eve.K3sVersion, true}, {laterPatch, laterPatch, false}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			w := world(t, sim.Blank(1))
			n := w.Nodes[0]
			w.Fleet.Defects[c.wanted] = k3s.Crashes
			require.NoError(t, n.Offline().Publish(eve.KubeConfigFile, `{"K3sVersion":"`+c.wanted+`"}`))
			w.PowerOn()
			w.Await("the image's release", func() bool { return n.Server() != nil && n.Server().Build == eve.K3sVersion })
			if !c.atFault {
				delete(w.Fleet.Defects, c.wanted)
			}
			pass(t, w, time.Hour)
			settle(t, w)
			assert.Equal(t, 1, n.Entered("verify-k3s"))
			assert.Equal(t, c.kept, n.Server().Build)
		})
	}
}

func TestFirstBoot_ReturnsToTheWantedReleaseIfThatOfTheImageCrashesToo(t *testing.T) {
	w := world(t, sim.Blank(1))
	n := w.Nodes[0]
	w.Fleet.Defects[laterPatch], w.Fleet.Defects[eve.K3sVersion] = k3s.Crashes, k3s.Crashes
	require.NoError(t, n.Offline().Publish(eve.KubeConfigFile, `{"K3sVersion":"`+laterPatch+`"}`))
	w.PowerOn()
	w.Await("the image's release", func() bool { return n.Server() != nil && n.Server().Build == eve.K3sVersion })
	delete(w.Fleet.Defects, laterPatch)
	settle(t, w)
	assert.Equal(t, laterPatch, n.Server().Build)
}
