// Package doctor holds the read-only checks that every kind of node shares.
package doctor

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/cmd/internal/report"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/control"
	"github.com/nodefsm/nodefsm/runner/node"
)

// Config judges the outcome of reading the configuration.
func Config(err error) actions.Finding {
	const check = actions.Check("config")
	if err != nil {
		return check.Fail(err.Error(), "correct the file; a runner does not start with it")
	}
	return check.Pass("valid")
}

// Runner judges the outcome of asking the runner for its status.
func Runner(s node.Status, err error) actions.Finding {
	const check, seeStatus = actions.Check("runner"), `"noderunner status" has the details`
	switch {
	case errors.Is(err, control.ErrNotRunning):
		return check.Fail("no runner is running", report.NoRunner().Advice)
	case err != nil:
		return check.Fail(err.Error(), "run this as root; if that is so, end the runner and start it again, which the services outlast")
	}
	if remedies := report.Remedies(s); len(remedies) > 0 {
		return check.Warn(report.Headline(s), remedies[0].Advice)
	}
	if s.Paused {
		return check.Warn("paused by an operator", `run "noderunner resume"`)
	}
	failing := s.LastError != ""
	for _, chore := range s.Chores {
		failing = failing || !chore.OK
	}
	if failing || !s.Ready {
		return check.Warn(report.Headline(s), seeStatus)
	}
	return check.Pass(report.Headline(s))
}

// Store checks the record and the journal in dir, and the clock against the journal.
func Store(fsys actions.FS, dir string, now time.Time) []actions.Finding {
	return []actions.Finding{record(fsys, dir), journal(fsys, dir, now)}
}

func record(fsys actions.FS, dir string) actions.Finding {
	const check = actions.Check("record")
	switch r, err := runner.ReadRecord[json.RawMessage](fsys, dir); {
	case errors.Is(err, fs.ErrNotExist):
		return check.Skip("there is none in " + dir)
	case errors.Is(err, runner.ErrUnusable):
		return check.Warn(err.Error(), "none is needed: the next start sets it aside, and finds the node's place from its markers")
	case err != nil:
		return check.Fail(err.Error(), "run this as root, and look for file system errors in dmesg")
	default:
		return check.Pass("intact, at " + string(r.State))
	}
}

func journal(fsys actions.FS, dir string, now time.Time) actions.Finding {
	const check = actions.Check("journal")
	entries, err := (&runner.Journal{FS: fsys, Dir: dir}).Read()
	switch {
	case err != nil:
		return check.Fail(err.Error(), "run this as root, and look for file system errors in dmesg")
	case len(entries) == 0:
		return check.Skip("there is none in " + dir)
	}
	latest := slices.MaxFunc(entries, func(a, b runner.Entry) int { return a.Time.Compare(b.Time) }).Time
	if latest.Sub(now) > time.Minute {
		return check.Warn(fmt.Sprintf("it has an entry of %s, so the clock is behind now or was ahead then", latest.UTC().Format(time.RFC3339)),
			`compare "date -u" with the true time, and check the NTP servers`)
	}
	return check.Pass(fmt.Sprintf("%d entries", len(entries)))
}
