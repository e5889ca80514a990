package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	loopMajor = 7

	ext4Shutdown   = 0x8004587D // EXT4_IOC_SHUTDOWN
	ext4NoLogFlush = 2          // EXT4_GOING_FLAGS_NOLOGFLUSH
)

// Disk is the absolute path, free of symbolic links, of an ext4 image.
type Disk string

// Format creates the image as a sparse file of the given size in bytes.
func (d Disk) Format(ctx context.Context, size int64) error {
	image, err := os.OpenFile(string(d), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(image.Truncate(size), image.Close()); err != nil {
		return err
	}
	if out, err := exec.CommandContext(ctx, "mkfs.ext4", "-q", "-F", "-m0", string(d)).CombinedOutput(); err != nil {
		return fmt.Errorf("format %s: %w: %s", d, err, out)
	}
	return nil
}

// mount attaches the image to a loop device that frees itself on unmount.
func (d Disk) mount(target string) error {
	loop, err := d.attach()
	if err != nil {
		return fmt.Errorf("attach %s to a loop device: %w", d, err)
	}
	defer loop.Close()
	// Without auto_da_alloc, ext4 no longer rescues a rename that lacks its fsync.
	return mount(loop.Name(), target, "ext4", 0, "noauto_da_alloc")
}

func (d Disk) attach() (*os.File, error) {
	image, err := os.OpenFile(string(d), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer image.Close()
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer control.Close()

	config := unix.LoopConfig{Fd: uint32(image.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
	for {
		free, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		loop, err := os.OpenFile(fmt.Sprintf("/dev/loop%d", free), os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		if err = unix.IoctlLoopConfigure(int(loop.Fd()), &config); err == nil {
			return loop, nil
		}
		loop.Close()
		if !errors.Is(err, unix.EBUSY) { // busy: someone else took it first
			return nil, err
		}
	}
}

// AwaitRelease waits until no loop device holds the image.
func (d Disk) AwaitRelease(ctx context.Context) error {
	return retry(ctx, func() error {
		files, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
		for _, file := range files {
			if backing, _ := os.ReadFile(file); strings.TrimSuffix(string(backing), "\n") == string(d) {
				return fmt.Errorf("%s is still attached: see %s", d, file)
			}
		}
		return nil
	})
}

// dropUnsynced stops the filesystem mounted at dir without flushing anything.
//
// The same ioctl on any other ext4 directory would shut down a disk of the
// host, so the very descriptor it is sent on must prove to be on this image.
func (d Disk) dropUnsynced(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := d.holds(f); err != nil {
		return fmt.Errorf("refusing to shut down the filesystem of %s: %w", dir, err)
	}
	if err := unix.IoctlSetPointerInt(int(f.Fd()), ext4Shutdown, ext4NoLogFlush); err != nil {
		return fmt.Errorf("shut down the filesystem of %s: %w", dir, err)
	}
	return nil
}

// holds returns nil only if f is on a loop device backed by this image.
func (d Disk) holds(f *os.File) error {
	var file, device, image unix.Stat_t
	if err := unix.Fstat(int(f.Fd()), &file); err != nil {
		return err
	}
	if unix.Major(file.Dev) != loopMajor {
		return errors.New("it is not on a loop device")
	}
	link, err := os.Readlink(fmt.Sprintf("/sys/dev/block/%d:%d", loopMajor, unix.Minor(file.Dev)))
	if err != nil {
		return err
	}
	loop, err := os.Open("/dev/" + filepath.Base(link))
	if err != nil {
		return err
	}
	defer loop.Close()
	status, err := unix.IoctlLoopGetStatus64(int(loop.Fd()))
	if err = errors.Join(err, unix.Fstat(int(loop.Fd()), &device), unix.Stat(string(d), &image)); err != nil {
		return err
	}
	if device.Rdev != file.Dev || status.Device != image.Dev || status.Inode != image.Ino {
		return fmt.Errorf("%s is not backed by %s", loop.Name(), d)
	}
	return nil
}
