package sim_test

import (
	"fmt"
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

const (
	earlierMinor, laterPatch, minorAfterNext = "v1.33.7+k3s3", "v1.34.3+k3s1", "v1.36.1+k3s1"
)

// builtIn makes the image of every later boot one with this release of k3s.
func builtIn(w *sim.World, version string) {
	settings := actions.DefaultSettings()
	settings.Versions.K3s = version
	w.Tamper = func(_ *sim.Node, a *sim.Assembly) { a.Options.Settings = &settings }
}

func TestRelease_OfALowerOrSkippedMinorIsRefusedBeforeAnythingStops(t *testing.T) {
	for version, advice := range map[string]string{earlierMinor: "set k3s.version to " + eve.K3sVersion, minorAfterNext: "a release of v1.35 first"} {
		t.Run(version, func(t *testing.T) {
			w, n := upToDate(t)
			server, requests := n.Server(), w.Releases.Requests
			require.NoError(t, n.SetK3sVersion(version))
			pass(t, w, 15*time.Minute)
			assert.Same(t, server, n.Server())
			assert.Equal(t, requests, w.Releases.Requests)
			assert.Contains(t, fmt.Sprint(n.Report().Problems), advice)
			assert.Equal(t, "k3s failed", n.Reported())
			assert.Contains(t, n.Text(eve.UpdateStatusFile), advice)
			assert.Empty(t, w.Effects(func() { pass(t, w, 15*time.Minute) }))

			update(t, w, n, "")
			assert.Same(t, server, n.Server())
			assert.Empty(t, n.Report().Problems)
			assert.Equal(t, "longhorn completed", n.Reported())
		})
	}
}

func TestRelease_ThatHasPassedItsTrialIsAStepToTheNextThoughK3sIsDown(t *testing.T) {
	w, n := upToDate(t)
	require.NoError(t, n.SetK3sVersion(sim.NextK3s))
	w.Reach(n, "verify-k3s")
	require.NoError(t, n.SetK3sVersion(minorAfterNext))
	pass(t, w, 16*time.Second)
	n.SetFree(0)
	w.Reach(n, "finish-update")
	w.Fleet.Defects[sim.NextK3s] = k3s.Crashes
	n.KillK3s()
	pass(t, w, 20*time.Second)
	n.SetFree(64 << 30)
	w.Reach(n, "running")
	require.Nil(t, n.Server())

	w.Settle()
	require.NoError(t, w.Err())
	assert.Equal(t, minorAfterNext, n.Server().Build)
}

func TestRelease_WhosePassCouldNotBeStoredIsStillOnTrial(t *testing.T) {
	w := started(t, sim.Standalone(1))
	n := w.Nodes[0]
	require.NoError(t, n.SetK3sVersion(sim.NextK3s))
	w.Reach(n, "verify-k3s")
	pass(t, w, 16*time.Second)
	n.SetFree(0)
	w.Fleet.Defects[sim.NextK3s] = k3s.Crashes
	w.Reach(n, "finish-update")
	n.CrashRunner()
	n.KillK3s()
	w.Reach(n, "roll-back-k3s")
	n.SetFree(1 << 40)
	delete(w.Fleet.Defects, sim.NextK3s)
	pass(t, w, 30*time.Minute)
	settle(t, w)
	assert.Equal(t, sim.NextK3s, n.Server().Build, "the disk was at fault, so it is tried again")
}

func TestRelease_ThatAnEarlierRunnerHasStagedIsRefusedToo(t *testing.T) {
	const staged = "/var/lib/k3s/staged/" + minorAfterNext + "/k3s"
	w := world(t, sim.Standalone(1))
	n := w.Nodes[0]
	disk := n.Offline()
	require.NoError(t, files.Remove(disk, "/var/lib/nodefsm/k3s-installed"))
	require.NoError(t, disk.Write(staged, k3s.Binary(minorAfterNext), 0o755))
	require.NoError(t, disk.Publish(eve.KubeConfigFile, `{"K3sVersion":"`+minorAfterNext+`"}`))
	settle(t, w)
	pass(t, w, 5*time.Minute)
	assert.Zero(t, n.Entered("back-up-k3s"))
	assert.False(t, n.Exists(staged))
}

func TestRelease_StaysWhileItsTopicIsMissing(t *testing.T) {
	w, n := upToDate(t)
	update(t, w, n, laterPatch)
	require.NoError(t, files.Remove(n.Files, eve.KubeConfigFile))
	pass(t, w, 15*time.Minute)
	n.Cut(actionstest.LoseAll())
	pass(t, w, 15*time.Minute)
	assert.Equal(t, laterPatch, n.Server().Build)
	assert.Equal(t, 1, n.Entered("back-up-k3s"))

	update(t, w, n, "")
	assert.Equal(t, eve.K3sVersion, n.Server().Build, "a cleared setting is a wish")
}

func TestRelease_OfTheImageIsFollowedIfNoneWasEverSet(t *testing.T) {
	w := world(t, sim.Standalone(1))
	builtIn(w, sim.NextK3s)
	settle(t, w)
	pass(t, w, 5*time.Minute)
	assert.Equal(t, sim.NextK3s, w.Nodes[0].Server().Build)
}

func TestRelease_OfTheImageWaitsForATopicThatIsLate(t *testing.T) {
	w := world(t, sim.Standalone(1))
	n := w.Nodes[0]
	builtIn(w, sim.NextK3s)
	w.PowerOn()
	w.Reach(n, "running")
	pass(t, w, 30*time.Second)
	update(t, w, n, eve.K3sVersion)
	assert.Zero(t, n.Entered("back-up-k3s"))
}

func TestRelease_IsNotLoweredByAClearedSettingOrAnOlderImage(t *testing.T) {
	w, n := upToDate(t)
	update(t, w, n, sim.NextK3s)
	update(t, w, n, "")
	n.Shutdown()
	builtIn(w, earlierMinor)
	settle(t, w)
	pass(t, w, 15*time.Minute)
	assert.Equal(t, sim.NextK3s, n.Server().Build)
	assert.Equal(t, 1, n.Entered("back-up-k3s"))
	assert.Empty(t, n.Report().Problems)
}

func TestRelease_WhoseBinaryIsLostIsFetchedAgainWhateverIsAskedFor(t *testing.T) {
	for _, setting := range []string{"", eve.K3sVersion, "v1.37.0+k3s1"} {
		t.Run(setting, func(t *testing.T) {
			w, n := upToDate(t)
			update(t, w, n, sim.NextK3s)
			n.Shutdown()
			require.NoError(t, files.Remove(n.Offline(), actions.EVEK3sBinary))
			require.NoError(t, n.Offline().Publish(eve.KubeConfigFile, `{"K3sVersion":"`+setting+`"}`))
			settle(t, w)
			assert.Equal(t, sim.NextK3s, n.Server().Build)
		})
	}
}

func TestRelease_WaitsForAMemberThatWouldBeTwoMinorsBehind(t *testing.T) {
	w := started(t, sim.Cluster(3))
	ahead := w.Nodes[0]
	update(t, w, ahead, sim.NextK3s)
	update(t, w, ahead, minorAfterNext)
	assert.Equal(t, sim.NextK3s, ahead.Server().Build)
	assert.Contains(t, fmt.Sprint(ahead.Report().Problems), "Node node2, which runs "+eve.K3sVersion)

	update(t, w, w.Nodes[1], sim.NextK3s)
	update(t, w, w.Nodes[2], sim.NextK3s)
	assert.Equal(t, minorAfterNext, ahead.Server().Build)
	assert.Empty(t, ahead.Report().Problems)
}

func TestRelease_WaitsForThatMemberThoughTheBinaryIsLost(t *testing.T) {
	w := started(t, sim.Cluster(3))
	ahead := w.Nodes[0]
	update(t, w, ahead, sim.NextK3s)
	update(t, w, ahead, minorAfterNext)
	require.NoError(t, files.Remove(ahead.Files, actions.EVEK3sBinary))
	pass(t, w, time.Hour)
	assert.Equal(t, sim.NextK3s, ahead.Server().Build)

	ahead.KillK3s()
	pass(t, w, time.Hour)
	assert.Equal(t, sim.NextK3s, ahead.Server().Build)
}

func TestRelease_IsNoRescueWhileAMemberWouldBeTwoMinorsBehind(t *testing.T) {
	w := started(t, sim.Cluster(3))
	ahead := w.Nodes[0]
	update(t, w, ahead, sim.NextK3s)
	update(t, w, ahead, minorAfterNext)
	w.Fleet.Defects[sim.NextK3s] = k3s.Crashes
	ahead.KillK3s()
	w.Pass(time.Hour)
	require.NoError(t, w.Err())
	assert.Contains(t, ahead.Report().Chores["trial"].WaitingFor, "Node node2, which runs "+eve.K3sVersion)

	require.NoError(t, ahead.SetK3sVersion("v1.35.7+k3s1"))
	pass(t, w, time.Hour)
	assert.Equal(t, "v1.35.7+k3s1", ahead.Server().Build)
}

func TestJoin_OfANodeThatIsAheadWaitsOutTheTrialThatBringsTheClusterNear(t *testing.T) {
	for name, c := range map[string]struct {
		defect k3s.Defect
		cuts   int
	}{"that fails soon": {k3s.Relapses, 0}, "that runs out of time": {k3s.Unready, 0}, "that power cuts prolong": {k3s.Unready, 3}} {
		t.Run(name, func(t *testing.T) {
			w := started(t, sim.Standalone(2))
			founder, joiner := w.Nodes[0], w.Nodes[1]
			update(t, w, joiner, sim.NextK3s)
			update(t, w, joiner, minorAfterNext)
			w.CreateCluster(eve.Replicated)
			w.Reach(founder, "rewire")

			const defective = "v1.35.7+k3s1"
			w.Fleet.Defects[defective] = c.defect
			require.NoError(t, founder.SetK3sVersion(defective))
			w.Reach(founder, "verify-k3s")
			for range c.cuts {
				pass(t, w, 9*time.Minute)
				founder.Cut(actionstest.LoseAll())
			}
			w.Reach(founder, "reject-update")
			require.NoError(t, w.Err())
			assert.Zero(t, joiner.Entered("drop-identity"))

			require.NoError(t, founder.SetK3sVersion(sim.NextK3s))
			w.Reach(joiner, "rewire")
			settle(t, w)
		})
	}
}

// nodeAhead adds a standalone node that has the next minor version.
func nodeAhead(t *testing.T, w *sim.World) *sim.Node {
	t.Helper()
	n := w.AddNode()
	n.PowerOn()
	w.Reach(n, "running")
	update(t, w, n, sim.NextK3s)
	return n
}

func TestJoin_OfANodeThatIsAheadOutwaitsAMemberThatIsAway(t *testing.T) {
	w := threeMembers(t)
	joiner := nodeAhead(t, w)
	back := keepOff(w.Nodes[2])
	joiner.Want(w.Nodes[0].Wish)
	pass(t, w, 3*time.Minute)
	assert.Zero(t, joiner.Entered("drop-identity"))
	w.Reach(joiner, "join")
	joiner.Cut(actionstest.LoseAll())
	pass(t, w, 3*time.Minute)
	assert.Contains(t, says(joiner), "to keep "+eve.K3sVersion)
	pass(t, w, time.Hour)
	assert.Contains(t, says(joiner), "etcd takes no new member while one of its members is away")
	back()
	settle(t, w)
	assert.Zero(t, joiner.Entered("join-retry-reboot"))
}

func TestJoin_OfANodeThatIsAheadIsNotHeldUpByAMemberThatComesAndGoes(t *testing.T) {
	w := threeMembers(t)
	joiner := nodeAhead(t, w)
	joiner.Want(w.Nodes[0].Wish)
	for range 6 {
		back := keepOff(w.Nodes[2])
		pass(t, w, 3*time.Minute)
		back()
		pass(t, w, 2*time.Minute)
	}
	assert.NotZero(t, joiner.Entered("drop-identity"))
	settle(t, w)
}

func TestJoin_OfANodeThatIsAheadWaitsForAMemberThatIsOffInMidTrial(t *testing.T) {
	w := threeMembers(t)
	joiner, trying := nodeAhead(t, w), w.Nodes[2]
	update(t, w, joiner, minorAfterNext)
	update(t, w, w.Nodes[0], sim.NextK3s)
	update(t, w, w.Nodes[1], sim.NextK3s)
	const defective = "v1.35.7+k3s1"
	w.Fleet.Defects[defective] = k3s.Unready
	require.NoError(t, trying.SetK3sVersion(defective))
	w.Reach(trying, "verify-k3s")
	pass(t, w, time.Minute)
	back := keepOff(trying)
	joiner.Want(w.Nodes[0].Wish)
	pass(t, w, time.Hour)
	assert.Contains(t, says(joiner), "node node3 to end its trial of "+defective)
	back()
	w.Reach(trying, "reject-update")
	assert.Zero(t, joiner.Entered("drop-identity"))

	require.NoError(t, trying.SetK3sVersion(sim.NextK3s))
	w.Reach(joiner, "rewire")
	settle(t, w)
}

func TestRelease_IsNoUnusableInputWhileOtherMembersAreSeenToKeepTheirs(t *testing.T) {
	w := started(t, sim.Cluster(3))
	n := w.Nodes[0]
	require.NoError(t, n.SetK3sVersion(sim.NextK3s))
	pass(t, w, 3*time.Minute)
	require.Contains(t, n.Report().Chores["trial"].WaitingFor, "to keep "+eve.K3sVersion)
	assert.Empty(t, n.Report().Problems)
}

func TestFirstBoot_InstallsTheWantedReleaseOverOneThatWasLeft(t *testing.T) {
	w := world(t, sim.Blank(1))
	n := w.Nodes[0]
	require.NoError(t, n.Offline().Write("/persist/vault/kube/k3s/bin/k3s", k3s.Binary(eve.K3sVersion), 0o755))
	require.NoError(t, n.Offline().Publish(eve.KubeConfigFile, `{"K3sVersion":"`+minorAfterNext+`"}`))
	settle(t, w)
	pass(t, w, 5*time.Minute)
	assert.Equal(t, minorAfterNext, n.Server().Build)
	assert.Zero(t, n.Entered("back-up-k3s"))
}

func TestFirstBoot_ThatNeverServedMayGoOnWithALowerMinor(t *testing.T) {
	w := world(t, sim.Blank(1))
	n := w.Nodes[0]
	w.Fleet.Defects[minorAfterNext] = k3s.Crashes
	require.NoError(t, n.Offline().Publish(eve.KubeConfigFile, `{"K3sVersion":"`+minorAfterNext+`"}`))
	w.PowerOn()
	pass(t, w, 5*time.Minute)
	update(t, w, n, eve.K3sVersion)
	assert.Equal(t, eve.K3sVersion, n.Server().Build)
}

func TestJoin_ThatHangsOnceAMemberIsBackNoLongerBlamesThatMember(t *testing.T) {
	const blame = "while one of its members is away"
	w := threeMembers(t)
	joiner := w.AddNode()
	joiner.PowerOn()
	w.Reach(joiner, "running")
	update(t, w, joiner, laterPatch)
	back := keepOff(w.Nodes[2])
	joiner.Want(w.Nodes[0].Wish)
	pass(t, w, 6*time.Minute) // k3s is restarted after 10
	require.Contains(t, says(joiner), blame)
	w.Fleet.Defects[laterPatch] = k3s.Hangs
	back()
	pass(t, w, 3*time.Minute)
	assert.NotContains(t, says(joiner), blame)
}
