package sim

import (
	"math/rand/v2"
	"net/netip"
	"sync"

	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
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

// devices is the [breed] of EVE's nodes.
type devices struct{}

func (devices) add(w *World, o Origin) {
	n := w.AddNode()
	n.ZFS, n.Later = o.ZFS, o.Later
}

func (devices) before(o Origin) Origin {
	if !o.Used {
		o.Stage--
	}
	o.Used = false
	return o
}

func (devices) advance(w *World, o Origin) {
	if w.Start(); o.Used {
		w.use(o.Stage)
	} else if o.Stage == Clustered {
		w.CreateCluster(eve.Replicated)
		w.Settle()
	}
}

func (devices) vary(o Origin, random *rand.Rand) Origin {
	o.ZFS, o.Later = random.IntN(2) == 0, random.IntN(2) == 0
	return o
}

func (w *World) use(stage Stage) {
	if stage == Installed {
		w.CreateCluster(eve.Replicated)
		w.Settle()
		w.DeleteCluster()
		w.Settle()
	}
	for _, n := range w.Nodes {
		n.tell(n.SetOverride, GoodOverride)
		n.tell(n.SetK3sVersion, PatchedK3s)
	}
	w.finishing = true
	w.Settle()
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
		watch:     (*Node).watchReadiness,
		audit:     func(n *Node) { n.auditData(n.Server().Datastore) },
		mounted:   (*Node).Unsealed,
		exposed: func(n *Node, visit func(name, text string)) {
			persist := machine.NewFiles(n.Disks.Persist) // on which the vault is an empty directory
			persist.Walk("/", func(name string) { visit("/persist"+name, persist.Text(name)) })
		},
	}
}
