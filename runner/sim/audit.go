package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

// A node keeps the copy of /var/lib that it returns to in SnapshotDir. Until
// April 2026, EVE put it in OlderSnapshotDir.
const (
	SnapshotDir      = "/persist/vault/kube-save-var-lib"
	OlderSnapshotDir = "/persist/kube-save-var-lib"
)

const (
	varLib            = "/var/lib"
	ext4VarLib        = "/persist/vault/kube" // is bound to it
	k3sBinary         = "/var/lib/k3s/bin/k3s"
	userKubeconfig    = k3s.DataDir + "/user.yaml"
	initializedMarker = "/var/lib/all_components_initialized"
	clusterMarker     = "/var/lib/edge-node-cluster-mode"
	baseMarker        = "/var/lib/base-k3s-mode"
	leavingMarker     = "/var/lib/convert-to-single-node"
)

// snapshotFiles are those without which a copy of /var/lib is of no use.
func snapshotFiles() []string {
	return []string{k3sBinary, k3s.SQLiteFile, k3s.TokenFile, k3s.PasswdFile, k3s.TLSDir + "/server-ca.key", k3s.TLSDir + "/client-ca.key"}
}

func inBaseMode(disk machine.Files) bool {
	return disk.Exists(baseMarker) || disk.Exists("/var/lib/native-kubernetes-mode")
}

func inSnapshot(dir, name string) string { return dir + strings.TrimPrefix(name, varLib) }

func snapshotDir(files machine.Files) string {
	if files.Exists(OlderSnapshotDir) && !files.Exists(inSnapshot(SnapshotDir, k3s.TokenFile)) {
		return OlderSnapshotDir
	}
	return SnapshotDir
}

// snapshotFlaw says what keeps the snapshot from being complete and durable, or "".
func (n *Node) snapshotFlaw(files machine.Files) string {
	if n.ledger.noSnapshot {
		return ""
	}
	dir := snapshotDir(files)
	for _, name := range snapshotFiles() {
		if name == k3sBinary && n.ledger.slimSnapshot {
			continue
		}
		if name = inSnapshot(dir, name); !files.Durable(name) || files.Text(name) == "" {
			return name + " is not durable"
		}
	}
	if files.Exists(inSnapshot(dir, k3s.PodVolume)) {
		return "the snapshot holds a pod's volume"
	}
	store, err := n.world.Fleet.ReadSQLite(files, inSnapshot(dir, k3s.SQLiteFile))
	if err != nil || store.Find(kube.DaemonSet, longhornManager) == nil || store.Find(kube.DaemonSet, multus) == nil {
		return "the snapshot's datastore lacks the add-ons"
	}
	return ""
}

func (n *Node) checkSnapshot(invariant, doing string) {
	if flaw := n.snapshotFlaw(n.Files); flaw != "" {
		n.violate(invariant, "%s, but %s", doing, flaw)
	}
}

// checkRestored checks that /var/lib is the snapshot and nothing else (I4).
func (n *Node) checkRestored(doing string) {
	if n.Exists(k3s.EtcdDir + "/member") {
		n.violate("I4", "%s on a restore that left etcd behind", doing)
	}
	if n.ledger.noSnapshot && len(n.wounds) > 0 && !n.Exists(initializedMarker) {
		return // it has passed over a damaged one, for a first boot
	}
	dir := snapshotDir(n.Files)
	n.Walk(inSnapshot(dir, k3s.ServerDir), func(saved string) {
		if name := varLib + strings.TrimPrefix(saved, dir); n.Text(name) != n.Text(saved) || !n.Durable(name) {
			n.violate("I4", "%s on a partial restore: %s is not durably as in the snapshot", doing, name)
		}
	})
}

// auditMarkers checks that each marker on a disk has its work there too (I7).
// One that another program set in vain is passed over for as long as it stays so.
func (n *Node) auditMarkers(disk machine.Files) {
	var inherited []string
	for _, marker := range n.falseMarkers(disk) {
		if inherited = append(inherited, marker.name); !slices.Contains(n.ledger.inherited, marker.name) {
			n.violate("I7", "has the marker %s, but %s", marker.name, marker.flaw)
		}
	}
	n.ledger.inherited = inherited
}

// InheritMarkers says that the markers now on the disks are another program's.
// With the cluster marker, it has begun to act on the node's wish.
func (n *Node) InheritMarkers() {
	disk := n.Offline()
	if disk.Exists(clusterMarker) && n.Wish != nil {
		n.published(n.Wish)
		n.Config, n.ledger.invited = n.Wish, true
	}
	for _, marker := range n.falseMarkers(disk) {
		n.ledger.inherited = append(n.ledger.inherited, marker.name)
	}
}

type falseMarker struct{ name, flaw string }

// falseMarkers finds none while a node is leaving, when its markers mean nothing.
func (n *Node) falseMarkers(disk machine.Files) (found []falseMarker) {
	if disk.Exists(leavingMarker) {
		return nil
	}
	store := n.storeOnDisk(disk)
	if n.ledger.member != "" && disk.Exists(clusterMarker) { // also while it mends its etcd, they are about the cluster's
		store = nil
	}
	lacks := func(kind actions.Kind, name string) string {
		if store != nil && store.Find(kind, name) == nil {
			return fmt.Sprintf("the datastore has no %s %s", kind.Name(), name)
		}
		return ""
	}
	for _, claim := range []struct {
		marker string
		flaw   func() string
	}{
		{"/var/lib/k3s_installed_unpacked", func() string { return installFlaw(disk) }},
		{"/var/lib/multus_initialized", func() string { return lacks(kube.DaemonSet, multus) }},
		{"/var/lib/kubevirt_initialized", func() string {
			return cmp.Or(lacks(kube.KubeVirt, "kubevirt/kubevirt"), lacks(kube.CDI, "cdi"))
		}},
		{"/var/lib/longhorn_initialized", func() string { return lacks(kube.DaemonSet, longhornManager) }},
		{"/var/lib/debuguser-initialized", func() string {
			if !strings.Contains(disk.Text(userKubeconfig), "client-key-data") {
				return userKubeconfig + " is not whole"
			}
			return ""
		}},
		{initializedMarker, func() string { return n.snapshotFlaw(disk) }},
		{baseMarker, func() string {
			if store != nil && store.Find(kube.DaemonSet, longhornManager) != nil {
				return "Longhorn is still there"
			}
			return ""
		}},
	} {
		if !disk.Exists(claim.marker) {
			continue
		}
		if flaw := claim.flaw(); flaw != "" {
			found = append(found, falseMarker{claim.marker, flaw})
		}
	}
	return found
}

func installFlaw(disk machine.Files) string {
	_, version, ok := machine.ParseExecutable(disk.Text(k3sBinary))
	if !ok {
		return k3sBinary + " is not whole"
	}
	if err := k3s.Unpacked(disk, version); err != nil {
		return "k3s " + version + " is not unpacked"
	}
	return ""
}

// storeOnDisk returns the standalone datastore, or nil once the node has an
// etcd member: what a cluster holds is not one node's work.
func (n *Node) storeOnDisk(disk machine.Files) *kube.Store {
	if disk.Exists(k3s.EtcdDir+"/member/wal") || disk.Exists(k3s.SQLiteFile+".migrated") {
		return nil
	}
	store, err := n.world.Fleet.ReadSQLite(disk, k3s.SQLiteFile)
	if err != nil {
		return kube.Open(nil)
	}
	return store
}
