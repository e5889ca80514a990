package report

import (
	"io"

	"github.com/nodefsm/nodefsm/runner/node"
)

// Plan prints what a runner would do.
func (screen Screen) Plan(w io.Writer, plan node.Plan) error {
	p := &page{Screen: screen}
	p.line(text("State: %s", plan.State).in(strong))
	p.line(text("Facts: %s", plan.Facts))
	if plan.WishWaitsFor != "" {
		p.line(text("The cluster wish is unknown: waiting for %s", plan.WishWaitsFor).in(wary))
	}
	if len(plan.Path) == 0 {
		p.line(text("Nothing to do."))
	}
	for _, step := range plan.Path {
		mark := cell{tone: bad}
		if step.Destructive {
			mark.text = "DESTRUCTIVE"
		}
		p.row(text("%s", step.State), mark, cell{text: step.Doc})
	}
	for _, problem := range plan.Problems {
		p.line(text("Problem: %s: %s", problem.Path, problem.Message).in(bad))
	}
	return p.writeTo(w)
}
