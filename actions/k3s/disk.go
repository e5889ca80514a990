package k3s

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"syscall"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
)

// leastRoom is the free space below which a disk counts as full.
const leastRoom = 64 << 20

// volumes names each file system that the node needs.
func (s *Steps) volumes() []string {
	return append([]string{s.Layout.Volume}, s.Layout.OtherVolumes...)
}

// diskTrouble returns the first volume that is read-only, cannot be read, or has less room
// than this, with the system's error for that. It writes nothing.
func (s *Steps) diskTrouble(room uint64) (volume string, err error) {
	var full string
	for _, dir := range s.volumes() {
		switch space, err := s.FS.Space(dir); {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return dir, err
		case space.ReadOnly:
			return dir, syscall.EROFS
		case space.Free < room:
			full = cmp.Or(full, dir)
		}
	}
	if _, err := files.Read(s.FS, s.Layout.VersionNote, 4096); errors.Is(err, syscall.EIO) {
		return s.Layout.Volume, err
	} else if full != "" {
		return full, syscall.ENOSPC
	}
	return "", nil
}

// provenDiskTrouble is diskTrouble that also tries a write, since a failing disk can still
// be read from the cache. It is for when something else has failed.
func (s *Steps) provenDiskTrouble(room uint64) (volume string, err error) {
	if volume, err = s.diskTrouble(room); err != nil {
		return volume, err
	}
	for _, dir := range s.volumes() {
		if probe := path.Join(dir, ".nodefsm-probe"); files.Present(s.FS, dir) {
			if err := cmp.Or(files.Write(s.FS, probe, []byte("probe\n"), 0o600), files.Remove(s.FS, probe)); err != nil {
				return dir, err
			}
		}
	}
	return "", nil
}

// diskFault completes "waiting for" if a disk fails, is read-only or is full.
func (s *Steps) diskFault() error { return awaitedDisk(s.diskTrouble(leastRoom)) }

func awaitedDisk(volume string, trouble error) error {
	switch {
	case trouble == nil:
		return nil
	case errors.Is(trouble, syscall.ENOSPC):
		return actions.DiskFull.Errorf("room in %s (no space left)", volume)
	}
	return fmt.Errorf("a disk that works (%s: %w)", volume, trouble)
}

// diskCause explains a failure by the trouble of a disk, or is zero if there is none.
func diskCause(volume string, trouble error) cause {
	switch {
	case trouble == nil:
		return cause{}
	case errors.Is(trouble, syscall.ENOSPC):
		return cause{lasting: true, remedy: actions.DiskFull, text: "the disk is full: no space left in " + volume}
	}
	return cause{remedy: actions.DiskFailing, text: fmt.Sprintf("the disk of %s fails: %v", volume, trouble)}
}

// diskProblem names a disk in trouble, whether or not anything has failed on it yet.
func (s *Steps) diskProblem() error {
	volume, trouble := s.diskTrouble(leastRoom)
	if trouble == nil || s.Copy {
		return nil
	}
	return input.Remediable(actions.RemedyOf(trouble), volume, "its disk cannot be used: %v", trouble)
}
