package report

import (
	"io"

	"github.com/nodefsm/nodefsm/actions"
)

// Findings prints the results of checks, each flaw with its remedy.
func (screen Screen) Findings(w io.Writer, findings []actions.Finding) error {
	p := &page{Screen: screen}
	tones := map[actions.Verdict]tone{actions.Passed: good, actions.Warned: wary, actions.Failed: bad, actions.Skipped: faint}
	for _, f := range findings {
		p.row(cell{string(f.Verdict), tones[f.Verdict]}, text("%s", f.Check), cell{text: f.Detail})
		if f.Remedy != "" {
			p.row(cell{}, cell{}, cell{"Remedy: " + f.Remedy, strong})
		}
	}
	return p.writeTo(w)
}
