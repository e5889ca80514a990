package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"syscall"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/aside"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/k3s"
)

const unreadablePatience = 30 * time.Minute

// RestoreSnapshot implements [actions.Snapshotter]. It sets /var/lib aside, but for
// the marker that asks for this, and copies the snapshot there. With none that can
// be used it leaves a blank node. k3s must be stopped.
func (s Steps) RestoreSnapshot(ctx context.Context) error {
	entry, err := s.LeaveEntry()
	if err != nil {
		return fmt.Errorf("will not restore without the marker: %w", err)
	}
	return s.restore(ctx, entry)
}

// FinishRestore implements [actions.Snapshotter], for a /var/lib that lacks what
// the snapshot has.
func (s Steps) FinishRestore(ctx context.Context) error {
	if done, err := files.Exists(s.FS, string(device.Initialized)); done || err != nil {
		return err
	}
	entry := s.Holding(actions.AsideRepair, "what was left of /var/lib")
	entry.Occasion, entry.Damaged = s.Memory().BootID, true
	if saved, _ := Find(s.FS); saved.Dir != "" && !s.Memory().Formed { // a member's writes live on with its peers
		if info, err := s.FS.Stat(saved.CopyOf(k3s.SQLiteFile)); err == nil {
			entry.LostSince = info.ModTime()
		}
	}
	return s.restore(ctx, entry)
}

// RejectSnapshot implements [actions.SnapshotKeeper]. It leaves a blank node.
func (s Steps) RejectSnapshot(ctx context.Context) error {
	if err := s.setAside(ctx, actions.Aside{About: "a snapshot that k3s does not start on"}, Dir, OlderDir); err != nil {
		return err
	}
	entry := s.Holding(actions.AsideRepair, "the copy of a snapshot that k3s does not start on")
	entry.Occasion, entry.Damaged = "rejected in "+s.Memory().BootID, true
	return s.restore(ctx, entry)
}

func (s Steps) restore(ctx context.Context, replaced actions.Aside) error {
	actions.Waiting(ctx, "the check of the snapshot")
	saved, err := s.usable(ctx)
	if err != nil {
		return err
	}
	actions.Waiting(ctx, "/var/lib to be set aside")
	order := aside.Order{Aside: replaced, Move: []string{device.VarLib + "/"}}
	if saved.Dir == "" {
		order.Copy = []string{binaryDir}
	} else if !saved.Whole {
		order.Move, order.Copy = nil, order.Move
	}
	if err := s.Aside().Put(ctx, order); err != nil {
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
		return files.Empty(s.FS, device.VarLib, string(device.Leaving), device.LostFound, binaryDir)
	case saved.Whole: // an earlier attempt may have left a part of its copy
		err = files.Empty(s.FS, device.VarLib, string(device.Leaving), device.LostFound)
	default:
		err = s.clearForOverlay()
	}
	if err != nil {
		return err
	}
	return s.copyBack(ctx, saved, markers)
}

func (s Steps) copyBack(ctx context.Context, saved Snapshot, markers []device.Marker) error {
	// The script could begin a conversion before it had taken its copy.
	skip := []string{saved.CopyOf(k3s.EtcdDir + "/member"), saved.CopyOf(ownSeal), saved.CopyOf(lateSeal)}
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

// usable is [Find] that sets aside a snapshot which is damaged or too old.
func (s Steps) usable(ctx context.Context) (Snapshot, error) {
	saved, err := Find(s.FS)
	if err != nil || saved.Dir == "" {
		return saved, err
	}
	var entry actions.Aside
	switch taken, err := s.examine(ctx, saved); {
	case errors.Is(err, ErrDamaged):
		entry = actions.Aside{About: "a snapshot that was not used, since " + err.Error(), Damaged: true}
	case err != nil:
		return saved, err
	case s.wantedK3s(saved, taken).Minor() > taken.Minor()+1 && taken != "":
		entry = actions.Aside{About: fmt.Sprintf("a snapshot of k3s %s, which is too old for %s", taken, s.wantedK3s(saved, taken))}
	default:
		return saved, nil
	}
	if err := s.setAside(ctx, entry, saved.Dir); err != nil {
		return saved, err
	}
	return s.usable(ctx)
}

// examine returns the release that wrote a snapshot, if that is known.
func (s Steps) examine(ctx context.Context, saved Snapshot) (actions.K3sVersion, error) {
	if err := s.verify(ctx, saved); err != nil {
		return "", err
	}
	token, tokenErr := sizeOf(s.FS, saved.CopyOf(k3s.TokenFile))
	passwd, passwdErr := sizeOf(s.FS, saved.CopyOf(k3s.CredDir+"/passwd"))
	if err := errors.Join(tokenErr, passwdErr); err != nil {
		return "", err
	} else if token+passwd == 0 {
		return "", fmt.Errorf("%w: it has no key to its datastore", ErrDamaged)
	}
	if !saved.Whole {
		return actions.K3sVersion(s.Text(device.InitialVersionFile)), nil
	}
	version, err := s.K3s.AskVersion(ctx, saved.CopyOf(actions.EVEK3sBinary))
	if err != nil && ctx.Err() == nil && !saved.Proven(s.FS) {
		return "", nil // its trial will tell
	}
	return version, err
}

// verify takes a file that cannot be read for damaged, once that has lasted and the
// disk works otherwise. It is how ZFS reports a wrong checksum.
func (s Steps) verify(ctx context.Context, saved Snapshot) error {
	for began := s.Clock.Uptime(); ; {
		_, err := saved.Verify(ctx, s.FS)
		if !errors.Is(err, syscall.EIO) && !errors.Is(err, fs.ErrPermission) {
			return err
		}
		if s.Clock.Uptime()-began >= unreadablePatience {
			return cmp.Or(s.FS.SyncAll(saved.Dir), fmt.Errorf("%w: %w", ErrDamaged, err))
		}
		actions.Waiting(ctx, fmt.Sprintf("the snapshot to be readable (%v)", err))
		if err := actions.Sleep(ctx, s.Clock, unreadablePatience/10); err != nil {
			return err
		}
	}
}

// wantedK3s returns the release that the node would run on a snapshot.
func (s Steps) wantedK3s(saved Snapshot, taken actions.K3sVersion) actions.K3sVersion {
	if installed, _ := device.Layout().Noted(s.FS); !saved.Whole && installed != "" {
		return installed // it keeps its binary
	}
	wanted, _ := s.K3s.Wanted(taken) // an unusable setting counts as none
	return wanted
}

func clusterMarkers() []device.Marker {
	return []device.Marker{
		device.ClusterMode, device.Transition, device.BaseMode, device.LaterBaseMode, device.StorageRemoved,
		device.StaleLeases, device.StartupRank, device.KubeVIPApplied, device.AddOnsMissing,
	}
}

// clearForOverlay removes all that is the cluster's, and keeps the programs. A
// WAL that was left beside the saved datastore would corrupt it.
func (s Steps) clearForOverlay() error {
	return errors.Join(
		files.Remove(s.FS, k3s.DBDir, k3s.TLSDir, k3s.CredDir, device.RegistrationCopy, device.SavedNodePassword, actions.DebugKubeconfigFile),
		files.Empty(s.FS, device.OwnDir, device.InstalledNote),
		s.Unmark(append(clusterMarkers(), device.AppliedVersion, device.GatesMigrated)...))
}
