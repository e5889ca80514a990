package system

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/nodefsm/nodefsm/actions"
)

func (f files) Mknod(name string, mode fs.FileMode, device uint64) error {
	return f.change(name, noFollow, func(host string) error {
		var kind uint32
		switch mode.Type() {
		case fs.ModeNamedPipe:
			kind = unix.S_IFIFO
		case fs.ModeSocket:
			kind = unix.S_IFSOCK
		case fs.ModeDevice:
			kind = unix.S_IFBLK
		case fs.ModeDevice | fs.ModeCharDevice, fs.ModeCharDevice:
			kind = unix.S_IFCHR
		default:
			return pathError("mknod", host, unix.EINVAL)
		}
		return pathError("mknod", host, unix.Mknod(host, kind|uint32(mode.Perm()), int(device)))
	})
}

func (f files) Inode(name string) (actions.Inode, error) {
	return query(f, name, noFollow, func(host string) (actions.Inode, error) {
		info, err := os.Lstat(host)
		if err != nil {
			return actions.Inode{}, err
		}
		stat := info.Sys().(*syscall.Stat_t)
		xattrs, err := readXattrs(host)
		return actions.Inode{
			Number:  stat.Ino,
			Links:   uint64(stat.Nlink), //nolint:unconvert // 32 bits on arm64
			Mode:    info.Mode(),
			UID:     int(stat.Uid),
			GID:     int(stat.Gid),
			ModTime: info.ModTime(),
			Device:  stat.Rdev,
			Xattrs:  xattrs,
		}, err
	})
}

func (f files) SetInode(name string, like actions.Inode) error {
	return f.change(name, noFollow, func(host string) error {
		info, err := os.Lstat(host)
		if err != nil {
			return err
		}
		// The owner comes first: changing it clears set-ID bits and capabilities.
		if err := os.Lchown(host, like.UID, like.GID); err != nil {
			return err
		}
		if err := writeXattrs(host, like.Xattrs); err != nil {
			return err
		}
		if info.Mode().Type() != fs.ModeSymlink {
			if err := os.Chmod(host, like.Mode); err != nil {
				return err
			}
		}
		mtime, err := unix.TimeToTimespec(like.ModTime)
		if err == nil {
			times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, mtime}
			err = unix.UtimesNanoAt(unix.AT_FDCWD, host, times, unix.AT_SYMLINK_NOFOLLOW)
		}
		return pathError("set the time of", host, err)
	})
}

func readXattrs(host string) (map[string][]byte, error) {
	list, err := readSized(func(buf []byte) (int, error) { return unix.Llistxattr(host, buf) })
	if errors.Is(err, unix.ENOTSUP) {
		return nil, nil
	}
	if err != nil || len(list) == 0 {
		return nil, pathError("list the attributes of", host, err)
	}
	xattrs := map[string][]byte{}
	for key := range strings.SplitSeq(strings.TrimSuffix(string(list), "\x00"), "\x00") {
		xattrs[key], err = readSized(func(buf []byte) (int, error) { return unix.Lgetxattr(host, key, buf) })
		if err != nil {
			return nil, pathError("read attribute "+key+" of", host, err)
		}
	}
	return xattrs, nil
}

func writeXattrs(host string, xattrs map[string][]byte) error {
	for key, value := range xattrs {
		if err := unix.Lsetxattr(host, key, value, 0); err != nil {
			return pathError("set attribute "+key+" of", host, err)
		}
	}
	return nil
}

// readSized makes a system call that, given no buffer, tells the size it needs.
func readSized(call func([]byte) (int, error)) ([]byte, error) {
	size, err := call(nil)
	if err != nil || size == 0 {
		return []byte{}, err
	}
	buf := make([]byte, size)
	if size, err = call(buf); err != nil {
		return nil, err
	}
	return buf[:size], nil
}
