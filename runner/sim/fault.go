package sim

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/fsm"
)

// FaultKind is a way to disturb a node.
type FaultKind string

// The first three cut the power after a side effect, and differ in what becomes
// of unsynced changes. From Withdraw on, they happen on entering a state.
const (
	// Cut undoes every unsynced change.
	Cut FaultKind = "cut"
	// Empty keeps unsynced names and loses unsynced bytes.
	Empty FaultKind = "empty"
	// Tear keeps, undoes or tears each unsynced change by chance.
	Tear FaultKind = "tear"
	// Fail makes a side effect fail with EIO, and not happen.
	Fail FaultKind = "fail"
	// Crash kills the runner after a side effect, and starts another.
	Crash FaultKind = "crash"
	// Withdraw makes the controller delete the cluster.
	Withdraw FaultKind = "withdraw"
	// Kill kills k3s.
	Kill FaultKind = "kill"
	// Blink makes all of pillar's inputs vanish for two seconds.
	Blink FaultKind = "blink"
	// Gap makes them vanish until five seconds into the boot that this causes.
	Gap FaultKind = "gap"
	// Absence makes all but the node's name vanish for three minutes.
	Absence FaultKind = "absence"
	// Full fills the disks for 40 seconds, once the state is stored and its k3s has started.
	Full FaultKind = "full"
	// Alone keeps the other nodes off for twelve minutes.
	Alone FaultKind = "alone"
)

// FaultKinds lists them all, but for the [DamageKinds].
func FaultKinds() []FaultKind {
	return append(effectKinds(), Withdraw, Kill, Blink, Gap, Absence, Full, Alone)
}

func effectKinds() []FaultKind { return []FaultKind{Cut, Empty, Tear, Fail, Crash} }

func (k FaultKind) byState() bool { return !slices.Contains(effectKinds(), k) }

// Fault is a disturbance at one point of a scenario.
type Fault struct {
	Kind FaultKind
	// At counts side effects from 1, or for a kind that goes by them the states entered.
	At int
	// File is set for the [DamageKinds] alone.
	File string
}

func (f Fault) String() string {
	return strings.TrimSuffix(string(f.Kind)+"@"+strconv.Itoa(f.At)+":"+f.File, ":")
}

// ParseFault is the inverse of [Fault.String].
func ParseFault(text string) (Fault, error) {
	kind, at, _ := strings.Cut(text, "@")
	at, file, _ := strings.Cut(at, ":")
	n, err := strconv.Atoi(at)
	if err != nil || n < 1 || !slices.Contains(choose(file == "", FaultKinds(), DamageKinds()), FaultKind(kind)) {
		return Fault{}, fmt.Errorf("fault %q: want KIND@N, with N from 1 and KIND one of %v, or KIND@N:FILE with one of %v", text, FaultKinds(), DamageKinds())
	}
	return Fault{FaultKind(kind), n, file}, nil
}

// Point is one side effect of a run.
type Point struct {
	Node, What string
	// State is the one that the node's lifecycle is in.
	State fsm.State
	// ByRunner is false for a step of k3s, which can be cut after but not failed.
	ByRunner bool
}

// injector counts side effects and states, and brings about the faults planned for them.
type injector struct {
	armed           bool
	faults          []Fault
	effects, states int
	record          bool
	points          []Point
	surveys         bool // each state that is entered adds to moments
	moments         []moment
	due             func() // a fault that follows the last side effect
	failed          bool   // a side effect has been made to fail
	diverted        bool   // things will not go as the script expects
}

// strike brings about the fault that is due, if any.
func (in *injector) strike() {
	if due := in.due; due != nil {
		in.due = nil
		due()
	}
}

// effect is called before a runner's side effect and after a step of k3s.
func (w *World) effect(n *Node, what string, byRunner bool) error {
	in := &w.injector
	if !byRunner {
		w.Say(n.Name, "  %s", what)
	}
	if !in.armed {
		return nil
	}
	if in.effects++; in.record {
		in.points = append(in.points, Point{n.Name, what, n.state, byRunner})
	}
	for _, f := range in.faults {
		if f.At != in.effects || f.Kind.byState() {
			continue
		}
		w.Say(n.Name, "FAULT %v: %s", f, what)
		if f.Kind == Fail {
			in.failed = true
			return syscall.EIO
		}
		in.due = func() { n.suffer(f) }
		w.Site.After(0, in.strike)
	}
	return nil
}

// Inject plans a fault. Its point is counted from the first call of this or of
// [World.Effects].
func (w *World) Inject(f Fault) {
	w.injector.armed, w.injector.faults = true, append(w.injector.faults, f)
}

// Effects returns the side effects that there are while script runs.
func (w *World) Effects(script func()) []Point {
	in := &w.injector
	in.armed, in.record, in.points = true, true, nil
	script()
	return in.points
}

// entered is called when a node enters a state of its lifecycle.
func (w *World) entered(n *Node) {
	in := &w.injector
	if !in.armed {
		return
	}
	if in.states++; in.surveys {
		in.moments = append(in.moments, n.survey())
	}
	for _, f := range in.faults {
		if f.At == in.states && f.Kind.byState() {
			w.Say(n.Name, "FAULT %v", f)
			n.suffer(f)
		}
	}
}

func (n *Node) suffer(f Fault) {
	switch f.Kind {
	case Cut:
		n.Cut(actionstest.LoseAll())
	case Empty:
		n.Cut(actionstest.LoseData())
	case Tear:
		n.Cut(actionstest.LoseSome(uint64(f.At)))
	case Crash:
		n.CrashRunner()
	case Withdraw:
		n.world.injector.diverted = true
		n.world.DeleteCluster()
	case Kill:
		n.KillK3s()
	case Blink, Gap, Absence, Full, Alone:
		n.lasting(f.Kind)
	case Emptied, Halved, Noise, Deleted, Unreadable, Forbidden:
		in := &n.world.injector
		in.due = func() { n.Damage(f.Kind, f.File) }
		n.Site.After(0, in.strike)
	case Fail:
	}
}
