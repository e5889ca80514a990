package sim

import (
	"cmp"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
)

// Stage is how far the nodes of an [Origin] have come.
type Stage int

// Each stage is reached by running the one before it.
const (
	// Unused nodes have never been on.
	Unused Stage = iota
	// Installed nodes have finished their first boot, each on its own.
	Installed
	// Clustered nodes form one cluster with replicated storage.
	Clustered
)

// Origin describes a world whose nodes are all off.
type Origin struct {
	Nodes int
	Stage Stage
	// ZFS chooses that layout of the disks, and Later that of pillar's files.
	ZFS, Later bool
	// Used nodes have had an override and a patch release. Those that stand alone have also left a cluster.
	Used bool

	breed breed // nil for EVE's devices, see also [Hosts]
}

// breed is how the nodes of an [Origin] come about. Its values are comparable.
type breed interface {
	// add adds an unused node.
	add(*World, Origin)
	// before returns the origin that another is reached from, and advance reaches it.
	before(Origin) Origin
	advance(*World, Origin)
	// vary chooses among the machines that a random history may run on.
	vary(Origin, *rand.Rand) Origin
}

func (o Origin) bred() breed { return cmp.Or[breed](o.breed, devices{}) }

// Blank is an origin of nodes that have never been on.
func Blank(nodes int) Origin { return Origin{Nodes: nodes} }

// Standalone is an origin of nodes that have finished their first boot.
func Standalone(nodes int) Origin { return Origin{Nodes: nodes, Stage: Installed} }

// Cluster is an origin of nodes that form a cluster.
func Cluster(nodes int) Origin { return Origin{Nodes: nodes, Stage: Clustered} }

// Simulator makes worlds. It prepares an origin and then clones it, and
// is safe for concurrent use.
type Simulator struct {
	image *actionstest.Volume

	mu     sync.Mutex
	worlds int
	latest *batch
}

// batch is what some worlds share. It only grows, since each world adds its own certificates
// and objects to the cache, so a simulator starts another every [batchSize] worlds.
type batch struct {
	image    *actionstest.Volume
	cache    k3s.Cache
	prepared sync.Map // from Origin to func() *World
}

const batchSize = 250

// GCPercent is a setting for [debug.SetGCPercent] that suits the simulator, which
// makes much garbage and keeps little.
const GCPercent = 1000

// New returns a simulator.
func New() *Simulator { return &Simulator{image: eve.NewImage()} }

// World returns a new world. The caller must close it.
func (s *Simulator) World(o Origin) *World { return s.batch().world(o) }

// batch returns the one for the next world.
func (s *Simulator) batch() *batch {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.worlds%batchSize == 0 {
		s.latest = &batch{image: s.image}
	}
	s.worlds++
	return s.latest
}

func (b *batch) world(o Origin) *World {
	prepare, _ := b.prepared.LoadOrStore(o, sync.OnceValue(func() *World { return b.prepare(o) }))
	prepared := prepare.(func() *World)()
	w := prepared.clone()
	w.violation = prepared.violation
	return w
}

func (b *batch) prepare(o Origin) *World {
	if o.Stage == Unused {
		w := newWorld(b.image, &b.cache, time.Date(2026, time.March, 1, 12, 0, 0, 0, time.UTC))
		for range o.Nodes {
			o.bred().add(w, o)
		}
		return w
	}
	w := b.world(o.bred().before(o))
	defer w.Close()
	o.bred().advance(w, o)
	for _, n := range w.Nodes {
		n.Shutdown()
	}
	return w
}

// Run is one playing of a scenario. The same run always goes the same way.
type Run struct {
	Scenario Scenario
	Faults   []Fault
	// Seed, unless it is 0, adds random disturbances and shuffles the order of tasks.
	Seed uint64
	// Timeline and Tamper are the world's.
	Timeline io.Writer
	Tamper   func(*Node, *Assembly)
}

// Command returns the command that replays the run.
func (r Run) Command() string {
	var b strings.Builder
	b.WriteString(replayCommand + r.Scenario.Name)
	if r.Seed != 0 {
		fmt.Fprintf(&b, " --seed %d", r.Seed)
	}
	for _, f := range r.Faults {
		fmt.Fprintf(&b, " --fault %v", f)
	}
	return b.String()
}

// Play plays a run and lets the world settle. It returns the world, closed.
func (s *Simulator) Play(r Run) *World { return s.play(r, injector{}) }

// play lets in record what it is set to.
func (s *Simulator) play(r Run, in injector) (w *World) {
	origin, random := r.Scenario.From, rand.New(rand.NewPCG(r.Seed, 0))
	if r.Seed != 0 {
		origin = origin.bred().vary(origin, random)
	}
	w = s.World(origin)
	defer w.Close()
	defer func() {
		if cause := recover(); cause != nil {
			w.violate("I1", "panic: %v\n%s", cause, debug.Stack())
		}
	}()
	w.Tamper, w.Rand = r.Tamper, random
	if r.Scenario.Prepare != nil {
		r.Scenario.Prepare(w)
	}
	w.Timeline, w.began = r.Timeline, w.Site.Elapsed()
	in.armed, in.faults = true, slices.Clip(r.Faults)
	w.injector = in
	w.StartClients()
	if r.Seed != 0 {
		w.Site.Shuffle, w.injector.diverted = random, true
		w.Disturb()
	}
	r.Scenario.Play(w)
	w.finishing = true
	w.Settle()
	w.check(r.Scenario.Checks)
	return w
}

// replayCommand repeats a run with the stock profile.
const replayCommand = "nodelab simulate "
