package device

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/aside"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/k3s"
)

const (
	// AsideDir holds all that the node has replaced.
	AsideDir = VaultDir + "/aside"
	// Replicas stands for every replica of a Longhorn volume, in an [aside.Order].
	Replicas = Volumes + "/replicas/"
	// LostFound belongs to the file system of /var/lib, where that has its own.
	LostFound = VarLib + "/lost+found"
)

// InitialVersionFile holds the first built-in version of k3s. Pillar refuses a
// k3s.version below that, and any without it.
const InitialVersionFile = LogDir + "/initial_k3s_version"

// Aside returns the one place for what the node replaces.
func (d *Device) Aside() *aside.Place {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.aside == nil {
		d.aside = &aside.Place{FS: d.FS, Clock: d.Clock, Dir: AsideDir, Fixed: []string{LostFound, string(Leaving)}, Direct: d.inVault}
	}
	return d.aside
}

// inVault returns the name that a file of /var/lib has behind its bind mount. On
// ZFS there is none.
func (d *Device) inVault(name string) string {
	rest, below := strings.CutPrefix(name, VarLib+"/")
	if !below || d.Text(PersistTypeFile) != "ext4" {
		return name
	}
	mounted, err := d.FS.Inode(VarLib)
	if source, sourceErr := d.FS.Inode(Ext4Root); err != nil || sourceErr != nil || source.Number != mounted.Number {
		return name
	}
	return Ext4Root + "/" + rest
}

// DatastoreMarkers lists the markers that make claims about the datastore. An
// entry that holds one has a copy of them, so that they are replaced with it.
func DatastoreMarkers() []string {
	return []string{
		string(Initialized), string(AddOnsMissing), string(MultusDone), string(KubeVirtDone), string(LonghornDone), string(GatesMigrated), string(AppliedVersion),
	}
}

// Holding returns the description of an entry that is to hold the node's datastore.
func (d *Device) Holding(kind actions.AsideKind, about string) actions.Aside {
	entry := actions.Aside{Kind: kind, About: about, Holds: actions.HoldsStandalone}
	version, _ := Layout().Noted(d.FS)
	entry.K3s = string(version)
	if d.Has(ClusterMode) || d.Has(Transition) || d.Memory().Committed && files.Present(d.FS, k3s.EtcdWAL) {
		saved, _ := d.SavedJoin() // an unusable one names no cluster
		entry.Holds, entry.Cluster, entry.Peers = actions.HoldsMember, cmp.Or(saved.ID, d.Memory().Cluster.ID), len(d.Memory().Peers)
	}
	return entry
}

// LeaveEntry returns the description of the entry that the present leave fills.
// It fails if the node is not marked as leaving.
func (d *Device) LeaveEntry() (actions.Aside, error) {
	marker, err := d.FS.Stat(string(Leaving))
	if err != nil {
		return actions.Aside{}, err
	}
	entry := d.Holding(actions.AsideLeave, "/var/lib and the replicas from before leaving a cluster")
	entry.Occasion = marker.ModTime().UTC().Format(time.RFC3339Nano)
	return entry, nil
}

// KeepStandaloneData sets aside a copy of what makes up a standalone node, before
// a conversion gives it up. k3s must be stopped. The replicas share their files
// with the copy, so that takes no room until they are deleted.
func (d *Device) KeepStandaloneData(ctx context.Context, kind actions.AsideKind, about string) error {
	written, err := d.FS.Stat(k3s.SQLiteFile)
	if err != nil {
		return files.IgnoreMissing(err)
	}
	if whole, err := files.Exists(d.FS, k3s.TLSDir); !whole {
		return err // an earlier attempt has gone on from here
	}
	entry := d.Holding(kind, about)
	entry.Holds, entry.Cluster = actions.HoldsStandalone, ""
	entry.Occasion = fmt.Sprint(d.Memory().Cluster.ID, " ", written.ModTime().UTC().Format(time.RFC3339Nano))
	actions.Waiting(ctx, "a copy of the standalone node's data")
	return d.Aside().Put(ctx, aside.Order{Aside: entry, Link: []string{Replicas},
		Copy: append(DatastoreMarkers(), k3s.ServerDir, SavedToken, SavedNodePassword)})
}
