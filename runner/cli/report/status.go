package report

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/states/service"
)

// Headline says in one plain line where the node is and what it waits for. It
// holds no time, so it changes only when something has happened.
func Headline(s node.Status) string {
	var what string
	switch {
	case s.WaitingFor != "":
		what = "waiting for " + s.WaitingFor
	case s.LastError != "":
		what = "waiting to try again: " + s.LastError
	default:
		what = s.Doc
	}
	var besides []string
	if names := failingChores(s); len(names) > 0 {
		besides = append(besides, "failing: "+join(", ", names...))
	}
	if len(s.Problems) > 0 {
		besides = append(besides, count(len(s.Problems), "unusable input"))
	}
	if len(s.Degraded) > 0 {
		besides = append(besides, "degraded")
	}
	if len(besides) > 0 {
		what += " (" + join("; ", besides...) + ")"
	}
	return cmdline.Plain(string(s.State) + ": " + what)
}

func failingChores(s node.Status) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.Chores)), func(name string) bool { return s.Chores[name].OK })
}

// Status prints a live node's status. The machine, which may be nil, adds the
// steps around the current one.
func (screen Screen) Status(w io.Writer, s node.Status, machine *fsm.Table) error {
	p := &page{Screen: screen}
	mood := good
	if s.LastError != "" {
		mood = bad
	} else if s.WaitingFor != "" || len(s.Problems)+len(s.Degraded)+len(failingChores(s)) > 0 {
		mood = wary
	}
	p.line(cell{Headline(s), mood})
	p.place(s, machine)
	if len(s.Degraded) > 0 {
		p.section("Degraded")
	}
	for _, sentence := range s.Degraded {
		p.row(cell{sentence, bad})
	}
	p.cures(s.Cures)
	p.exits(s.Exits)
	p.services(s.Services)
	p.chores(s)
	if len(s.Problems) > 0 {
		p.section("Unusable inputs")
	}
	for _, problem := range s.Problems {
		p.row(text("%s: %s", problem.Path, problem.Message).in(bad))
	}
	p.remedies(s.Remedies())
	return p.writeTo(w)
}

func (p *page) place(s node.Status, machine *fsm.Table) {
	field := func(name string, value cell) {
		if value.text != "" {
			p.row(cell{name, faint}, value)
		}
	}
	p.section("")
	path := append([]fsm.State{s.State}, s.In...)
	slices.Reverse(path)
	field("State", text("%s, for %s (since %s)", join(" > ", path...), span(p.Now.Sub(s.Since)), p.date(s.Since)))
	if s.WaitingFor != "" || s.LastError != "" { // else the headline has it
		field("Purpose", cell{text: s.Doc})
	}
	field("Steps", cell{text: steps(s, machine)})
	if s.ModeInDoubt {
		s.Mode = ""
	}
	field("Node", cell{text: join(", ", s.Node, prefixed("mode ", string(s.Mode)))})
	if s.Paused {
		field("Paused", cell{"by an operator", wary})
	}
	if d := s.Deaths; d.Count > 0 {
		field("Runner", text("replaced %s; at %s %v", count(d.Count, "time"), p.date(d.Last), d).in(wary))
	}
	field("Cluster wish", cell{prefixed("unknown, waiting for ", s.WishWaitsFor), wary})
	if s.WaitingFor != "" { // else the headline has it
		field("Last error", cell{strings.TrimSuffix(s.LastError, ", waiting for "+s.WaitingFor), bad})
	}
	if s.Failures > 0 {
		next := "the next is under way"
		if !s.NextRetry.IsZero() {
			next = "next retry in " + span(s.NextRetry.Sub(p.Now))
		}
		field("Attempts", text("%d failed, %s", s.Failures, next))
	}
}

func (p *page) cures(cures actions.Cures) {
	if len(cures) > 0 {
		p.section("Cures")
	}
	for _, cure := range cures {
		when := "under way"
		if !cure.Time.IsZero() {
			when = p.date(cure.Time)
		}
		p.row(cell{when, faint}, cell{cure.Name, wary}, cell{text: cure.For.Error()})
	}
}

