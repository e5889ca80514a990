package sim_test

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
)

// change is a good release or override.
type change struct {
	name          string
	first, verify fsm.State
	ask           func(*sim.Node) error
	inUse         func(*sim.Node) bool
}

func changes() []change {
	return []change{{
		"release", "back-up-k3s", "verify-k3s", func(n *sim.Node) error { return n.SetK3sVersion(laterPatch) },
		func(n *sim.Node) bool { return n.Server().Build == laterPatch },
	}, {
		"override", "stage-override", "verify-override", func(n *sim.Node) error { return n.SetOverride(sim.GoodOverride) },
		func(n *sim.Node) bool { return slices.Contains(n.Server().Config["kubelet-arg"], "max-pods=200") },
	}}
}

// mishap is something that keeps the last node's k3s from working for a while.
type mishap struct {
	name  string
	nodes int
	lasts time.Duration
	set   func(w *sim.World, n *sim.Node, on bool)
}

func either[T any](first bool, a, b T) T {
	if first {
		return a
	}
	return b
}

func peersOff(w *sim.World, _ *sim.Node, on bool) {
	for _, peer := range w.Nodes[:len(w.Nodes)-1] {
		either(on, peer.Shutdown, peer.PowerOn)()
	}
}

func wrongClock(w *sim.World, n *sim.Node, on bool) {
	n.SetNow(either(on, time.Unix(0, 0), w.Site.Now()))
}

func (m mishap) world(t *testing.T) (*sim.World, *sim.Node) {
	t.Helper()
	w := started(t, either(m.nodes == 1, sim.Standalone(1), sim.Cluster(m.nodes)))
	pass(t, w, 2*time.Minute)
	return w, w.Nodes[m.nodes-1]
}

func TestTrial_ThatSomethingElseSpoilsIsMadeAgainOnceThatHasGone(t *testing.T) {
	addressDown := func(_ *sim.World, n *sim.Node, on bool) { n.AddressDown = on; n.Follow() }
	for _, m := range []mishap{
		{"full disk", 1, 40 * time.Second, func(_ *sim.World, n *sim.Node, on bool) { n.SetFree(either[int64](on, 0, 1<<40)) }},
		{"failing disk", 1, 11 * time.Minute, func(_ *sim.World, n *sim.Node, on bool) { n.FailDisks(either[error](on, syscall.EIO, nil)) }},
		{"wrong clock", 1, 11 * time.Minute, wrongClock},
		{"no quorum, briefly", 3, 11 * time.Minute, peersOff},
		{"no quorum for hours", 3, 7 * time.Hour, peersOff},
		{"cluster address down, briefly", 3, 11 * time.Minute, addressDown},
		{"cluster address down", 3, time.Hour, addressDown},
	} {
		for _, c := range changes() {
			t.Run(m.name+"/"+c.name, func(t *testing.T) {
				w, n := m.world(t)
				require.NoError(t, c.ask(n))
				w.Await("k3s to start on trial", func() bool { return n.State() == c.verify && n.Server() != nil })
				m.set(w, n, true)
				pass(t, w, 10*time.Second)
				n.KillK3s()
				pass(t, w, m.lasts)
				m.set(w, n, false)
				pass(t, w, 30*time.Minute)
				settle(t, w)
				assert.True(t, c.inUse(n))
				assert.Greater(t, n.Entered(c.first), 1, "the first trial did fail")
				assert.Empty(t, n.Report().Problems)
			})
		}
	}
}

func TestTrial_OnAMemberThatLacksTheNewTokenIsMadeAgainOnceItHasThat(t *testing.T) {
	for _, c := range changes() {
		t.Run(c.name, func(t *testing.T) {
			w, n := mishap{nodes: 3}.world(t)
			n.TokenEncrypted = true
			w.ChangeToken()
			w.Await("the rotation", func() bool { return k3s.StoredPassword(w.Etcd().Store) == n.Wish.Token })
			pass(t, w, 5*time.Second)
			require.NoError(t, c.ask(n))
			n.KillK3s()
			w.Await("a roll-back", func() bool { return n.Entered("roll-back-k3s")+n.Entered("revert-override") > 0 })
			n.TokenEncrypted = false
			n.Follow()
			pass(t, w, 30*time.Minute)
			settle(t, w)
			assert.True(t, c.inUse(n))
		})
	}
}

