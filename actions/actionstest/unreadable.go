package actionstest

import "syscall"

// Spoil makes one file unreadable while its volume works. With [syscall.EIO], as from a
// bad block, reads fail until the file is emptied. With any other error it cannot be
// opened. Either way it can still be renamed, replaced and removed.
func (f *FS) Spoil(name string, errno syscall.Errno) error {
	p, err := f.existing(name, true)
	if err == nil {
		p.node.spoilt = errno
	}
	return pathError("spoil", name, err)
}

func (n *inode) refusesOpen() bool { return n.spoilt != 0 && n.spoilt != syscall.EIO }
