// Package sim runs the real machines, runner and actions of a node on modelled
// hardware, k3s and EVE, in virtual time, and checks the invariants
// against the models and never against what the runner says of itself.
//
// From a test of your own, [Sweep] cuts the power of a profile that you have added to:
//
//	func TestTunnel(t *testing.T) {
//		sim.Sweep(t, "first-boot", node.EVE().With(tunnel), sim.Daemon("/usr/bin/tunnel"), sim.Check(hasTunnel))
//	}
//
// The rest of this package, and the models below it, are for scripts that go
// further, and may change in any release.
//
// A script acts on a [World] and lets time pass. The first violation sticks, and
// makes all later waits return at once, so a script checks no errors:
//
//	w := sim.New().World(sim.Standalone(2))
//	defer w.Close()
//	w.Start()
//	w.CreateCluster(eve.Replicated)
//	w.Reach(w.Nodes[1], "await-peer")
//	w.Nodes[1].Cut(actionstest.LoseAll())
//	w.Settle()
//	err := w.Err()
//
// A script that is added to [Scenarios] can be played by name, and is swept with
// every kind of [Fault].
package sim
