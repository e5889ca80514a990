package sim_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/states/k3sflow"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

const lastingAddress, otherAddress = "192.0.2.11", "192.0.2.200"

// startsOf counts the servers that a node runs from now on.
func startsOf(w *sim.World, n *sim.Node, d time.Duration, each func(elapsed time.Duration)) (starts int) {
	last := n.Server()
	for elapsed := time.Duration(0); elapsed < d; elapsed += time.Second {
		each(elapsed)
		if w.Pass(time.Second); n.Server() != nil && n.Server() != last {
			last = n.Server()
			starts++
		}
	}
	return starts
}

func standing(t *testing.T) (*sim.World, *sim.Node) {
	w := world(t, sim.Standalone(1))
	w.Start()
	require.NoError(t, w.Err())
	return w, w.Nodes[0]
}

func TestCertificates_EachYearGetsOneRestart(t *testing.T) {
	w, n := standing(t)
	n.SetNow(n.Now().AddDate(0, 9, 0))
	pass(t, w, 70*time.Minute)
	assert.Zero(t, n.Entered(k3sflow.StopK3s), "three months are left")
	for year := 1; year <= 2; year++ {
		n.SetNow(n.Server().ServesUntil().AddDate(0, 0, -70))
		pass(t, w, 70*time.Minute)
		settle(t, w)
		assert.Equal(t, year, n.Entered(k3sflow.StopK3s))
		assert.Greater(t, n.Server().ServesUntil(), n.Now().AddDate(0, 11, 0))
	}
}

func TestCertificates_OneThatNoRestartRenewsIsNamed(t *testing.T) {
	w, n := standing(t)
	const file = k3s.TLSDir + "/serving-kube-apiserver.crt"
	old := n.Text(file)
	n.SetNow(n.Now().AddDate(0, 11, 0))
	w.Reach(n, k3sflow.VerifyRestart)
	w.Await("k3s to serve", func() bool { return n.Server() != nil && n.Server().Ready() == nil })
	require.NoError(t, n.Write(file, old, 0o644))
	pass(t, w, 3*time.Hour)
	assert.Equal(t, 1, n.Entered(k3sflow.StopK3s))
	assert.Contains(t, statusOf(t, n), "a restart of k3s has not renewed a certificate: "+file)

	require.NoError(t, n.Runner().Retry())
	pass(t, w, 5*time.Minute)
	assert.Equal(t, 2, n.Entered(k3sflow.StopK3s))
	assert.NotContains(t, statusOf(t, n), "not renewed")
}

func TestCertificates_AClockThatJumpsCostsMinutes(t *testing.T) {
	w, n := standing(t)
	for _, now := range []time.Time{w.Site.Now().AddDate(3, 0, 0), w.Site.Now().Add(time.Hour)} {
		user := n.Text("/run/.kube/k3s/user.yaml")
		n.SetNow(now)
		pass(t, w, 3*time.Minute)
		assert.Empty(t, n.Shortfall())
		assert.WithinDuration(t, now.AddDate(1, 0, 0), n.Server().ServesUntil(), 48*time.Hour)
		assert.Equal(t, user, n.Text("/run/.kube/k3s/user.yaml"), "the debug user is valid at both times")
	}
}

func TestCertificates_ACANearItsEndIsNamed(t *testing.T) {
	w, n := standing(t)
	n.SetNow(n.Now().AddDate(9, 6, 0))
	pass(t, w, 5*time.Minute)
	assert.Empty(t, n.Shortfall())
	assert.Contains(t, statusOf(t, n), "a CA is near its end: "+k3s.TLSDir)

	leaf := n.Text(k3s.TLSDir + "/client-admin.crt")
	n.SetNow(n.Now().AddDate(20, 0, 0))
	pass(t, w, 5*time.Minute)
	assert.Contains(t, says(n), "the clock to be set, or a new CA")
	assert.Equal(t, leaf, n.Text(k3s.TLSDir+"/client-admin.crt"))
}

