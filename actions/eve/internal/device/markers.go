package device

import (
	"fmt"
	"strconv"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

// Marker is a file by which cluster-init.sh remembers something. They are kept
// as it would keep them, so that EVE can be rolled back to it.
type Marker string

// The markers.
const (
	K3sUnpacked    Marker = VarLib + "/k3s_installed_unpacked"
	MultusDone     Marker = VarLib + "/multus_initialized"
	DebugUserDone  Marker = VarLib + "/debuguser-initialized"
	KubeVirtDone   Marker = VarLib + "/kubevirt_initialized"
	LonghornDone   Marker = VarLib + "/longhorn_initialized"
	LabelsDone     Marker = VarLib + "/node-labels-initialized"
	Initialized    Marker = VarLib + "/all_components_initialized"
	GatesMigrated  Marker = VarLib + "/kubevirt-feature-gates-migrated"
	AppliedVersion Marker = VarLib + "/applied-kube-version"

	ClusterMode    Marker = VarLib + "/edge-node-cluster-mode"
	Transition     Marker = VarLib + "/transition-to-cluster"
	BaseMode       Marker = VarLib + "/base-k3s-mode"
	LaterBaseMode  Marker = VarLib + "/native-kubernetes-mode"
	StorageRemoved Marker = VarLib + "/replicated-storage-uninstall-complete"
	Leaving        Marker = VarLib + "/convert-to-single-node"
	StaleLeases    Marker = VarLib + "/masterlease-cleanup-needed"
	StartupRank    Marker = VarLib + "/cluster-startup-rank"
	KubeVIPApplied Marker = VarLib + "/kubevip-applied"
	// Member is our own second word for ClusterMode, so that no etcd is taken for an operator's if that is lost.
	Member Marker = OwnDir + "/member"
	// JoinedID repeats the ID in [JoinFile], in case that is damaged.
	JoinedID      Marker = OwnDir + "/cluster-id"
	StalePassword Marker = VarLib + "/k3s-passwd-secret-stale"

	StopFlag      Marker = VarLib + "/k3s-stop"
	LaterStopFlag Marker = "/run/kube/k3s-stop"
	StartFlag     Marker = "/run/kube/k3s-start"
	// RestartFlag stands from a request for a restart, or from a stop, until k3s
	// starts. StartFlag will not do: zedkube sets that and signals k3s itself.
	RestartFlag Marker = actions.RunDir + "/k3s-restart"
)

// Has reports whether a marker is known to be set.
func (d *Device) Has(m Marker) bool { return files.Present(d.FS, string(m)) }

// Text returns a small file's content without surrounding space, or "".
func (d *Device) Text(name string) string {
	content, _ := files.Text(d.FS, name) // what cannot be read says nothing
	return content
}

// Number returns the number in a marker, or 0.
func (d *Device) Number(m Marker) int {
	n, _ := strconv.Atoi(d.Text(string(m))) // junk counts as none
	return n
}

// Sync makes all of /var/lib durable. k3s's SQLite does not do that for each write.
func (d *Device) Sync() error { return d.FS.SyncAll(VarLib) }

// Mark makes all work in /var/lib durable, and only then sets the markers.
func (d *Device) Mark(markers ...Marker) error {
	if err := d.Sync(); err != nil {
		return err
	}
	for _, m := range markers {
		if err := files.Update(d.FS, string(m), nil, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// Note sets a marker that holds a line of text, unless it holds that already.
func (d *Device) Note(m Marker, line string) error {
	return files.Update(d.FS, string(m), []byte(line+"\n"), 0o644)
}

// Unmark clears markers, durably.
func (d *Device) Unmark(markers ...Marker) error {
	for _, m := range markers {
		if err := files.Remove(d.FS, string(m)); err != nil {
			return err
		}
	}
	return nil
}

// InBaseMode reports whether the add-ons have been removed.
func (d *Device) InBaseMode() bool { return d.Has(BaseMode) || d.Has(LaterBaseMode) }

// NoteTransition marks a join as under way, with the reboots that it has had.
func (d *Device) NoteTransition(reboots int) error {
	return d.Note(Transition, fmt.Sprintf("%d %d", d.Clock.Now().Unix(), reboots))
}

// mountedFlag tells our /var/lib from the image's, which may be a mount too.
const mountedFlag = actions.RunDir + "/var-lib-mounted"

// NoteMounted says that /var/lib is the node's own for the rest of this boot.
func (d *Device) NoteMounted() error { return files.Update(d.FS, mountedFlag, nil, 0o644) }

// Mounted reports whether the markers can be believed. They also can on a node that
// EVE's own program runs.
func (d *Device) Mounted() bool {
	return d.Copied || files.Present(d.FS, mountedFlag) || d.vaultMounted()
}
