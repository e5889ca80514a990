package sim

import (
	"context"
	"path"
	"strings"

	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

// Author is a program that ran a node before the runner did.
type Author int

// They differ in where they keep the snapshot, and in what it holds.
const (
	// OlderScript is cluster-init.sh until April 2026. It saves no node password.
	OlderScript Author = iota
	LaterScript
	GoDaemon
)

// Disown shuts the node down, and makes its disks what another program would have
// left at this point: without any of the runner's own files. It returns them.
func (n *Node) Disown(author Author) machine.Files {
	n.Shutdown()
	disk := n.Offline()
	own := []string{varLib + "/nodefsm"}
	if author == OlderScript {
		own = append(own, varLib+"/k3s-node-password")
	}
	for _, name := range own {
		machine.Must(files.Remove(disk, name, inSnapshot(SnapshotDir, name)))
	}
	machine.Must(files.Remove(disk, StoreDir, "/persist/vault/nodefsm"))
	switch {
	case !disk.Exists(SnapshotDir):
	case author == OlderScript:
		machine.Must(files.Copy(context.Background(), disk, SnapshotDir, OlderSnapshotDir))
		machine.Must(files.Remove(disk, SnapshotDir))
	case author == GoDaemon:
		n.ledger.slimSnapshot = true
		slimSnapshot(disk)
	}
	return disk
}

// slimSnapshot keeps only k3s's identity and datastore, and the markers.
func slimSnapshot(disk machine.Files) {
	const whole = SnapshotDir + ".tmp" // which is also what the Go daemon stages in
	machine.Must(disk.Rename(SnapshotDir, whole))
	kept := []string{k3s.TLSDir, path.Dir(k3s.PasswdFile), k3s.TokenFile, k3s.SQLiteFile}
	for _, name := range disk.Names(whole) {
		if strings.HasSuffix(name, "initialized") {
			kept = append(kept, path.Join(varLib, name))
		}
	}
	for _, name := range kept {
		machine.Must(files.Copy(context.Background(), disk, inSnapshot(whole, name), inSnapshot(SnapshotDir, name)))
	}
	machine.Must(files.Remove(disk, inSnapshot(whole, k3s.TLSDir)))
}