func TestNetwork_IsWaitedForByName(t *testing.T) {
	for name, c := range map[string]struct {
		from sim.Origin
		wait time.Duration
	}{"first boot": {sim.Blank(1), 20 * time.Minute}, "installed": {sim.Standalone(1), 21 * time.Second}} {
		t.Run(name, func(t *testing.T) {
			w := world(t, c.from)
			n := w.Nodes[0]
			w.PowerOn()
			if c.from.Stage == sim.Unused {
				w.Await("the download", func() bool { return n.Exists(k3s.DataDir + "/data/current") })
			}
			n.SetAddress(netip.Addr{})
			pass(t, w, c.wait)
			assert.Contains(t, statusOf(t, n), "waiting for k3s, which waits for the network: no default route")
			n.SetAddress(netip.MustParseAddr(lastingAddress))
			pass(t, w, 2*time.Second)
			assert.NotNil(t, n.Server())
			settle(t, w)
			assert.Zero(t, n.Report().Services["k3s"].Restarts)
		})
	}
}

func TestNetwork_AMemberWaitsForItsClusterAddress(t *testing.T) {
	w := world(t, sim.Cluster(2))
	n := w.Nodes[1]
	n.AddressDown = true
	w.PowerOn()
	pass(t, w, 5*time.Minute)
	assert.Contains(t, statusOf(t, n), "no link has the cluster address "+n.ClusterAddress.Addr().String())
	n.AddressDown = false
	n.Follow()
	settle(t, w)
	assert.Zero(t, n.Report().Services["k3s"].Restarts)
}

func TestAddress_IsFollowedWithinAMinute(t *testing.T) {
	w, n := standing(t)
	n.SetAddress(netip.MustParseAddr(otherAddress))
	require.NotEmpty(t, n.Shortfall())
	pass(t, w, time.Minute)
	assert.Empty(t, n.Shortfall())
	assert.Equal(t, []string{k3s.MasterLeases + otherAddress}, n.Server().Datastore.Keys(k3s.MasterLeases))

	n.SetAddress(netip.Addr{})
	pass(t, w, time.Minute)
	assert.Empty(t, n.Shortfall())
	assert.Contains(t, statusOf(t, n), "the network, without which k3s runs on 203.0.113.254")

	n.Shutdown()
	n.SetAddress(netip.MustParseAddr(lastingAddress))
	w.Start()
	require.NoError(t, w.Err())
}

func TestAddress_ThatStillWorksIsKeptWithoutItsRoute(t *testing.T) {
	w, n := standing(t)
	server := n.Server()
	n.Unplug(true)
	pass(t, w, 10*time.Minute)
	assert.Contains(t, n.Links, "nodefsm0")
	n.Unplug(false)
	pass(t, w, time.Second)
	assert.NotContains(t, n.Links, "nodefsm0")
	assert.Same(t, server, n.Server())
}

func TestAddress_ThatFlapsCausesNoStorm(t *testing.T) {
	w, n := standing(t)
	starts := startsOf(w, n, 30*time.Minute, func(elapsed time.Duration) {
		if elapsed%(30*time.Second) == 0 {
			n.SetAddress(netip.MustParseAddr(either(n.Address.String() == otherAddress, lastingAddress, otherAddress)))
		}
	})
	assert.Equal(t, 3, starts, "after 5, 10 and 20 s, and then no address lasts 40 s")
	settle(t, w)
}

func TestAddress_OfTheOperatorsChoiceIsLeftAlone(t *testing.T) {
	w, n := standing(t)
	n.Addresses = append(n.Addresses, netip.MustParseAddr("198.51.100.77"))
	require.NoError(t, n.SetOverride("node-ip: 198.51.100.77\n"))
	w.Reach(n, k3sflow.KeepOverride)
	server := n.Server()
	n.SetAddress(netip.MustParseAddr(otherAddress))
	pass(t, w, 10*time.Minute)
	assert.Same(t, server, n.Server())
}

func TestRename_ThatLonghornDoesNotFollowIsNamedAndFinishedLater(t *testing.T) {
	s := scenario(t, "rename")
	w := world(t, s.From)
	s.Prepare(w)
	n := w.Nodes[0]
	w.Fleet.PullsFail = true
	n.PowerOn()
	w.Reach(n, lifecycle.PostponeRename)
	pass(t, w, time.Minute)
	assert.Contains(t, statusOf(t, n), "The move to the device's new name is not over")
	w.Fleet.PullsFail = false
	s.Play(w)
	settle(t, w)
	assert.NotContains(t, statusOf(t, n), "new name")
}
