package sim

import (
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
)

// noise is what a disk that rots puts in a file.
const noise = "\x00\xff\x00rot"

// RotSnapshot overwrites a few bytes of one file of the snapshot, which keeps its
// size and its time. pick chooses among its files. With no snapshot, or no
// way to write to it, nothing happens.
func (n *Node) RotSnapshot(pick func(names []string) string) {
	disk := n.Offline()
	var names []string
	disk.Walk(SnapshotDir+"/", func(name string) {
		if live := varLib + strings.TrimPrefix(name, SnapshotDir); len(disk.Text(name)) >= len(noise) &&
			(strings.HasPrefix(live, k3s.DataDir) || live == k3sBinary) {
			names = append(names, name)
		}
	})
	if len(names) == 0 {
		return
	}
	name := pick(names)
	inode, err := disk.Inode(name)
	text := disk.Text(name)
	at := (len(text) - len(noise)) / 2
	if err == nil && disk.Publish(name, text[:at]+noise+text[at+len(noise):]) == nil {
		n.world.Say(n.Name, "%s rots", name)
		_ = disk.SetInode(name, inode) // the disk has only just taken a write
		_ = disk.Sync(name)
		n.ledger.noSnapshot, n.ledger.rotten = true, append(slices.Clip(n.ledger.rotten), varLib+strings.TrimPrefix(name, SnapshotDir))
	}
}

// checkNoRot checks, as k3s starts, that no damaged snapshot has been used (I3).
func (n *Node) checkNoRot() {
	for _, name := range n.ledger.rotten {
		if strings.Contains(n.Text(name), noise) {
			n.violate("I3", "starts k3s on a damaged snapshot: %s has rotted", name)
		}
	}
}
