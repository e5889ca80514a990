package eve

import (
	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/addons"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
)

// AddOnDaemon returns the daemon of an included add-on, under the add-on's name.
// It is enabled only while the add-on is applied and wanted.
func AddOnDaemon(host actions.Host, a actions.AddOn) actions.Program {
	program, d := a.Daemon(host), &device.Device{Host: host}
	own := program.Enabled
	program.Name, program.Enabled = a.Name, func() bool { return addons.InUse(d, a) && (own == nil || own()) }
	return program
}

// ExamineAddOn checks that the image has the files of an included add-on, if that is wanted.
func ExamineAddOn(host actions.Host, a actions.AddOn) []actions.Finding {
	if a.Wanted != nil && !a.Wanted(host) {
		return nil
	}
	return []actions.Finding{examineFiles(host.FS, actions.Check(a.Name), a.Files)}
}
