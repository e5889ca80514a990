package sim

import (
	"syscall"
	"time"

	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

const plenty = 64 << 30

// disturbance is something that goes wrong. If it lasts, set is called again,
// with false, to end it.
type disturbance struct {
	lasting string
	set     func(n *Node, on bool)
}

func disturbances(w *World) []disturbance {
	soon := func(kinds ...FaultKind) disturbance {
		return disturbance{set: func(*Node, bool) {
			in := &w.injector
			in.faults = append(in.faults, Fault{Kind: kinds[w.Rand.IntN(len(kinds))], At: in.effects + 1 + w.Rand.IntN(150)})
		}}
	}
	some := func() (inputs []eve.Input) {
		for _, input := range w.platform().inputs {
			if w.Rand.IntN(2) == 0 || input == eve.ClusterTopics && w.Rand.IntN(2) == 0 {
				inputs = append(inputs, input)
			}
		}
		return inputs
	}
	return []disturbance{
		{"", func(n *Node, _ bool) { n.VanishFor(w.moment(20*time.Second), some()...) }},
		{"", func(n *Node, _ bool) { n.VanishOverReboot(w.moment(2*clearWish), some()...) }},
		{"", func(n *Node, _ bool) { n.VanishFor(w.moment(12*time.Minute), some()...) }},
		{"", func(n *Node, _ bool) {
			w.Site.After(w.moment(40*time.Minute), n.KeepOff(actionstest.LoseSome(w.Rand.Uint64())))
		}},
		{"", func(n *Node, _ bool) { n.WithdrawFor(w.moment(5 * time.Minute)) }},
		{"", func(n *Node, _ bool) {
			n.RotSnapshot(func(names []string) string { return names[w.Rand.IntN(len(names))] })
		}},
		soon(Cut, Empty, Tear), soon(Tear), soon(Fail, Crash),
		{"", func(n *Node, _ bool) { n.Cut(actionstest.LoseSome(w.Rand.Uint64())) }},
		{"", func(n *Node, _ bool) { n.CrashRunner() }},
		{"", func(n *Node, _ bool) { n.KillK3s() }},
		{"", func(n *Node, _ bool) { n.KillProgram("containerd") }},
		{"a power cut", func(n *Node, on bool) {
			if on {
				n.PowerOff(actionstest.LoseSome(w.Rand.Uint64()))
			} else {
				n.PowerOn()
			}
		}},
		{"the release server is down", func(_ *Node, on bool) { w.Releases.Down = on }},
		{"the release server is tampered with", func(_ *Node, on bool) { w.Releases.Tampered = on }},
		{"images cannot be pulled", func(_ *Node, on bool) { w.Fleet.PullsFail = on }},
		{"k3s ignores SIGTERM", func(_ *Node, on bool) { w.Fleet.IgnoresSIGTERM = on }},
		{"the network is unplugged", func(n *Node, on bool) { n.Unplug(on) }},
		{"the network is split", func(_ *Node, on bool) {
			for _, n := range w.Nodes {
				n.Side = choose(on, w.Rand.IntN(2), 0)
			}
		}},
		{"the vault does not unseal", func(n *Node, on bool) { n.Sealed = on }},
		{"zedkube is silent", func(n *Node, on bool) { n.Silent = on }},
		{"the token is not decrypted", func(n *Node, on bool) { n.TokenEncrypted = on }},
		{"the cluster address is down", func(n *Node, on bool) { n.AddressDown = on }},
		{"the disks are full", func(n *Node, on bool) { n.SetFree(choose(on, int64(0), plenty)) }},
		{"the disks give EIO", func(n *Node, on bool) { n.FailDisks(choose[error](on, syscall.EIO, nil)) }},
		{"the clock is wrong", func(n *Node, on bool) {
			now := w.Site.Now()
			wrong := []time.Time{time.Unix(0, 0).UTC(), now.AddDate(0, -1, 0), now.AddDate(-2, 0, 0), now.Add(2 * time.Hour)}
			n.SetNow(choose(on, wrong[w.Rand.IntN(len(wrong))], now))
		}},
	}
}

func choose[T any](first bool, a, b T) T {
	if first {
		return a
	}
	return b
}

// moment returns a duration up to limit, most often a short one.
func (w *World) moment(limit time.Duration) time.Duration {
	return time.Duration(float64(limit) * w.Rand.Float64() * w.Rand.Float64())
}

// Disturb makes a few things go wrong at random over the next minutes. Each
// ends by itself, and [World.Settle] waits for that.
func (w *World) Disturb() {
	all := disturbances(w)
	for range 2 + w.Rand.IntN(5) {
		d, n := all[w.Rand.IntN(len(all))], w.Nodes[w.Rand.IntN(len(w.Nodes))]
		w.disturbances++
		w.Site.After(w.moment(3*time.Minute), func() {
			if w.noteTruth(); d.lasting == "" {
				d.set(n, true)
				w.disturbances--
				return
			}
			w.Say(n.Name, "BEGINS: %s", d.lasting)
			d.set(n, true)
			n.Follow()
			w.Site.After(w.moment(12*time.Minute), func() {
				w.Say(n.Name, "ENDS: %s", d.lasting)
				d.set(n, false)
				n.Follow()
				w.disturbances--
			})
		})
	}
}

// Histories returns the scenarios that are made of chance, and so need a seed.
func Histories() []Scenario {
	return append([]Scenario{{
		Name: "history", Doc: "A blank node boots, and goes on working, while things go wrong at random.",
		From: Blank(1),
		Play: func(w *World) {
			w.Start()
			w.Disturb()
			w.askAtRandom()
		},
	}, {
		Name: "cluster-history", Doc: "The controller makes, replaces and deletes clusters of three while things go wrong at random.",
		From: Standalone(3),
		Play: func(w *World) {
			w.PowerOn()
			w.Pass(w.moment(time.Minute))
			if w.Rand.IntN(4) == 0 {
				w.askAtRandom()
			}
			w.wishAtRandom()
			if w.Rand.IntN(2) == 0 {
				w.Settle()
				w.Disturb()
			}
			if w.Rand.IntN(3) == 0 {
				w.askAtRandom()
			}
			w.Pass(w.moment(5 * time.Minute))
			if w.Rand.IntN(8) == 0 {
				w.Nodes[w.Rand.IntN(len(w.Nodes))].Retire(actionstest.LoseSome(w.Rand.Uint64()))
			}
			switch w.Rand.IntN(3) {
			case 0:
				w.DeleteCluster()
			case 1:
				w.wishAtRandom()
			}
		},
	}}, upkeepHistory(3), upkeepHistory(5), mendingHistory(3), mendingHistory(5))
}

// askAtRandom changes the controller's settings up to three times, each time for
// all nodes or for one.
func (w *World) askAtRandom() {
	const relapsing, relapsingMinor = "v1.34.9+k3s1", "v1.35.9+k3s1"
	w.Fleet.Defects[relapsing], w.Fleet.Defects[relapsingMinor] = k3s.Relapses, k3s.Relapses
	versions := []string{PatchedK3s, NextK3s, NextK3s, SkippedK3s, SkippedK3s, LowerK3s, "", relapsing, relapsingMinor}
	overrides := []string{GoodOverride, BadOverride, ""}
	for range w.Rand.IntN(4) {
		w.Pass(w.moment(2 * time.Minute))
		nodes, pick := w.Nodes, w.Rand.IntN(len(versions)+len(overrides))
		if w.Rand.IntN(2) == 0 {
			nodes = nodes[w.Rand.IntN(len(nodes)):][:1]
		}
		for _, n := range nodes {
			if pick < len(versions) {
				n.tell(n.SetK3sVersion, versions[pick])
				n.correctRelease()
			} else {
				n.tell(n.SetOverride, overrides[pick-len(versions)])
				n.correctOverride()
			}
		}
	}
}

// correctRelease is an operator who replaces a release that crashes, on a node that has done a
// first boot on it and so has no other to go back to.
func (n *Node) correctRelease() {
	bad := n.K3sVersion
	if n.world.Fleet.Defects[bad] == k3s.Sound {
		return
	}
	n.Site.After(time.Hour, func() {
		if n.K3sVersion == bad && n.ledger.started == bad && n.Entered(k3sflow.K3sInstall) > 0 {
			n.tell(n.SetK3sVersion, choose(minor(bad) == minor(NextK3s), NextK3s, PatchedK3s))
		}
		n.correctRelease()
	})
}

// correctOverride is an operator who clears a bad override that keeps a node in
// its first boot, where it has nothing to go back to.
func (n *Node) correctOverride() {
	const noticed = 15 * time.Minute
	if n.Override == BadOverride {
		n.Site.After(noticed, func() {
			if n.Override == BadOverride && n.State() == k3sflow.NodeReady {
				n.world.Say(n.Name, "the controller clears the override")
				n.ClearOverride()
			}
			n.correctOverride()
		})
	}
}

func (w *World) wishAtRandom() {
	kinds := []eve.ClusterType{eve.Replicated, eve.Replicated, eve.Base, eve.Unspecified}
	w.CreateCluster(kinds[w.Rand.IntN(len(kinds))], func(c *eve.Cluster) {
		founder := w.Rand.IntN(len(w.Nodes))
		c.Founder = w.Nodes[founder].ClusterAddress.Addr()
		if c.Type == eve.Replicated && w.Rand.IntN(3) == 0 {
			c.TieBreaker = w.Nodes[(founder+1)%len(w.Nodes)].UUID
		}
	})
}
