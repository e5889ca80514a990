package report

import (
	"cmp"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/node"
)

const barWidth = 12

// History prints journal entries, a section for each boot. Those of machines
// other than main are the services'.
func (screen Screen) History(w io.Writer, entries []runner.Entry, main string) error {
	p := &page{Screen: screen}
	if len(entries) == 0 {
		p.line(text("Nothing is recorded."))
	}
	for len(entries) > 0 {
		n := slices.IndexFunc(entries, func(e runner.Entry) bool { return e.Boot != entries[0].Boot })
		if n < 0 {
			n = len(entries)
		}
		p.boot(entries[:n], main)
		entries = entries[n:]
	}
	return p.writeTo(w)
}

func (p *page) boot(entries []runner.Entry, main string) {
	// A month spent at rest would flatten every other bar.
	worked := func(e runner.Entry) bool { return e.Machine == main && e.Note == "" && e.From != node.Running }
	var longest time.Duration
	for _, e := range entries {
		if worked(e) {
			longest = max(longest, e.Took)
		}
	}
	p.section(text("Boot %.8s, from %s", cmp.Or(entries[0].Boot, "unknown"), p.date(entries[0].Time)).text)
	day := entries[0].Time.In(p.Now.Location()).Format(time.DateOnly)
	for _, e := range entries {
		local := e.Time.In(p.Now.Location())
		if today := local.Format(time.DateOnly); today != day {
			day = today
			p.row(cell{day, faint})
		}
		when := cell{local.Format(time.TimeOnly), faint}
		switch {
		case e.Note != "":
			p.row(when, cell{join(": ", e.Note, e.Error), wary})
		case e.Machine != main:
			p.row(when, cell{join(": ", e.Machine+" "+string(e.From)+" for "+span(e.Took)+", then "+string(e.To), e.Error), faint})
		default:
			var bar cell
			if worked(e) {
				bar = cell{text: barOf(e.Took, longest)}
			}
			p.row(when, text("%s", e.From), text("%6s", span(e.Took)), bar, outcome(e))
		}
	}
}

func barOf(d, longest time.Duration) string {
	if d <= 0 {
		return ""
	}
	return strings.Repeat("#", int(0.5+barWidth*float64(d)/float64(longest)))
}

func outcome(e runner.Entry) cell {
	c := text("%s -> %s", e.On, e.To)
	if e.Resumed {
		c.text += ", resumed"
	}
	if len(e.Because) > 0 {
		c.text += " (" + e.Because.String() + ")"
	}
	if c.text += prefixed(": ", e.Error); e.On == fsm.Failed || e.On == fsm.Timeout {
		c.tone = bad
	}
	return c
}
