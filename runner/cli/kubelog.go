//go:build linux

package cli

import (
	"bytes"
	"errors"
	"fmt"
	"path"
	"time"

	"github.com/spf13/afero"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/cli/report"
)

// The reports that lie beside the log, where EVE's collect-info.sh finds them.
const (
	statusReport  = "noderunner-status.txt"
	historyReport = "noderunner-history.txt"

	// historyLimit is how much of the journal's end goes into its report.
	historyLimit = 128 << 10
)

// leaveReports writes what the commands status and history would print. It syncs
// nothing and reports no failure: each start writes them again.
func leaveReports(host actions.Host, p profile, l look) {
	screen := report.Screen{Now: host.Clock.Now().UTC()}
	var status, history bytes.Buffer
	_ = l.print(&status, screen)
	fmt.Fprintf(&status, "\nAs of the last change, at %s UTC.\n", screen.Now.Format(time.DateTime))

	var entries []runner.Entry
	for left, names := int64(historyLimit), []string{runner.JournalFile, runner.JournalFile + ".1"}; left > 0 && len(names) > 0; names = names[1:] {
		end, _ := files.Tail(host.FS, path.Join(p.StoreDir, names[0]), left)
		entries, left = append(runner.ParseJournal(end), entries...), left-int64(len(end))
	}
	_ = screen.History(&history, notable(entries, p), p.machine().Name())

	dir := path.Dir(p.LogFile)
	_ = errors.Join(files.MakeDir(host.FS, dir),
		replace(host.FS, path.Join(dir, statusReport), status.Bytes()), replace(host.FS, path.Join(dir, historyReport), history.Bytes()))
}

func replace(fsys actions.FS, name string, content []byte) error {
	draft := name + ".new"
	if err := afero.WriteFile(fsys, draft, content, 0o644); err != nil {
		return errors.Join(err, fsys.Remove(draft))
	}
	return fsys.Rename(draft, name)
}
