package actions

import (
	"io/fs"
	"time"

	"github.com/spf13/afero"
)

// FS is a POSIX file system: [afero.Fs] with links, owners, extended attributes
// and mounts. Paths are absolute and use slashes.
//
// Nothing written is durable until it is synced: a file's content by Sync on
// the open file, a new, renamed or removed name by Sync on its open directory,
// or everything by SyncAll.
type FS interface {
	afero.Fs
	// Lstat is Stat that does not follow a final symbolic link.
	Lstat(name string) (fs.FileInfo, error)
	// Symlink makes name a symbolic link to target.
	Symlink(target, name string) error
	// Readlink returns the target of a symbolic link.
	Readlink(name string) (string, error)
	// Link makes name a hard link to existing.
	Link(existing, name string) error
	// Mknod makes a FIFO, socket or device node, as the type bits of mode say.
	Mknod(name string, mode fs.FileMode, device uint64) error
	// Inode describes name, not following a final symbolic link.
	Inode(name string) (Inode, error)
	// SetInode gives name the owner, permissions, extended attributes and
	// modification time of like, not following a final symbolic link.
	SetInode(name string, like Inode) error
	// SyncAll makes durable all of the file system that holds dir.
	SyncAll(dir string) error
	// MountPoints lists every mount point, bind mounts included.
	MountPoints() ([]string, error)
	// Space returns the capacity of the file system that holds dir.
	Space(dir string) (Space, error)
}

// Inode is what a faithful copy preserves besides content.
type Inode struct {
	// Number identifies the file within its file system, and Links counts its names.
	Number, Links uint64
	Mode          fs.FileMode
	UID, GID      int
	ModTime       time.Time
	// Device is the number of a device node.
	Device uint64
	Xattrs map[string][]byte
}

// Space is the capacity of a file system, in bytes.
type Space struct {
	Free, Total uint64
	// ReadOnly is also set if the kernel has stopped writing to it after an error.
	ReadOnly bool
}
