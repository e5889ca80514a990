package device

import (
	"slices"

	"github.com/nodefsm/nodefsm/actions/files"
)

// vaultMounted reports whether /var/lib is mounted from the vault, by whomever.
// On ZFS that is a file system of its own, with a lost+found.
func (d *Device) vaultMounted() bool {
	mounted, mountedErr := d.FS.Inode(VarLib)
	source, sourceErr := d.FS.Inode(Ext4Root)
	if bound := mountedErr == nil && sourceErr == nil && source.Number == mounted.Number; !bound && !files.Present(d.FS, VarLib+"/lost+found") {
		return false
	}
	mounts, _ := d.FS.MountPoints() // what cannot be told is not mounted
	return slices.Contains(mounts, VarLib)
}
