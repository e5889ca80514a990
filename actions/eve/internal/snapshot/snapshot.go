// Package snapshot keeps the copy of /var/lib that a node returns to when it
// leaves a cluster.
package snapshot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	// Dir is where a snapshot is taken to.
	Dir = device.Vault + "/kube-save-var-lib"
	// OlderDir is where EVE put it until April 2026. One found there stays there.
	OlderDir = "/persist/kube-save-var-lib"

	draftDir = Dir + ".tmp"
	// binaryDir outlasts a return with no snapshot, so that no download is needed.
	binaryDir = device.VarLib + "/k3s"
	lostFound = device.VarLib + "/lost+found"
)

// Snapshot is a usable copy. The zero value is none.
type Snapshot struct {
	Dir string
	// Whole is false for one by EVE's Go daemon, which holds only k3s's identity
	// and datastore, and is copied over the live tree.
	Whole bool
}

// essentials are what a standalone k3s cannot do without.
func essentials() []string {
	return []string{
		device.SQLiteFile, device.TokenFile, device.TLSDir + "/server-ca.crt", device.TLSDir + "/server-ca.key",
	}
}

// Compared lists the files of /var/lib whose sizes are compared with the snapshot's.
func Compared() []string { return append(essentials(), actions.K3sBinary) }

// CopyOf returns the snapshot's path for one in /var/lib.
func (s Snapshot) CopyOf(live string) string { return s.Dir + strings.TrimPrefix(live, device.VarLib) }

// Find returns the snapshot. cluster-init.sh does not take its own atomically,
// nor move it so: one without a datastore counts as none, and one that lacks
// more is the last choice. An error means that it is not known.
func Find(fsys actions.FS) (found Snapshot, err error) {
	for _, dir := range []string{Dir, OlderDir} {
		s := Snapshot{Dir: dir}
		size, err := sizeOf(fsys, s.CopyOf(device.SQLiteFile))
		if err != nil {
			return Snapshot{}, err
		}
		if size == 0 || found.Dir != "" && (found.Check(fsys) == nil || s.Check(fsys) != nil) {
			continue
		}
		if s.Whole, err = files.Exists(fsys, s.CopyOf(actions.K3sBinary)); err != nil {
			return Snapshot{}, err
		}
		found = s
	}
	return found, nil
}

// Ahead reports whether the snapshot has more of some essential file than
// /var/lib. That is so after a restore which was cut short, or the loss of /var/lib.
func (s Snapshot) Ahead(fsys actions.FS) (bool, error) {
	if s.Dir == "" {
		return false, nil
	}
	for _, name := range Compared() {
		saved, savedErr := sizeOf(fsys, s.CopyOf(name))
		live, liveErr := sizeOf(fsys, name)
		if err := errors.Join(savedErr, liveErr); err != nil {
			return false, err
		}
		if saved > 0 && live == 0 || name == device.SQLiteFile && live < saved {
			return true, nil
		}
	}
	return false, nil
}

// Check says what is wrong with the snapshot, without changing anything.
func (s Snapshot) Check(fsys actions.FS) error {
	for _, name := range essentials() {
		if size, err := sizeOf(fsys, s.CopyOf(name)); err != nil {
			return err
		} else if size == 0 {
			return fmt.Errorf("%s is missing or empty", s.CopyOf(name))
		}
	}
	return nil
}

func sizeOf(fsys actions.FS, name string) (int64, error) {
	info, err := fsys.Stat(name)
	if err != nil {
		return 0, files.IgnoreMissing(err)
	}
	return info.Size(), nil
}

// Steps implements [actions.Snapshotter]. k3s must be stopped for all of them.
type Steps struct{ *device.Device }

// TakeSnapshot builds the copy beside its place, publishes it by rename, and
// then marks first boot as finished.
func (s Steps) TakeSnapshot(ctx context.Context) error {
	if err := files.Remove(s.FS, draftDir); err != nil {
		return err
	}
	actions.Waiting(ctx, "the copy of /var/lib")
	if err := files.Copy(ctx, s.FS, device.VarLib, draftDir, lostFound, string(device.LabelsDone), string(device.StopFlag)); err != nil {
		return errors.Join(err, files.Remove(s.FS, draftDir)) // on a full disk, give the room back
	}
	// Only a first boot that is being repeated finds one here. It goes by rename,
	// so that a cut leaves no part of it to be taken for a whole.
	if files.Present(s.FS, Dir) {
		if err := errors.Join(files.Remove(s.FS, Dir+".old"), files.Rename(s.FS, Dir, Dir+".old")); err != nil {
			return err
		}
	}
	if err := files.Rename(s.FS, draftDir, Dir); err != nil {
		return err
	}
	if err := files.Remove(s.FS, Dir+".old"); err != nil {
		return err
	}
	return s.Mark(device.LabelsDone, device.Initialized)
}

