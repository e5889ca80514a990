package sim_test

import (
	"context"
	"encoding/json"
	"net/netip"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/calendar"
	steps "github.com/nodefsm/nodefsm/actions/k3s"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/states/k3sflow"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

func members(t *testing.T, count int) *sim.World {
	t.Helper()
	w := world(t, sim.Cluster(count))
	w.StartUpToDate()
	return w
}

// firstIn waits for a node to enter a state, and returns it and the others.
func firstIn(w *sim.World, state fsm.State) (first *sim.Node, others []*sim.Node) {
	entered := func(n *sim.Node) bool { return n.Entered(state) > 0 }
	w.Await("a node to enter "+string(state), func() bool { return slices.ContainsFunc(w.Nodes, entered) })
	i := max(0, slices.IndexFunc(w.Nodes, entered))
	return w.Nodes[i], slices.Delete(slices.Clone(w.Nodes), i, i+1)
}

func awaitRelease(t *testing.T, w *sim.World, version string, nodes ...*sim.Node) {
	t.Helper()
	for _, n := range nodes {
		w.Await(n.Name+" to run "+version, func() bool { return n.State() == "running" && n.Server() != nil && n.Server().Build == version })
	}
	require.NoError(t, w.Err())
}

func entries(nodes []*sim.Node, state fsm.State) (total int) {
	for _, n := range nodes {
		total += n.Entered(state)
	}
	return total
}

func TestTurns_StatusSaysWhoseTurnItIsAndTheLeaderHandsOver(t *testing.T) {
	w := members(t, 3)
	w.AskForRelease(sim.PatchedK3s)
	first, others := firstIn(w, k3sflow.BackUpK3s)
	assert.NotSame(t, first.Server(), w.Etcd().Leader())
	w.Pass(10 * time.Second)
	for _, n := range others {
		assert.Equal(t, k3sflow.AwaitTurn, n.State())
		assert.Equal(t, "its turn, while "+first.Name+" has the turn for k3s "+sim.PatchedK3s, n.Report().WaitingFor)
	}
	awaitRelease(t, w, sim.PatchedK3s, w.Nodes...)
	w.Pass(time.Minute)
	assert.Empty(t, kube.Field[string](w.Etcd().Get(steps.TurnLease()), "spec", "holderIdentity"))
	assert.Empty(t, w.Effects(func() { w.Pass(10 * time.Minute) }), "members at rest write nothing")
}

func TestTurns_AStandaloneNodeTakesNoLease(t *testing.T) {
	w := world(t, sim.Standalone(1))
	w.StartUpToDate()
	w.AskForRelease(sim.PatchedK3s)
	awaitRelease(t, w, sim.PatchedK3s, w.Nodes...)
	assert.Nil(t, w.Nodes[0].Server().Datastore.Get(steps.TurnLease()))
	assert.Zero(t, entries(w.Nodes, k3sflow.AwaitTurn))
}

func TestTurns_ABadOverrideHaltsAClusterOfTwoUntilItWorksOnTheCanary(t *testing.T) {
	w := members(t, 2)
	w.AskForOverride(sim.BadOverride)
	canary, others := firstIn(w, k3sflow.RevertOverride)
	w.Pass(70 * time.Minute)
	assert.Zero(t, others[0].Entered(k3sflow.StageOverride))
	assert.Contains(t, others[0].Report().Chores["turn"].WaitingFor, "to work on "+canary.Name+", which has rolled it back")

	w.Fleet.Defects[sim.PatchedK3s] = k3s.Crashes
	w.AskForRelease(sim.PatchedK3s) // a halted change holds up no other
	canary, others = firstIn(w, k3sflow.RejectUpdate)
	w.Pass(time.Minute)
	assert.Zero(t, others[0].Entered(k3sflow.BackUpK3s))
	clear(w.Fleet.Defects)
	w.AskForOverride("")
	require.NoError(t, canary.Retry())
	awaitRelease(t, w, sim.PatchedK3s, w.Nodes...)
}

func TestTurns_AMemberThatWasCutOffDoesNotTakeAHaltedChangeForItsRescue(t *testing.T) {
	for _, apart := range []time.Duration{11 * time.Minute, 13 * time.Minute, time.Hour} {
		w := members(t, 3)
		w.AskForOverride(sim.BadOverride)
		_, others := firstIn(w, k3sflow.RevertOverride)
		pass(t, w, 2*time.Minute)
		others[0].Side = 1
		pass(t, w, apart)
		others[0].Side = 0
		pass(t, w, 15*time.Minute)
		assert.Zero(t, others[0].Entered(k3sflow.StageOverride), "apart for %v", apart)
	}
}

func TestTurns_ARetryOnAnotherMemberLetsThatOneTry(t *testing.T) {
	w := members(t, 3)
	w.Fleet.Defects[sim.PatchedK3s] = k3s.Crashes
	w.AskForRelease(sim.PatchedK3s)
	_, others := firstIn(w, k3sflow.RejectUpdate)
	w.Pass(time.Minute)
	require.NoError(t, others[0].Retry())
	w.Reach(others[0], k3sflow.RejectUpdate)
	w.Pass(5 * time.Minute)
	require.NoError(t, w.Err())
	assert.Zero(t, others[1].Entered(k3sflow.BackUpK3s))
}

func TestTurns_ALeaseThatNobodyRenewsRunsOutWhateverItsDate(t *testing.T) {
	w := members(t, 3)
	w.Etcd().Create(steps.TurnLease(), actions.Ref{}, kube.Doc{"spec": kube.Doc{"holderIdentity": "node3", "renewTime": "2099-01-01T00:00:00.000000Z"}})
	n := w.Nodes[0]
	require.NoError(t, n.SetK3sVersion(sim.PatchedK3s))
	w.Pass(110 * time.Second)
	assert.Equal(t, k3sflow.AwaitTurn, n.State())
	w.Pass(30 * time.Second)
	assert.Equal(t, 1, n.Entered(k3sflow.BackUpK3s))
}

func TestTurns_TwoOfThreeWaitForAHolderThatIsOffUntilItsNodeIsDeleted(t *testing.T) {
	w := members(t, 3)
	w.AskForRelease(sim.PatchedK3s)
	holder, others := firstIn(w, k3sflow.VerifyK3s)
	holder.Retire(actionstest.LoseAll())
	w.Pass(90 * time.Minute)
	assert.Zero(t, entries(others, k3sflow.BackUpK3s))
	assert.Equal(t, k3sflow.Running, others[0].State())
	assert.Contains(t, others[0].Report().Chores["turn"].WaitingFor, "member "+holder.Name+" to come back")

	require.NoError(t, w.Etcd().Delete(kube.Ref(kube.Node, holder.Name)))
	awaitRelease(t, w, sim.PatchedK3s, others...)
}

func TestTurns_FourOfFiveGoOnWithoutAHolderThatIsOff(t *testing.T) {
	w := members(t, 5)
	w.AskForRelease(sim.PatchedK3s)
	holder, others := firstIn(w, k3sflow.VerifyK3s)
	back := holder.KeepOff(actionstest.LoseAll())
	w.Pass(55 * time.Minute)
	assert.Zero(t, entries(others, k3sflow.BackUpK3s))
	awaitRelease(t, w, sim.PatchedK3s, others...)
	back()
	awaitRelease(t, w, sim.PatchedK3s, holder)
}

func TestTurns_ARoundBeginsInTheWindowAndGoesOnAfterIt(t *testing.T) {
	for _, from := range []sim.Origin{sim.Standalone(1), sim.Cluster(3)} {
		w := world(t, from)
		opens := w.Site.Now().Add(20 * time.Minute).Truncate(time.Minute)
		settings := actions.DefaultSettings()
		settings.UpdateWindow = calendar.Setting{Start: opens.Format("15:04"), End: opens.Add(time.Minute).Format("15:04")}
		w.Tamper = func(_ *sim.Node, a *sim.Assembly) { a.Options.Settings = &settings }
		w.StartUpToDate()
		w.AskForRelease(sim.PatchedK3s)
		w.Pass(opens.Sub(w.Site.Now()))
		assert.Zero(t, entries(w.Nodes, k3sflow.BackUpK3s))
		assert.Contains(t, w.Nodes[0].Report().Chores["turn"].WaitingFor, "the update window, "+opens.Format("15:04"))
		awaitRelease(t, w, sim.PatchedK3s, w.Nodes...)
	}
}

func TestTurns_OneMemberUpdatesTheAddOns(t *testing.T) {
	w := world(t, sim.Cluster(3))
	w.Outdate("kubevirt", "longhorn")
	var upgraders []string
	w.Tamper = func(n *sim.Node, a *sim.Assembly) {
		a.Host.Launcher = runHook{a.Host.Launcher, func(c actions.Command) {
			if slices.Contains(c.Args, "--upgrade") {
				upgraders = append(upgraders, n.Name)
			}
		}}
	}
	w.PowerOn()
	for _, n := range w.Nodes {
		w.Await("the update to be recorded", func() bool { return n.Entered(lifecycle.FinishComponentUpdate) > 0 })
	}
	require.NoError(t, w.Err())
	assert.Len(t, slices.Compact(upgraders), 1)
}

func TestSpace_HistoryIsCompactedBeforeAMemberStopsToDefragment(t *testing.T) {
	w := members(t, 3)
	w.FillEtcd(75)
	for i := range w.Etcd().Members {
		w.Etcd().Members[i].Unused = k3s.DefaultQuota / 100 * 6
	}
	pass(t, w, 15*time.Minute)
	assert.Equal(t, 3, entries(w.Nodes, k3sflow.Defragment))
	for _, m := range w.Etcd().Members {
		assert.Less(t, w.Etcd().Size(m), int64(k3s.DefaultQuota/10), m.Node)
	}
}

func TestSpace_AQuotaThatLiveObjectsFillIsNamedAndRaisedWithoutALease(t *testing.T) {
	w := members(t, 3)
	w.Etcd().Grow(k3s.Space{Live: k3s.DefaultQuota})
	w.Pass(5 * time.Minute)
	problems := w.Nodes[0].Report().Problems
	require.Len(t, problems, 1)
	assert.Contains(t, problems[0].Message, "objects that are in use take 2056 of the 2048 MiB")
	assert.Zero(t, entries(w.Nodes, k3sflow.FreeSpace))

	w.AskForOverride("etcd-arg+: [quota-backend-bytes=8589934592]\n")
	w.Await("the alarm to end", func() bool { return entries(w.Nodes, k3sflow.KeepOverride) == 3 })
	w.Settle()
	require.NoError(t, w.Err())
}

func TestToken_IsRotatedOnceAndEveryMemberRestartsOnce(t *testing.T) {
	w := members(t, 3)
	effects := w.Effects(func() { w.ChangeToken(); w.Settle(); w.Pass(time.Minute) })
	require.NoError(t, w.Err())
	effects = slices.DeleteFunc(effects, func(p sim.Point) bool { return p.What != "token rotation 1/4: cred/passwd" })
	assert.Len(t, effects, 1)
	assert.Equal(t, 3, entries(w.Nodes, k3sflow.StopK3s))
	for _, n := range w.Nodes {
		n.Cut(actionstest.LoseAll())
	}
	w.Settle()
	require.NoError(t, w.Err())
	assert.NotContains(t, w.Nodes[1].Text("/persist/kubelog/k3s.log"), "different token", "the new token is the one that is kept")
}

func TestToken_AMemberRemembersOneThatWasReplacedBeforeItsTurn(t *testing.T) {
	w := members(t, 3)
	w.ChangeToken()
	rotator, others := firstIn(w, k3sflow.RotateClusterToken)
	w.Await("the rotation", func() bool { return rotator.State() != k3sflow.RotateClusterToken })
	back := keepOff(others...)
	w.ChangeToken()
	back()
	settle(t, w)
	assert.Zero(t, entries(w.Nodes, k3sflow.KeepEtcd)+entries(w.Nodes, k3sflow.SetEtcdAside))
	for _, n := range w.Nodes {
		assert.Empty(t, n.Shortfall())
		assert.False(t, n.Exists("/var/lib/nodefsm/told-tokens.json"))
	}
}

func TestToken_OneThatArrivesAfterManyRefusalsIsTriedBeforeEtcdIsGivenUp(t *testing.T) {
	w := members(t, 3)
	n := w.Nodes[2]
	back := keepOff(n)
	w.ChangeToken()
	pass(t, w, time.Minute)
	n.TokenEncrypted = true
	back()
	pass(t, w, 20*time.Minute)
	const hold = "/var/lib/k3s-stop" // so that the peers are asked before the next start
	require.NoError(t, n.Publish(hold, ""))
	n.TokenEncrypted = false
	n.Follow()
	pass(t, w, 3*time.Minute)
	require.NoError(t, n.Remove(hold))
	settle(t, w)
	assert.Zero(t, n.Entered(k3sflow.SetEtcdAside))
}

func TestToken_IsNotRotatedBackByAMemberWhoseWishIsUnknown(t *testing.T) {
	w := members(t, 3)
	n := w.Nodes[2]
	w.ChangeToken()
	w.Reach(n, k3sflow.AwaitTurn)
	n.TokenEncrypted = true
	n.Cut(actionstest.LoseAll())
	pass(t, w, 10*time.Minute)
	assert.Equal(t, n.Wish.Token, k3s.StoredPassword(w.Etcd().Store))
	assert.Zero(t, n.Entered(k3sflow.RotateClusterToken))
}

func TestToken_AMemberMakesWayForServersThatRunWithOneThatItWasNeverTold(t *testing.T) {
	w := members(t, 3)
	n := w.Nodes[2]
	n.TokenEncrypted = true
	w.ChangeToken()
	w.Await("the rotation", func() bool { return k3s.StoredPassword(w.Etcd().Store) == n.Wish.Token })
	pass(t, w, 5*time.Second)
	back := keepOff(n)
	for _, peer := range w.Nodes[:2] {
		peer.KillK3s()
	}
	pass(t, w, time.Minute)
	w.ChangeToken()
	pass(t, w, time.Minute)
	n.TokenEncrypted = false
	back()
	settle(t, w)
	assert.Empty(t, n.Shortfall())
	assert.Equal(t, 1, n.Entered(k3sflow.SetEtcdAside))
}

func TestToken_AMemberThatLacksItDoesNotStopItsK3s(t *testing.T) {
	w := members(t, 3)
	late, old := w.Nodes[2], w.Nodes[2].Wish
	w.ChangeToken()
	late.Want(old)
	firstIn(w, k3sflow.VerifyRestart)
	require.NoError(t, late.SetK3sVersion(sim.PatchedK3s))
	w.Pass(5 * time.Minute)
	assert.Equal(t, eve.K3sVersion, late.Server().Build)
	assert.Contains(t, late.Report().WaitingFor, "the token that another member has given the cluster")
	late.Want(w.Nodes[0].Wish)
	awaitRelease(t, w, sim.PatchedK3s, late)
	w.Settle()
	require.NoError(t, w.Err())
}

// leaseBug is an API that changes what is read of the Lease.
type leaseBug struct {
	actions.Kubernetes
	hide *regexp.Regexp
}

func (b leaseBug) Get(ctx context.Context, ref actions.Ref) (json.RawMessage, error) {
	object, err := b.Kubernetes.Get(ctx, ref)
	if ref == steps.TurnLease() {
		object = b.hide.ReplaceAll(object, []byte("unread"))
	}
	return object, err
}

// rosyEtcd answers for every peer as that peer last did.
type rosyEtcd struct {
	actions.Etcd
	last map[string]actions.EtcdStatus
	at   string
}

func (e rosyEtcd) At(address netip.Addr) actions.Etcd {
	return rosyEtcd{e.Etcd.At(address), e.last, address.String()}
}

func (e rosyEtcd) Status(ctx context.Context) (actions.EtcdStatus, error) {
	if status, err := e.Etcd.Status(ctx); err == nil {
		e.last[e.at] = status
	}
	return e.last[e.at], nil
}

func TestInvariants_APlantedBugInTheTurnsIsCaught(t *testing.T) {
	hides := func(field string) func(*sim.Node, *sim.Assembly) {
		return func(_ *sim.Node, a *sim.Assembly) {
			a.Host.Kubernetes = leaseBug{a.Host.Kubernetes, regexp.MustCompile(field)}
		}
	}
	play := func(name string, bug func(*sim.Node, *sim.Assembly)) error {
		return simulator().Play(sim.Run{Scenario: scenario(t, name), Tamper: bug}).Err()
	}
	assert.Regexp(t, `I11: node\d stops k3s during the turn of node\d`, play("rolling-update", hides("holderIdentity")))
	assert.Regexp(t, `I11: node\d tries "v1.34.5\+k3s1", which does not work, after node\d has`, play("canary", hides("rolledBack")))

	w := world(t, sim.Cluster(3))
	w.Tamper = func(_ *sim.Node, a *sim.Assembly) {
		a.Host.Etcd = rosyEtcd{Etcd: a.Host.Etcd, last: map[string]actions.EtcdStatus{}}
	}
	w.StartUpToDate()
	require.NoError(t, w.Nodes[0].SetOverride(sim.GoodOverride))
	w.Reach(w.Nodes[0], k3sflow.AwaitTurn)
	w.Nodes[2].Retire(actionstest.LoseAll())
	w.Pass(time.Minute)
	assert.ErrorContains(t, w.Err(), "I11: node1 stops k3s, though the others have no quorum without it")
}
