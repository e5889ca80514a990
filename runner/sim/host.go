package sim

import (
	"cmp"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

const hostsToken, hostsCluster = "tokenThatAllHostsShare", "local"

var stockLinux = sync.OnceValue(node.Linux(node.LinuxOptions{}).Kind) //nolint:gochecknoglobals // a constant that Go cannot declare as such

// host is what the user of a node with the linux profile has asked of it.
type host struct {
	settings actions.Settings
	// unconfigured says that the file has been deleted.
	unconfigured bool
	// role and release are the last that it was clearly asked to have.
	role    actions.LinuxRole
	release string
	// mayDrop says that it has been allowed to give up its data, since it was last at rest.
	mayDrop bool
}

// AddHost is [World.AddLinux] with the linux profile, whose configuration asks for nothing.
func (w *World) AddHost() *Node {
	n := w.AddLinux(stockLinux())
	n.host = &host{settings: actions.LinuxSettings(), role: actions.AsStandalone}
	n.platform.shortfall, n.platform.faults = (*Node).hostShortfall, []FaultKind{Kill, Full, Alone}
	n.platform.secrets = func(*World) []string { return []string{hostsToken} }
	n.platform.audit = func(n *Node) { n.host.mayDrop = false }
	n.ExpectNoSnapshot()
	return n
}

// Configure edits the configuration of a node from [World.AddHost]. As on a real one, a new runner takes that up.
func (n *Node) Configure(change func(*actions.Settings)) {
	h := n.host
	change(&h.settings)
	wish := h.settings.Cluster
	h.unconfigured, h.release, h.mayDrop = false, cmp.Or(h.settings.Versions.K3s, h.release), h.mayDrop || wish.Leave || wish.DropObjects
	if wish.Leave || h.role == actions.AsStandalone && wish.Role != "" && (!wish.Role.Joins() || wish.DropObjects || len(n.ledger.reached) == 0) {
		h.role = wish.Role
	}
	n.world.Say(n.Name, "its configuration changes")
	n.CrashRunner()
}

// Unconfigure deletes the configuration.
func (n *Node) Unconfigure() {
	n.host.unconfigured = true
	n.world.Say(n.Name, "its configuration is deleted")
	n.CrashRunner()
}

// Edit is a user who saves a file below /etc, durably, be the node on or off.
func (n *Node) Edit(name, text string) {
	if n.On() && n.Publish(name, text) == nil {
		return
	}
	n.world.Await("the edit of "+name, func() bool {
		disk, stored := n.Offline(), "/persist"+name
		return disk.MkdirAll(path.Dir(stored), 0o755) == nil && disk.Write(stored, text, 0o600) == nil
	})
	if n.Disks.Sync(); n.On() {
		n.Changes.Notify()
	}
}

func (h *host) options(o *node.Options) {
	if o.Settings = new(h.settings); h.unconfigured {
		o.BadConfig = &node.BadConfig{File: actions.SettingsFile, Err: fs.ErrNotExist}
	}
}

// Agent returns the node's live k3s if that is an agent, or nil.
func (n *Node) Agent() *k3s.Server { return n.world.Fleet.Agent(n.Machine) }

func (n *Node) hostShortfall() string {
	h, s := n.host, cmp.Or(n.Server(), n.Agent())
	api, err := n.world.Fleet.API(n.Machine)
	if err != nil {
		return "has no API: " + err.Error()
	}
	own, founder := api.Find(kube.Node, n.Name), n.world.Nodes[0].Server()
	clustered := h.role != actions.AsStandalone
	_, bad := n.world.Fleet.Defects[h.release]
	return cmp.Or(
		unless(own.Condition("Ready") && kube.Field[string](own, "status", "nodeInfo", "bootID") == n.ID, "has no Node that is Ready in this boot"),
		unless(s.PasswordAccepted(), "has a node password that its Secret rejects"),
		unless((n.Agent() != nil) == (h.role == actions.AsAgent) && (s.Cluster != nil) == (clustered && n.Agent() == nil), "is no "+string(h.role)),
		unless(!clustered || founder == nil || founder.Datastore == api, "is not in the founder's cluster"),
		unless(s.Cluster == nil || s.Cluster.Migrated && len(s.Cluster.Members) == n.world.servers(), "is in an etcd with other members than the wanted ones"),
		unless(h.release == "" || bad || s.Build == h.release || !n.world.finishing, "does not run k3s "+h.release),
		unless(n.Agent() != nil || len(s.DeafPods()) == 0, "has pods whose watches no longer see changes"),
		n.addOnsShortfall(api),
	)
}

// servers counts the hosts that are meant to be members of etcd.
func (w *World) servers() int {
	return len(slices.DeleteFunc(slices.Clone(w.Nodes), func(n *Node) bool { return n.host.role != actions.AsFounder && n.host.role != actions.AsServer }))
}

// checkDrop lets a host part with its datastore only as its user has allowed (I2). It reports whether this was that.
func (n *Node) checkDrop(e actionstest.Effect) bool {
	if n.host == nil || e.Op != "rename" || e.From != path.Dir(k3s.SQLiteFile) {
		return false
	}
	if !n.host.mayDrop {
		n.violate("I2", "gives up its datastore, which its configuration does not allow")
	}
	n.ledger.member = ""
	n.giveUpWrites()
	return true
}

// checkAgent checks, as one starts, that it goes after the servers (I11).
func (n *Node) checkAgent(s *k3s.Server) {
	for _, peer := range n.world.Nodes {
		if up := peer.Server(); n.ledger.started != "" && s.Build != n.ledger.started && up != nil && up.Cluster != nil && !slices.Contains(peer.ledger.reached, s.Build) &&
			minor(s.Build) > minor(n.ledger.started) {
			n.violate("I11", "takes k3s %s before the server %s has come to rest on it", s.Build, peer.Name)
		}
	}
	if _, _, full := strings.Cut(s.Config.Get("token"), "::"); !full {
		n.violate("I8", "gives its token to whichever server answers")
	}
	n.ledger.started = s.Build
}

// cloneHost is for [World.clone].
func (n *Node) cloneHost(m *machine.Machine, w *World) *Node {
	return &Node{Device: &eve.Device{Machine: m}, world: w, platform: n.platform, ledger: n.ledger.clone(), host: new(*n.host)}
}
