package system

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Lock takes an exclusive lock on path, creating the file and its directory if
// need be. If the lock is taken, Lock fails at once and names the holder. The
// lock lasts until it is closed or the process ends, and no child inherits it.
// The caller must keep the result reachable for that long.
func Lock(path string) (io.Closer, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		defer file.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, fmt.Errorf("%s is locked by %s", path, holder(file))
		}
		return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
	}
	// The PID only improves a message, so a full disk must not cost the lock.
	_ = file.Truncate(0)
	_, _ = fmt.Fprintln(file, os.Getpid())
	return lock{file}, nil
}

func holder(file io.Reader) string {
	var pid int
	if _, err := fmt.Fscan(file, &pid); err != nil {
		return "another process"
	}
	return fmt.Sprintf("process %d", pid)
}

type lock struct{ file *os.File }

// Close unlocks explicitly: a child between fork and exec shares the open file.
func (l lock) Close() error {
	return errors.Join(unix.Flock(int(l.file.Fd()), unix.LOCK_UN), l.file.Close())
}