func TestTrial_StartsOnlyOnAHealthyNode(t *testing.T) {
	const stopFlag = "/var/lib/k3s-stop"
	for words, m := range map[string]mishap{
		"no space left":   {"nearly full disk", 1, time.Hour, func(_ *sim.World, n *sim.Node, on bool) { n.SetFree(either[int64](on, 1<<20, 1<<40)) }},
		"clock to be set": {"wrong clock", 1, time.Hour, wrongClock},
		"to have quorum":  {"no quorum", 3, time.Hour, peersOff},
		"an operator": {"hold", 1, time.Hour, func(_ *sim.World, n *sim.Node, on bool) {
			_ = either(on, func() error { return n.Write(stopFlag, "", 0o644) }, func() error { return n.Remove(stopFlag) })()
		}},
	} {
		for _, c := range changes() {
			t.Run(m.name+"/"+c.name, func(t *testing.T) {
				w, n := m.world(t)
				m.set(w, n, true)
				require.NoError(t, c.ask(n))
				pass(t, w, m.lasts)
				assert.Zero(t, n.Entered(c.first))
				assert.Contains(t, fmt.Sprint(n.Report().Chores), words)

				m.set(w, n, false)
				pass(t, w, 15*time.Minute)
				settle(t, w)
				assert.True(t, c.inUse(n))
				assert.Equal(t, 1, n.Entered(c.first))
			})
		}
	}
}

func TestTrial_RescuesAK3sThatWillNotStartAsItIs(t *testing.T) {
	for name, from := range map[string]sim.Origin{"standalone": sim.Standalone(1), "member": sim.Cluster(2)} {
		for how, defect := range map[string]k3s.Defect{"crashes": k3s.Crashes, "hangs": k3s.Hangs} {
			t.Run(name+"/"+how, func(t *testing.T) {
				w := started(t, from)
				pass(t, w, 2*time.Minute)
				w.Fleet.Defects[eve.K3sVersion] = defect
				for _, n := range w.Nodes {
					n.KillK3s()
				}
				pass(t, w, time.Minute)
				for _, n := range w.Nodes {
					require.NoError(t, n.SetK3sVersion(laterPatch))
				}
				settle(t, w)
				assert.Equal(t, laterPatch, w.Nodes[0].Server().Build)
			})
		}
	}
}

func TestTrial_OfAReleaseThatFillsTheDiskEachTimeIsNotMadeForEver(t *testing.T) {
	w, n := upToDate(t)
	require.NoError(t, n.SetK3sVersion(laterPatch))
	for range 4 {
		w.Reach(n, "verify-k3s")
		n.SetFree(0)
		pass(t, w, 40*time.Second)
		n.SetFree(1 << 40)
		w.Reach(n, "running")
	}
	pass(t, w, 24*time.Hour)
	assert.Equal(t, 4, n.Entered("verify-k3s"))
	assert.Equal(t, "k3s failed", n.Reported())
}

func TestSwitch_WaitsForAsLongAsUnpackingMoves(t *testing.T) {
	w, n := upToDate(t)
	w.Fleet.UnpackTime = 4 * time.Minute
	require.NoError(t, n.SetK3sVersion(laterPatch))
	pass(t, w, 30*time.Minute)
	assert.Equal(t, laterPatch, n.Server().Build)
	assert.Equal(t, 1, n.Entered("switch-k3s"))
}

func TestSwitch_GoesBackIfUnpackingStandsStill(t *testing.T) {
	w, n := upToDate(t)
	w.Fleet.UnpackTime = 24 * time.Hour
	update(t, w, n, laterPatch)
	assert.Equal(t, eve.K3sVersion, n.Server().Build)
	assert.Equal(t, "k3s failed", n.Reported())
}
