package sim

import (
	"cmp"
	"encoding/json"
	"io/fs"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

// Each of these cuts the power as a state is entered, and damages [Fault.File] before the next boot.
const (
	// Emptied leaves the file with no bytes.
	Emptied FaultKind = "emptied"
	// Halved leaves it its first half.
	Halved FaultKind = "halved"
	// Noise replaces its bytes, and keeps its size and its time. An empty file gets a few.
	Noise FaultKind = "noise"
	// Deleted removes it.
	Deleted FaultKind = "deleted"
	// Unreadable makes each read of it give EIO, while the disk is otherwise well.
	Unreadable FaultKind = "unreadable"
	// Forbidden makes opening it give EACCES.
	Forbidden FaultKind = "forbidden"
)

// DamageKinds lists the faults that damage a file.
func DamageKinds() []FaultKind {
	return []FaultKind{Emptied, Halved, Noise, Deleted, Unreadable, Forbidden}
}

// named takes the place of an invariant when a run ends in a node that cannot heal, names
// the damaged file, and has destroyed nothing. That stops the world, and is no violation.
const named = "named"

// wound is a file that has been damaged, with the size that this has left it.
type wound struct {
	file string
	kind FaultKind
	size int64
	// copied says that it was part of an unfinished copy of the snapshot.
	copied bool
}

// StoredFiles lists the files and symbolic links on the node's disks, as [machine.Machine.Offline] names them.
func (n *Node) StoredFiles() (names []string) {
	disk := n.Offline()
	for _, dir := range []string{"/persist", varLib} {
		_ = files.Walk(disk, dir, func(name string, info fs.FileInfo) error { // it fails only if visit does
			if name == storedName(name) && !info.IsDir() {
				names = append(names, name)
			}
			return nil
		})
	}
	return names
}

// storedName gives a file that has two names the one in /var/lib.
func storedName(name string) string {
	if rest, bound := strings.CutPrefix(name, ext4VarLib+"/"); bound {
		return varLib + "/" + rest
	}
	return name
}

// Damage cuts the node's power with everything written back, and damages one of its
// [Node.StoredFiles]. From then on, [World.Settle] also accepts a node that names the file.
func (n *Node) Damage(kind FaultKind, file string) {
	n.Disks.Sync()
	n.Cut(actionstest.LoseAll())
	disk := n.Offline()
	if n.ledger.unreadable || spoil(disk, kind, file) != nil {
		return
	}
	n.Disks.Sync()
	n.world.Say(n.Name, "%s is %s", file, kind)
	n.world.injector.diverted = true
	hurt := wound{file: file, kind: kind, copied: n.ledger.restoring}
	if info, err := disk.Stat(file); err == nil {
		hurt.size = info.Size()
	}
	n.wounds = append(n.wounds, hurt)

	// Nobody can be asked for what the damage itself has taken.
	l := &n.ledger
	l.noSnapshot = l.noSnapshot || strings.HasPrefix(file, SnapshotDir) || strings.HasPrefix(file, OlderSnapshotDir)
	l.replicas = slices.DeleteFunc(slices.Clone(l.replicas), func(name string) bool { return sameFile(disk, name, file) })
	n.client.crowded = n.client.crowded || strings.HasPrefix(file, n.platform.asideDir)
	if n.hurtDatastore() {
		l.objects = nil
	}
	if file == eve.OverrideFile && hurt.size == 0 {
		n.Override = "" // that is how pillar says so
	}
	if file == eve.KubeConfigFile && kind == Deleted {
		n.Site.After(time.Minute, n.lasts("pillar has yet to hear from the controller again", func() { _ = n.SetK3sVersion(n.K3sVersion) }))
	}
	for _, marker := range n.falseMarkers(disk) {
		l.inherited = append(l.inherited, marker.name)
	}
}

// sameFile is true of two hard links too.
func sameFile(disk machine.Files, a, b string) bool {
	first, _ := disk.Inode(a)
	second, _ := disk.Inode(b)
	return a == b || first.Links > 1 && first.Number == second.Number
}

func spoil(disk machine.Files, kind FaultKind, file string) error {
	inode, err := disk.Inode(file)
	if err != nil || inode.Mode.Type() == fs.ModeSymlink && kind != Deleted {
		return cmp.Or(err, fs.ErrInvalid)
	}
	switch text := disk.Text(file); kind {
	case Emptied:
		return disk.Write(file, "", 0)
	case Halved:
		return disk.Write(file, text[:len(text)/2], 0)
	case Noise:
		random := make([]byte, cmp.Or(len(text), 16))
		_, _ = rand.NewChaCha8([32]byte{}).Read(random) // it never fails
		return cmp.Or(disk.Write(file, string(random), 0), disk.SetInode(file, inode))
	case Deleted:
		return disk.Remove(file)
	case Unreadable:
		return disk.Spoil(file, syscall.EIO)
	default:
		return disk.Spoil(file, syscall.EACCES)
	}
}

// hurtDatastore reports whether damage has been done to the files of the node's datastore, or of a copy.
func (n *Node) hurtDatastore() bool {
	return slices.ContainsFunc(n.wounds, func(w wound) bool { return strings.Contains(w.file, "/db/") && !strings.HasPrefix(w.file, SnapshotDir) })
}

// auditWounds checks that a cure has deleted no part of a damaged database (I2).
func (n *Node) auditWounds() {
	disk := n.disks()
	for _, w := range n.wounds {
		if w.file != k3s.SQLiteFile || w.size == 0 || w.copied || n.client.crowded {
			continue
		}
		kept := false
		for _, place := range []string{w.file, n.platform.asideDir} {
			disk.Walk(place, func(name string) {
				info, err := disk.Stat(name)
				_, openErr := n.world.Fleet.ReadSQLite(disk, name)
				kept = kept || path.Base(name) == path.Base(w.file) && err == nil && info.Size() == w.size && openErr != nil
			})
		}
		if !kept {
			n.violate("I2", "has deleted the damaged %s, and has not set it aside", w.file)
		}
	}
}

// giveUp judges a world in which a node is still short of its goal when patience has run out.
func (w *World) giveUp(stuck *Node) {
	flaw := stuck.Shortfall()
	i := slices.IndexFunc(w.Nodes, (*Node).namesAWound)
	switch {
	case stuck.saysReady() && (i < 0 || !stuck.serves()) && len(stuck.wounds) > 0:
		stuck.violate("I9", "says that it is ready, but %s%s", flaw, w.describe())
	case i < 0:
		stuck.violate("I1", "%s after %v%s", flaw, patience, w.describe())
	}
	for _, n := range w.Nodes {
		if n.auditWounds(); !n.hurtDatastore() {
			n.auditWrites()
		}
		if !n.ledger.mayLeave() {
			n.auditReplicas(n.disks())
		}
		if n.On() {
			n.auditSecrets()
		}
	}
	if w.violation == nil {
		w.violation = &Violation{named, stuck.Name + " " + flaw + w.describe()}
		w.Say(w.Nodes[i].Name, "cannot heal, names the damaged file and has destroyed nothing")
	}
}

// strandedByAWound is true of a node in a damage sweep that only a person could help. That is no healing.
func (n *Node) strandedByAWound() bool {
	return n.stranded() && !n.retired && n.Shortfall() != "" && slices.ContainsFunc(n.world.Nodes, func(peer *Node) bool { return len(peer.wounds) > 0 })
}

func (n *Node) saysReady() bool { return n.State() == "running" && n.Report().Ready }

func (n *Node) serves() bool {
	_, err := n.world.Fleet.API(n.Machine)
	return err == nil
}

// namesAWound reports whether the node's status has the path of a damaged file.
func (n *Node) namesAWound() bool {
	if n.runner == nil {
		return false
	}
	status, _ := json.Marshal(n.Report())
	return slices.ContainsFunc(n.wounds, func(w wound) bool {
		if _, live, setAside := strings.Cut(w.file, "/files"); setAside && n.Entered("bring-back") > 0 {
			w.file = live
		}
		if w.kind == Deleted && w.file == k3s.EtcdLog { // nobody can know what the segment was called
			w.file = path.Dir(w.file)
		}
		return strings.Contains(string(status), n.platform.mountedName(w.file)) || n.spoiled != "" && strings.Contains(string(status), n.spoiled)
	})
}
