package sim

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/gce"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

// patience is how long a script waits for anything.
const patience = 3 * time.Hour

// World is some nodes and all that surrounds them.
type World struct {
	Site       *machine.Site
	Fleet      *k3s.Fleet
	Controller *eve.Controller
	Releases   eve.Releases
	Nodes      []*Node
	// Project is set once there is a cloud node.
	Project *gce.Project
	// Rand is the only source of chance that a script may use.
	Rand *rand.Rand
	// Timeline, if set, is told in words what happens.
	Timeline io.Writer
	// Tamper, if set, may change what each runner is assembled from.
	Tamper func(*Node, *Assembly)

	image        *actionstest.Volume
	memo         *memo
	founded      []founding // in the order of Fleet.Clusters
	injector     injector
	clients      bool          // applications write
	finishing    bool          // the script is over, so each good setting must come to be in use
	disturbances int           // how many have yet to end
	began        time.Duration // when the timeline did
	violation    *Violation
}

// skew names the invariant that k3s makes only moves between releases which
// Kubernetes supports and the controller has asked for.
const skew = "skew"

// Violation is a broken invariant.
type Violation struct {
	// Invariant is one such as I1, or "skew", or "script" for a script's own expectation.
	Invariant string
	Message   string
}

func (v *Violation) Error() string { return v.Invariant + ": " + v.Message }

func newWorld(image *actionstest.Volume, cache *k3s.Cache, now time.Time) *World {
	w := &World{Site: machine.NewSite(now), image: image, memo: newMemo()}
	w.Fleet = k3s.NewFleet(w.Site, cache)
	w.Controller = eve.NewController(w.Site, w.Fleet)
	w.observe()
	return w
}

// clone copies a world whose nodes are all off. Many may clone one at a time.
func (w *World) clone() *World {
	c := &World{Site: w.Site.Clone(), Releases: w.Releases, Rand: rand.New(rand.NewPCG(0, 0)), image: w.image, memo: w.memo, founded: append([]founding(nil), w.founded...)}
	c.Fleet = w.Fleet.Clone(c.Site)
	c.Controller = w.Controller.Clone(c.Site, c.Fleet)
	for i, n := range w.Nodes {
		if n.host != nil {
			c.Nodes = append(c.Nodes, n.cloneHost(c.Site.Machines[i], c))
			continue
		}
		c.Nodes = append(c.Nodes, &Node{Device: c.Controller.Devices[i], world: c, platform: n.platform, ledger: n.ledger.clone()})
	}
	c.observe()
	return c
}

// observe connects the models to the checks.
func (w *World) observe() {
	w.Fleet.Observer = k3sChecker{w}
	w.Site.OnStep = func(m *machine.Machine, what string) { _ = w.effect(w.node(m), what, false) }
	w.Controller.OnPublish = func(d *eve.Device, c *eve.Cluster) {
		w.node(d.Machine).published(c)
		w.node(d.Machine).watchGap()
	}
	w.Controller.OnGap = func(d *eve.Device) { w.node(d.Machine).watchGap() }
	w.Controller.OnReboot = func(d *eve.Device) { w.node(d.Machine).rebootRequested() }
}

func (w *World) addMachine(image *actionstest.Volume) *machine.Machine {
	i := len(w.Nodes) + 1
	return w.Site.Add(machine.Spec{
		Name: fmt.Sprintf("node%d", i), UUID: fmt.Sprintf("de71ce00-0000-4000-8000-%012d", i),
		Address: netip.AddrFrom4([4]byte{192, 0, 2, byte(10 + i)}), Arch: "amd64", Image: image,
	})
}

func (w *World) node(m *machine.Machine) *Node {
	for _, n := range w.Nodes {
		if n.Machine == m {
			return n
		}
	}
	panic("a machine that is no node")
}

// Close ends the world's tasks.
func (w *World) Close() { w.Site.Close() }

// Err returns the first [*Violation], or nil.
func (w *World) Err() error {
	if w.violation == nil || w.violation.Invariant == named {
		return nil
	}
	return w.violation
}

func (w *World) violate(invariant, format string, args ...any) {
	if w.violation == nil {
		w.violation = &Violation{invariant, fmt.Sprintf(format, args...)}
		w.Say("", "VIOLATION %v", w.violation)
	}
}

// Expect records a violation unless something that a script expects holds.
// Amid random disturbances, or once a fault has withdrawn the script's wish,
// nothing is expected.
func (w *World) Expect(holds bool, what string) {
	if !holds && !w.injector.diverted {
		w.violate("script", "expected %s", what)
	}
}

// Say adds a line to the timeline.
func (w *World) Say(who, format string, args ...any) {
	if w.Timeline != nil {
		t := w.Site.Elapsed() - w.began
		fmt.Fprintf(w.Timeline, "%4d:%04.1f  %-6s %s\n", t/time.Minute, (t % time.Minute).Truncate(time.Second/10).Seconds(), who, fmt.Sprintf(format, args...))
	}
}

// run lets time pass until done, and reports whether that came within the limit.
func (w *World) run(limit time.Duration, done func() bool) bool {
	err := w.Site.Run(limit, func() bool { return w.violation != nil || done() })
	if errors.Is(err, actionstest.ErrSpin) {
		w.violate("I1", "%v", err)
	}
	return err == nil
}

// Pass lets time pass.
func (w *World) Pass(d time.Duration) { w.run(d, func() bool { return false }) }

// Await lets time pass until something holds. It is a violation if it never does.
func (w *World) Await(what string, holds func() bool) {
	if !w.run(patience, func() bool { return w.injector.diverted || holds() }) {
		w.Expect(false, what+w.describe())
	}
}

// Reach lets time pass until a node enters a state of its lifecycle, unless it
// is in that state.
func (w *World) Reach(n *Node, state fsm.State) {
	before := n.Entered(state)
	w.Await(fmt.Sprintf("%s to reach %s", n.Name, state), func() bool { return n.State() == state || n.Entered(state) > before })
}

// PowerOn powers on the nodes that are off.
func (w *World) PowerOn() {
	for _, n := range w.Nodes {
		n.PowerOn()
	}
}

// Start powers on the nodes and lets them [World.Settle].
func (w *World) Start() {
	w.PowerOn()
	w.Settle()
}

// CreateCluster makes the controller want a new cluster that the first node
// founds and the others join. Each change is applied to the wish beforehand.
func (w *World) CreateCluster(kind eve.ClusterType, changes ...func(*eve.Cluster)) *eve.Cluster {
	c := w.Controller.NewCluster(kind, w.Nodes[0].Device)
	for _, change := range changes {
		change(c)
	}
	w.Say("", "the controller wants cluster %s", c.ID)
	for _, n := range w.Nodes {
		n.Want(c)
	}
	return c
}

// DeleteCluster makes the controller want no cluster.
func (w *World) DeleteCluster() {
	w.Say("", "the controller wants no cluster")
	for _, n := range w.Nodes {
		n.Want(nil)
	}
}
