package eve

import (
	"cmp"
	"io/fs"
	"strings"

	"github.com/spf13/afero"
	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
)

// ObserveCopy looks at a copy of a node's files, using only the host's file
// system, clock and architecture. If the copy has nothing in /var/lib, the
// directory of the vault that would be mounted there stands for it.
func ObserveCopy(host actions.Host, settings actions.Settings, recall actions.Recall) actions.Observation {
	if names, _ := files.List(host.FS, device.VarLib); len(names) == 0 {
		host.FS = unmounted{host.FS}
	}
	d := &device.Device{Host: host, Recall: recall, Settings: settings, Log: zap.NewNop(), Copied: true}
	d.Arch = cmp.Or(d.Text(archFile), host.Arch)
	return observeOnce(d)
}

// unmounted reads /var/lib from its place in the vault.
type unmounted struct{ actions.FS }

func inVault(name string) string {
	if rest, ok := strings.CutPrefix(name, device.VarLib); ok {
		return device.Ext4Root + rest
	}
	return name
}

func (u unmounted) Open(name string) (afero.File, error)   { return u.FS.Open(inVault(name)) }
func (u unmounted) Stat(name string) (fs.FileInfo, error)  { return u.FS.Stat(inVault(name)) }
func (u unmounted) Lstat(name string) (fs.FileInfo, error) { return u.FS.Lstat(inVault(name)) }
