// Package disks mounts a cloud node's extra disks, and formats those that are blank.
package disks

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

// blankBytes is how much of a disk without a signature must be zero.
const blankBytes = 1 << 20

// Disk is a device and where it belongs.
type Disk struct{ Device, Dir string }

// LocalSSDs lists GCE's local SSDs, whether SCSI or NVMe.
func LocalSSDs(fsys actions.FS) ([]Disk, error) {
	devices, err := files.List(fsys, "/dev/disk/by-id")
	pattern := regexp.MustCompile(`/google-local-(nvme-)?ssd-(\d+)$`)
	var ssds []Disk
	for _, device := range devices {
		if m := pattern.FindStringSubmatch(device); m != nil {
			ssds = append(ssds, Disk{Device: device, Dir: "/mnt/disks/ssd" + m[2]})
		}
	}
	return ssds, err
}

// Mount mounts the disk unless something is mounted in its place already.
func (d Disk) Mount(ctx context.Context, host actions.Host) error {
	mounts, err := host.FS.MountPoints()
	if err != nil || slices.Contains(mounts, d.Dir) {
		return err
	}
	if err := d.formatIfBlank(ctx, host); err != nil {
		return fmt.Errorf("%s: %w", d.Device, err)
	}
	if err := files.MakeDir(host.FS, d.Dir); err != nil {
		return err
	}
	_, err = host.Launcher.Run(ctx, actions.Command{Path: "mount", Args: []string{"-o", "discard", d.Device, d.Dir}})
	return err
}

func (d Disk) formatIfBlank(ctx context.Context, host actions.Host) error {
	// An interrupted mkfs leaves data without a signature. This says that it is ours.
	begun := path.Join(path.Dir(d.Dir), ".formatting-"+path.Base(d.Device))
	// blkid finds nothing on a disk that it cannot read, so that is ruled out first.
	zero, err := startsWithZeros(host.FS, d.Device)
	if err != nil {
		return err
	}
	_, err = host.Launcher.Run(ctx, actions.Command{Path: "blkid", Args: []string{"-p", d.Device}})
	if err == nil {
		return files.Remove(host.FS, begun)
	}
	if exit, ok := errors.AsType[*actions.ExitError](err); !ok || exit.Code != 2 || exit.Stderr != "" {
		return err
	}
	if !zero && !files.Present(host.FS, begun) {
		return errors.New("holds data but no known file system, so it is not formatted; repair it or wipe it")
	}
	if err := files.Write(host.FS, begun, nil, 0o644); err != nil {
		return err
	}
	if _, err := host.Launcher.Run(ctx, actions.Command{Path: "mkfs.ext4", Args: []string{"-q", "-F", "-m0", d.Device}}); err != nil {
		return err
	}
	return files.Remove(host.FS, begun)
}

func startsWithZeros(fsys actions.FS, device string) (bool, error) {
	f, err := fsys.Open(device)
	if err != nil {
		return false, err
	}
	defer f.Close()
	start, err := io.ReadAll(io.LimitReader(f, blankBytes))
	return !slices.ContainsFunc(start, func(b byte) bool { return b != 0 }), err
}
