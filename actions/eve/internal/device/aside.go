package device

import (
	"strings"

	"github.com/nodefsm/nodefsm/actions/internal/aside"
)

const (
	// AsideDir holds all that the node has replaced.
	AsideDir = VaultDir + "/aside"
	// LostFound belongs to the file system of /var/lib, where that has its own.
	LostFound = VarLib + "/lost+found"
)

// Aside returns the one place for what the node replaces.
func (d *Device) Aside() *aside.Place {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.aside == nil {
		d.aside = &aside.Place{FS: d.FS, Clock: d.Clock, Dir: AsideDir, Fixed: []string{LostFound, string(Leaving)}, Direct: d.inVault}
	}
	return d.aside
}

// inVault returns the name that a file of /var/lib has behind its bind mount. On
// ZFS there is none.
func (d *Device) inVault(name string) string {
	rest, below := strings.CutPrefix(name, VarLib+"/")
	if !below || d.Text(PersistTypeFile) != "ext4" {
		return name
	}
	mounted, err := d.FS.Inode(VarLib)
	if source, sourceErr := d.FS.Inode(Ext4Root); err != nil || sourceErr != nil || source.Number != mounted.Number {
		return name
	}
	return Ext4Root + "/" + rest
}