// RestoreSnapshot replaces /var/lib, but for the marker that asks for this. With
// no snapshot it leaves a blank node. A usable snapshot is only read.
func (s Steps) RestoreSnapshot(ctx context.Context) error {
	if asked, err := files.Exists(s.FS, string(device.Leaving)); !asked {
		return errors.Join(fmt.Errorf("will not restore without %s", device.Leaving), err)
	}
	return s.restore(ctx)
}

// FinishRestore restores a /var/lib that has nothing left to lose.
func (s Steps) FinishRestore(ctx context.Context) error {
	if done, err := files.Exists(s.FS, string(device.Initialized)); done || err != nil {
		return err
	}
	return s.restore(ctx)
}

func (s Steps) restore(ctx context.Context) error {
	saved, err := s.openable()
	if err != nil {
		return err
	}
	// Markers go before their work does, and come back after it.
	markers := []device.Marker{device.Initialized, device.MultusDone, device.DebugUserDone, device.KubeVirtDone, device.LonghornDone}
	if saved.Whole {
		markers = append(markers, device.K3sUnpacked)
	}
	if err := s.Unmark(markers...); err != nil {
		return err
	}
	actions.Waiting(ctx, "the copy of the snapshot")
	switch {
	case saved.Dir == "":
		return files.Empty(s.FS, device.VarLib, string(device.Leaving), lostFound, binaryDir)
	case saved.Whole:
		err = files.Empty(s.FS, device.VarLib, string(device.Leaving), lostFound)
	default:
		err = s.clearForOverlay()
	}
	if err != nil {
		return err
	}
	// The script could begin a conversion before it had taken its copy.
	skip := []string{saved.CopyOf(device.EtcdDir + "/member")}
	for _, m := range append(clusterMarkers(), markers...) {
		skip = append(skip, saved.CopyOf(string(m)))
	}
	if err := files.Copy(ctx, s.FS, saved.Dir, device.VarLib, skip...); err != nil {
		return err
	}
	markers = slices.DeleteFunc(markers[1:], func(m device.Marker) bool {
		// A snapshot that is not whole has the debug user's marker without the kubeconfig.
		hollow := m == device.DebugUserDone && !files.Present(s.FS, actions.DebugKubeconfigFile)
		return hollow || !files.Present(s.FS, saved.CopyOf(string(m)))
	})
	return s.Mark(append(markers, device.Initialized)...)
}

// openable is [Find] that sets aside a copy with no key to its datastore.
func (s Steps) openable() (Snapshot, error) {
	saved, err := Find(s.FS)
	if err != nil || saved.Dir == "" {
		return saved, err
	}
	token, tokenErr := sizeOf(s.FS, saved.CopyOf(device.TokenFile))
	passwd, passwdErr := sizeOf(s.FS, saved.CopyOf(device.CredDir+"/passwd"))
	if err := errors.Join(tokenErr, passwdErr); err != nil || token+passwd > 0 {
		return saved, err
	}
	aside := saved.Dir + ".incomplete"
	if err := errors.Join(files.Remove(s.FS, aside), files.Rename(s.FS, saved.Dir, aside)); err != nil {
		return saved, err
	}
	return s.openable()
}

func clusterMarkers() []device.Marker {
	return []device.Marker{
		device.ClusterMode, device.Transition, device.BaseMode, device.LaterBaseMode, device.StorageRemoved,
		device.StaleLeases, device.StartupRank, device.KubeVIPApplied,
	}
}

// clearForOverlay removes all that is the cluster's, and keeps the programs. A
// WAL that was left beside the saved datastore would corrupt it.
func (s Steps) clearForOverlay() error {
	return errors.Join(
		files.Remove(s.FS, device.DBDir, device.TLSDir, device.CredDir, device.OwnDir,
			device.RegistrationCopy, device.SavedNodePassword, actions.DebugKubeconfigFile),
		s.Unmark(append(clusterMarkers(), device.AppliedVersion, device.GatesMigrated)...))
}
