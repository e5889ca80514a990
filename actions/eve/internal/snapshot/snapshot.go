// Package snapshot keeps the copy of /var/lib that a node returns to when it
// leaves a cluster.
package snapshot

import (
	"errors"
	"fmt"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/k3s"
)

const (
	// Dir is where a snapshot is taken to.
	Dir = device.SnapshotDir
	// OlderDir is where EVE put it until April 2026, outside the vault.
	OlderDir = "/persist/kube-save-var-lib"

	draftDir = Dir + ".tmp"
	// binaryDir outlasts a return with no snapshot, so that no download is needed.
	binaryDir = device.VarLib + "/k3s"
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
		k3s.SQLiteFile, k3s.TokenFile, k3s.TLSDir + "/server-ca.crt", k3s.TLSDir + "/server-ca.key",
	}
}

// Compared lists the files of /var/lib whose sizes are compared with the snapshot's.
func Compared() []string { return append(essentials(), actions.EVEK3sBinary) }

// CopyOf returns the snapshot's path for one in /var/lib.
func (s Snapshot) CopyOf(live string) string { return s.Dir + strings.TrimPrefix(live, device.VarLib) }

// Find returns the snapshot. cluster-init.sh does not take its own atomically,
// nor move it so: one without a datastore counts as none, and one that lacks
// more is the last choice. An error means that it is not known.
func Find(fsys actions.FS) (found Snapshot, err error) {
	for _, dir := range []string{Dir, OlderDir} {
		s := Snapshot{Dir: dir}
		size, err := sizeOf(fsys, s.CopyOf(k3s.SQLiteFile))
		if err != nil {
			return Snapshot{}, err
		}
		if size == 0 || found.Dir != "" && (found.Check(fsys) == nil || s.Check(fsys) != nil) {
			continue
		}
		if s.Whole, err = files.Exists(fsys, s.CopyOf(actions.EVEK3sBinary)); err != nil {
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
	// A datastore that has been in use since the snapshot can have much of its content in its log.
	inUse := files.Present(fsys, k3s.SQLiteFile+"-wal") && !files.Present(fsys, s.CopyOf(k3s.SQLiteFile)+"-wal")
	for _, name := range Compared() {
		saved, savedErr := sizeOf(fsys, s.CopyOf(name))
		live, liveErr := sizeOf(fsys, name)
		if err := errors.Join(savedErr, liveErr); err != nil {
			return false, err
		}
		if saved > 0 && live == 0 || name == k3s.SQLiteFile && live < saved && !inUse {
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
	info, err := fsys.Lstat(name)
	if err != nil {
		return 0, files.IgnoreMissing(err)
	}
	return info.Size(), nil
}

// Steps implements [actions.Snapshotter] and [actions.SnapshotKeeper].
type Steps struct {
	*device.Device
	K3s *k3s.Steps
}
