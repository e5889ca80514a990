package sqlite

import (
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// inUseByte is the byte of an index that every connection keeps locked.
const inUseByte = 128

// leftIndex returns the start of a database's index, if there is one and nobody uses it.
func leftIndex(file string) []byte {
	dir, err := lockDir(file, unix.LOCK_EX|unix.LOCK_NB)
	if err != nil {
		return nil
	}
	defer dir.Close()
	index, err := os.Open(file + "-shm")
	if err != nil {
		return nil
	}
	defer index.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: inUseByte, Len: 1}
	if err := unix.FcntlFlock(index.Fd(), unix.F_OFD_GETLK, &lock); err != nil || lock.Type != unix.F_UNLCK {
		return nil
	}
	start, _ := io.ReadAll(io.LimitReader(index, 2*indexHeaderSize)) // SQLite can do without an index
	return start
}

// guardIndex keeps [leftIndex] from a database until the result is closed. A process that
// closes a file loses all its locks on it, and so would a connection's.
func guardIndex(file string) (io.Closer, error) { return lockDir(file, unix.LOCK_SH) }

func lockDir(file string, how int) (*os.File, error) {
	dir, err := os.Open(filepath.Dir(file))
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(dir.Fd()), how); err != nil {
		dir.Close()
		return nil, &os.PathError{Op: "lock", Path: dir.Name(), Err: err}
	}
	return dir, nil
}
