package sim

import (
	"net/netip"
	"sync"

	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

// A machine takes milliseconds to check, so all nodes share the stock one.
var stockEVE = sync.OnceValue(node.EVE().Kind) //nolint:gochecknoglobals // a constant that Go cannot declare as such

// AddNode adds a blank EVE node, amd64 and on ext4, switched off.
func (w *World) AddNode() *Node {
	m := w.addMachine(w.image)
	cluster := netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 51, 100, byte(len(w.Nodes) + 1)}), 28)
	n := &Node{Device: w.Controller.Onboard(m, cluster), world: w, platform: evePlatform()}
	w.Nodes = append(w.Nodes, n)
	return n
}

func evePlatform() *platform {
	return &platform{
		profile: stockEVE, host: edges.host,
		boot: func(n *Node) error {
			n.Start()
			n.watchGap()
			return nil
		},
		daemon: "k3s", log: "/persist/kubelog/k3s.log", installed: initializedMarker, asideDir: AsideDir,
		inputs: allInputs(), faults: FaultKinds(),
		shortfall: (*Node).deviceShortfall,
		audit:     func(n *Node) { n.auditData(n.Server().Datastore) },
		mounted:   (*Node).Unsealed,
		exposed: func(n *Node, visit func(name, text string)) {
			persist := machine.NewFiles(n.Disks.Persist) // on which the vault is an empty directory
			persist.Walk("/", func(name string) { visit("/persist"+name, persist.Text(name)) })
		},
	}
}
