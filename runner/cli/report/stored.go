package report

import (
	"cmp"
	"fmt"
	"io"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/node"
)

// Stored is what a store says while no runner answers.
type Stored struct {
	Dir string `json:"dir"`
	// State is the one that a runner would resume, if there is a record.
	State fsm.State `json:"storedState"`
	// Flaw says why the record or journal cannot be read.
	Flaw   string `json:"error,omitempty"`
	Paused bool   `json:"paused"`
	// Rival names the program by which EVE itself runs the node, if that is alive.
	Rival string `json:"runBy,omitempty"`
	// Deaths are those that a watchdog has seen, if it is about to start the next runner.
	Deaths node.Deaths `json:"-"`
	// Last is the main machine's last transition.
	Last *runner.Entry `json:"lastTransition,omitempty"`
}

// Stored prints the status of a node whose runner is not running.
func (screen Screen) Stored(w io.Writer, s Stored) error {
	p := &page{Screen: screen}
	p.line(text("the daemon is not running: this is from the store in %s", s.Dir).in(bad))
	p.section("")
	p.row(cell{"Stored state", faint}, text("%s", cmp.Or(s.State, "none")))
	if s.Deaths.Count > 0 {
		p.row(cell{"Runner", faint}, text("%s (at %s)", Death(s.Deaths), p.date(s.Deaths.Last)).in(bad))
	}
	if s.Flaw != "" {
		p.row(cell{"Store", faint}, cell{s.Flaw, bad})
	}
	if e := s.Last; e != nil {
		p.row(cell{"Last step", faint}, text("%s to %s, on %s, at %s", e.From, e.To, e.On, p.date(e.Time)))
		if e.Error != "" {
			p.row(cell{"Its error", faint}, cell{e.Error, bad})
		}
	}
	if s.Paused {
		p.row(cell{"Paused", faint}, cell{"by an operator", wary})
	}
	p.remedies([]actions.Remedy{s.Remedy()})
	return p.writeTo(w)
}

// Remedy says what to do about the lack of a runner.
func (s Stored) Remedy() actions.Remedy {
	if s.Rival != "" {
		return actions.Remedy("Run by EVE: " + s.Rival + ` runs this node. "noderunner plan" and "noderunner doctor" show what a runner would find.`)
	}
	if s.Deaths.Count > 0 {
		return node.RunnerDies
	}
	return NoRunner
}

// Death says how a runner has died, and what comes of that.
func Death(d node.Deaths) string {
	switch pause := d.NextStart.Sub(d.Last); {
	case d.NextStart.IsZero():
		return "a stalled runner does not end when it is killed: " + d.Cause
	case pause > 0:
		return fmt.Sprintf("%v; the next starts after %v", d, pause)
	}
	return d.String() + "; the next starts at once"
}

// NoRunner is the remedy for a runner that does not answer.
const NoRunner actions.Remedy = `No runner: services may still run, unwatched. ` +
	`The end of the runner's log says why it stopped; "noderunner run" takes them over again.`
