// Package doctor holds the read-only checks that every kind of node shares.
package doctor

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/cli/report"
	"github.com/nodefsm/nodefsm/runner/control"
	"github.com/nodefsm/nodefsm/runner/node"
)

// Config judges the outcome of reading the configuration.
func Config(err error) actions.Finding {
	const check = actions.Check("config")
	if err != nil {
		return check.Fail(err.Error(), "correct the file; until then a runner only runs what is installed")
	}
	return check.Pass("valid")
}

// stuckAfter is how many failed attempts in one state are no passing fault.
const stuckAfter = 3

// Runner judges the outcome of asking the runner for its status. The rival is
// EVE's own program, if that is alive.
func Runner(s node.Status, err error, rival string) actions.Finding {
	const check = actions.Check("runner")
	switch {
	case errors.Is(err, control.ErrNotRunning) && rival != "":
		return check.Skip(rival + " runs this node")
	case rival != "":
		return check.Fail(rival+" runs beside the runner", "end it, or reboot: the two undo each other's work")
	case errors.Is(err, control.ErrNotRunning) && s.Deaths.Count > 0:
		return check.Fail(report.Death(s.Deaths), report.Stored{Deaths: s.Deaths}.Remedy().Advice())
	case errors.Is(err, control.ErrNotRunning):
		return check.Fail("no runner is running", report.NoRunner.Advice())
	case err != nil:
		return check.Fail(err.Error(), "run this as root; if that is so, look again in a minute, since a runner that hangs is replaced")
	}
	advice, remedies := `"noderunner status" has the details`, s.Remedies()
	if len(remedies) > 0 {
		advice = remedies[0].Advice()
	}
	failing := s.LastError != ""
	for _, chore := range s.Chores {
		failing = failing || !chore.OK
	}
	switch why := stuck(s); {
	case why != "":
		return check.Fail(why+"; "+report.Headline(s), advice)
	case s.Paused && len(remedies) == 0:
		return check.Warn("paused by an operator", `run "noderunner resume"`)
	case failing || !s.Ready || len(remedies) > 0:
		return check.Warn(report.Headline(s), advice)
	}
	return check.Pass(report.Headline(s))
}

// stuck says why the node cannot be expected to get on by itself, or "".
func stuck(s node.Status) string {
	for _, name := range slices.Sorted(maps.Keys(s.Services)) {
		if s.Services[name].CrashLoop {
			return name + " is in a crash loop"
		}
	}
	switch {
	case s.Stalled:
		return "stalled"
	case s.Deaths.CrashLoop():
		return s.Deaths.String()
	case s.Held:
	case s.Overdue:
		return "past its deadline"
	case s.Failures >= stuckAfter:
		return fmt.Sprintf("%d attempts have failed", s.Failures)
	}
	return ""
}

// Degraded fails for what a node lacks. Writes that are lost are past mending by
// the node, so they get a warning, and so does a recent cure.
func Degraded(s node.Status) (findings []actions.Finding) {
	const check = actions.Check("degraded")
	for _, sentence := range s.Degraded {
		if slices.Contains(s.Lost, sentence) {
			findings = append(findings, check.Warn(sentence, s.LossRemedy().Advice()))
		} else {
			findings = append(findings, check.Fail(sentence, `the node keeps trying; "noderunner status" has the details`))
		}
	}
	for _, cure := range s.Cures {
		if !cure.Settled {
			findings = append(findings, actions.Check("cures").Warn(cure.String(), "none is needed, unless the damage comes back; then look for disk errors in dmesg"))
		}
	}
	return findings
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