// steps lists the states that have the current one's parent, and marks that one.
func steps(s node.Status, machine *fsm.Table) string {
	if machine == nil || len(s.In) == 0 {
		return ""
	}
	var names []fsm.State
	for _, spec := range machine.States() {
		if spec.Name == s.State {
			names = append(names, "["+spec.Name+"]")
		} else if len(spec.In) > 0 && spec.In[0] == s.In[0] {
			names = append(names, spec.Name)
		}
	}
	return join(" ", names...)
}

// exitsShown keeps a state with many ways out from filling the screen.
const exitsShown = 6

// exits shows, of several rules for one way out, the one that is nearest to holding.
func (p *page) exits(all []fsm.Exit) {
	var exits []fsm.Exit
	for _, exit := range all {
		if i := slices.IndexFunc(exits, func(e fsm.Exit) bool { return e.On == exit.On && e.To == exit.To }); i < 0 {
			exits = append(exits, exit)
		} else if len(exit.HeldBy) < len(exits[i].HeldBy) {
			exits[i] = exit
		}
	}
	if len(exits) > 0 {
		p.section("Ways out")
	}
	var more []fsm.State
	for i, exit := range exits {
		if i >= exitsShown && len(exit.HeldBy) > 0 {
			more = append(more, exit.To)
			continue
		}
		held := cell{"open", good}
		if len(exit.HeldBy) > 0 {
			held = cell{text: "held: " + unmet(exit.HeldBy)}
		}
		p.row(text("%s", exit.To), text("on %s", exit.On).in(faint), held)
	}
	if len(more) > 0 {
		p.row(text("%d more", len(more)), cell{}, cell{text: "held: " + join(", ", more...)})
	}
}

func unmet(conditions []fsm.Unmet) string {
	var parts []string
	for _, c := range conditions {
		parts = append(parts, c.String())
	}
	return join("; ", parts...)
}

func (p *page) services(services map[string]node.ServiceStatus) {
	if len(services) > 0 {
		p.section("Services")
	}
	var stopped []string
	for _, name := range slices.Sorted(maps.Keys(services)) {
		s := services[name]
		if s.State == service.Stopped {
			stopped = append(stopped, name)
			continue
		}
		state, details := cell{string(s.State), wary}, []string{"for " + span(p.Now.Sub(s.Since))}
		if s.PID != 0 {
			details = append(details, fmt.Sprint("pid ", s.PID))
		}
		if s.Restarts > 0 {
			details = append(details, count(s.Restarts, "restart"))
		}
		if !s.NextRetry.IsZero() {
			details = append(details, "next retry in "+span(s.NextRetry.Sub(p.Now)))
		}
		switch s.State {
		case service.Healthy:
			state.tone = good
		case service.BackOff:
			state.tone = bad
		}
		p.row(cell{text: name}, state, cell{text: join("; ", join(", ", details...), prefixed("waiting for ", s.WaitingFor), s.LastError)})
	}
	if len(stopped) > 0 {
		p.row(cell{"stopped: " + join(", ", stopped...), faint})
	}
}

// chores gives a line to each chore that fails or waits, and lists the rest.
func (p *page) chores(s node.Status) {
	var fine, busy, idle []string
	if len(s.Chores) > 0 {
		p.section("Chores")
	}
	for _, name := range slices.Sorted(maps.Keys(s.Chores)) {
		switch c := s.Chores[name]; {
		case !c.OK:
			p.row(cell{"failing", bad}, text("%s: %s", name, c.LastError))
		case c.WaitingFor != "":
			p.row(cell{"waiting", wary}, text("%s: for %s", name, c.WaitingFor))
		case len(c.HeldBy) > 0:
			idle = append(idle, name)
		case !c.Ran:
			busy = append(busy, name)
		default:
			fine = append(fine, name)
		}
	}
	list := func(title cell, names []string) {
		if len(names) > 0 {
			p.row(title, cell{strings.Join(names, ", "), faint})
		}
	}
	list(cell{"at work", normal}, busy)
	list(cell{"ok", good}, fine)
	list(cell{"not now", faint}, idle)
}

func (p *page) remedies(remedies []actions.Remedy) {
	if len(remedies) > 0 {
		p.section("What to do")
	}
	for _, r := range remedies {
		p.row(text("%s", r))
	}
}
