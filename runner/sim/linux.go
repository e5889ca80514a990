package sim

import (
	"cmp"
	"errors"
	"path"

	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/k3s"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

// AddLinux adds a blank machine with an ordinary Linux, switched off, for a profile that
// runs k3s in [k3s.UsualLayout]. Its host name is the node's name. Its /etc and /var/log,
// its /usr/local and its /var/lib are on three file systems, which outlast a reboot.
//
// A world with such nodes is no [Origin], so add them in [Scenario.Prepare].
func (w *World) AddLinux(profile node.AnyProfile) *Node {
	m, kind, layout := w.addMachine(actionstest.NewTmpfs()), profile.Kind(), k3s.UsualLayout()
	m.ZFS = true // which gives /var/lib a volume of its own
	n := &Node{Device: &eve.Device{Machine: m}, world: w, platform: &platform{
		profile: func() *node.Kind { return kind }, boot: (*Node).bootLinux, host: edges.host,
		daemon: "k3s", log: layout.Log, installed: layout.FirstBootDone, asideDir: path.Dir(layout.ReleaseDir) + "/aside",
		faults: []FaultKind{Kill, Full}, shortfall: (*Node).linuxShortfall, watch: (*Node).watchReadiness, exposed: exposedStore,
		mounts: [][2]string{{"/persist/vault", "/usr/local"}, {"/persist", ""}},
	}}
	w.Nodes = append(w.Nodes, n)
	return n
}

func (n *Node) bootLinux() error {
	for _, dir := range []string{"/run", "/etc", "/usr/local", "/var/lib", "/var/log"} {
		machine.Must(n.MkdirAll(dir, 0o755))
	}
	machine.Must(errors.Join(n.Mount("/var/lib", n.Disks.Zvol), n.Mount("/usr/local", n.Disks.Vault)))
	machine.Must(n.Write("/proc/sys/kernel/hostname", n.Name+"\n", 0o644))
	machine.Must(n.Write("/bin/umount", machine.Executable("umount", ""), 0o755))
	for _, dir := range []string{"/etc", "/var/log"} {
		source := "/persist" + dir
		if err := cmp.Or(n.MkdirAll(source, 0o755), n.SyncPath(source), n.Bind(source, dir)); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) linuxShortfall() string {
	api, err := n.world.Fleet.API(n.Machine)
	if err != nil {
		return "has no API: " + err.Error()
	}
	own := api.Find(kube.Node, n.Name)
	return cmp.Or(
		unless(own.Condition("Ready") && kube.Field[string](own, "status", "nodeInfo", "bootID") == n.ID, "has no Node that is Ready in this boot"),
		unless(n.Server().PasswordAccepted(), "has a node password that its Secret rejects"),
		unless(len(n.Server().DeafPods()) == 0, "has pods whose watches no longer see changes"),
	)
}
