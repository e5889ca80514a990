package sim

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/fsm"
)

// NamedLimit bounds the share of a damage sweep's runs that only name the file.
const NamedLimit = 0.02

// HealsTooFew reports whether the share of runs that only name the file has reached [NamedLimit].
func (r Report) HealsTooFew() bool {
	return r.Named > 0 && float64(r.Named) >= NamedLimit*float64(r.Runs)
}

// RestScenarios returns those in which nothing happens but the damage. Their Nth state is
// the Nth node's "running".
func RestScenarios() []Scenario {
	rest := func(w *World) {
		w.Pass(time.Minute)
		for _, n := range w.Nodes {
			w.entered(n)
		}
		w.Pass(time.Second)
	}
	return []Scenario{{
		Name: "rest", Doc: "A standalone node is at rest, after a leave, an override and an update.",
		From: Origin{Nodes: 1, Stage: Installed, Used: true}, Prepare: (*World).Start, Play: rest, resting: true,
	}, {
		Name: "member-rest", Doc: "Three members are at rest, after an override and an update.",
		From: Origin{Nodes: 3, Stage: Clustered, ZFS: true, Later: true, Used: true}, Prepare: (*World).Start, Play: rest, resting: true,
	}, {
		Name: "linux-rest", Doc: "A standalone Linux host is at rest, after a change to k3s's files.",
		From: Hosts(1, Installed), Play: rest, resting: true, Prepare: func(w *World) {
			w.Nodes[0].Edit(K3sConfig, GoodOverride)
			w.Start()
			w.Pass(2 * time.Minute)
		},
	}, {
		Name: "linux-cluster-rest", Doc: "Three Linux servers and an agent are at rest.",
		From: Hosts(4, Clustered), Prepare: (*World).Start, Play: rest, resting: true,
	}}
}

// DamageScenarios returns those that a whole damage sweep plays: all of k3s's nodes.
func DamageScenarios() []Scenario {
	return slices.Concat(RestScenarios(), slices.DeleteFunc(Scenarios(), func(s Scenario) bool { return strings.HasPrefix(s.Name, "cloud-") }))
}

// moment is a node's entry into a state, with what it has stored by then.
type moment struct {
	node  *Node
	state fsm.State
	files map[string]string
	// read holds the files that its runner opens before its next moment.
	read map[string]bool
}

// linkMark starts what stands for the content of a symbolic link, which can only be deleted.
const linkMark = "\x00-> "

func (n *Node) survey() moment {
	m, disk := moment{n, n.state, map[string]string{}, map[string]bool{}}, n.Offline()
	for _, name := range n.StoredFiles() {
		if target, err := disk.Readlink(name); err == nil {
			m.files[name] = linkMark + target
		} else {
			m.files[name] = disk.Text(name)
		}
	}
	return m
}

// noteRead is called when a runner opens a file to read it.
func (in *injector) noteRead(n *Node, name string) {
	for _, m := range slices.Backward(in.moments) {
		if m.node == n {
			m.read[storedName(name)] = true
			return
		}
	}
}

// SweepDamage plays a scenario once to see what its nodes store, and then once for each
// damage. At rest, every file gets every kind. In a flow, so does each file that the flow
// changes, each time in a state that the seed picks. One that it only reads, or copies to
// the snapshot or the set-aside place, gets one kind. [Effort.Exhaustive] gives every file
// every kind, in every state. To [Effort.Only], a point's What is the file.
func (s *Simulator) SweepDamage(scenario Scenario, how Effort) Report {
	plain := Run{Scenario: scenario, Tamper: how.Tamper}
	w := s.play(plain, injector{surveys: true})
	if w.violation != nil {
		return s.Report(plain)
	}
	var runs []Run
	files := map[string]bool{}
	for _, fault := range how.planDamage(w.injector.moments, scenario.resting) {
		runs, files[fault.File] = append(runs, Run{Scenario: scenario, Tamper: how.Tamper, Faults: []Fault{fault}}), true
	}
	report := s.playAll(scenario, runs)
	report.Points = len(files)
	return report
}

func (how Effort) planDamage(moments []moment, resting bool) (plan []Fault) {
	random := rand.New(rand.NewPCG(how.Seed, 2))
	stored := map[string]bool{}
	for _, m := range moments {
		for name := range m.files {
			stored[name] = true
		}
	}
	for _, file := range slices.Sorted(maps.Keys(stored)) {
		// A sweep takes a file that gives EIO and one that gives EACCES in turn.
		kinds := DamageKinds()
		at, changes := inPlay(moments, file, resting || how.Exhaustive)
		if i := len(kinds) - 1 - random.IntN(2); !how.Exhaustive {
			kinds = slices.Delete(kinds, i, i+1)
		}
		if i := random.IntN(len(kinds)); !changes {
			kinds = kinds[i : i+1]
		}
		for _, kind := range kinds {
			faults := how.faults(moments, at, kind, file)
			if len(faults) > 1 && !how.Exhaustive {
				faults = faults[random.IntN(len(faults)):][:1]
			}
			plan = append(plan, faults...)
		}
	}
	return slices.DeleteFunc(plan, func(Fault) bool { return random.IntN(max(how.Stride, 1)) != 0 })
}

// faults lists the moments, of those given, at which a kind of damage is wanted and makes a difference.
func (how Effort) faults(moments []moment, at []int, kind FaultKind, file string) (faults []Fault) {
	for _, i := range at {
		switch m := moments[i]; {
		case m.files[file] == "" && (kind == Emptied || kind == Halved):
		case strings.HasPrefix(m.files[file], linkMark) && kind != Deleted:
		case how.Kinds != nil && !slices.Contains(how.Kinds, kind):
		case how.Only == nil || how.Only(Point{Node: m.node.Name, What: file, State: m.state}):
			faults = append(faults, Fault{Kind: kind, At: i + 1, File: file})
		}
	}
	return faults
}

// inPlay lists the moments at which a file is there and matters to the flow: its node
// changes it at some time, or it is yet to be read. changes is false for a mere copy.
func inPlay(moments []moment, file string, always bool) (at []int, changes bool) {
	read := map[*Node]bool{}
	for i, m := range slices.Backward(moments) {
		read[m.node] = read[m.node] || m.read[m.node.platform.mountedName(file)]
		text, there := m.files[file]
		if !there {
			continue
		}
		differs := slices.ContainsFunc(moments, func(other moment) bool {
			otherText, also := other.files[file]
			return other.node == m.node && (!also || otherText != text)
		})
		if always || differs || read[m.node] {
			at = append(at, i)
		}
		copied := strings.HasPrefix(file, SnapshotDir) || strings.HasPrefix(file, m.node.platform.asideDir) && strings.Contains(file, "/files/")
		changes = changes || always || differs && !copied
	}
	return at, changes
}
