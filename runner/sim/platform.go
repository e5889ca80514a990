package sim

import (
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
)

// platform is all in which the simulator treats kinds of node differently.
type platform struct {
	profile func() *node.Kind
	// boot does what the machine does between its power and its runner.
	boot func(*Node) error
	host func(edges) actions.Host

	// daemon is the program that runs Kubernetes, and log its log.
	daemon, log string
	// installed is the file that says that first boot has ended. Only then do
	// applications write. asideDir holds what the runner sets aside.
	installed, asideDir string
	// inputs are those that can vanish, and faults the ones in a state that can matter.
	inputs []eve.Input
	faults []FaultKind

	// shortfall is [Node.Shortfall] for a node that is in running.
	shortfall func(*Node) string
	// watch, if set, begins the checks that go on while the node is on.
	watch func(*Node)
	// audit, if set, checks a node that has no shortfall.
	audit func(*Node)
	// mounted, if set, reports whether /var/lib is the node's own, beyond being durable (I4).
	mounted func(*Node) bool
	// exposed visits the files that must hold no secret (I8).
	exposed func(n *Node, visit func(name, text string))
	// secrets, if set, returns those that neither k3s nor the controller has made.
	secrets func(*World) []string
	// mounts gives the directories in /persist that the running node has elsewhere, deepest first.
	mounts [][2]string
}

// mountedName returns the name by which the running node knows one of its [Node.StoredFiles].
func (p *platform) mountedName(file string) string {
	for _, mount := range p.mounts {
		if rest, below := strings.CutPrefix(file, mount[0]+"/"); below {
			return mount[1] + "/" + rest
		}
	}
	return file
}

// platform returns that of all nodes.
func (w *World) platform() *platform { return w.Nodes[0].platform }

// exposedStore is [platform.exposed] for a node whose secrets may be anywhere but in its store.
func exposedStore(n *Node, visit func(name, text string)) {
	n.Walk(n.platform.profile().StoreDir, func(name string) { visit(name, n.Text(name)) })
}
