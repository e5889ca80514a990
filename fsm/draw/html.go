package draw

import (
	"context"
	_ "embed" // for the page
	"html/template"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/fsm"
)

// listedSteps is how many of a path's last steps the page lists.
const listedSteps = 200

//go:embed page.html
var pageSource string

type page struct {
	Title   string
	Picture template.HTML
	States  []pageState
	Path    []fsm.Step
	// FirstStep is the number of Path[0] in the whole path.
	FirstStep int
}

type pageState struct {
	fsm.Spec
	Out, Into []fsm.Rule
}

// HTML returns a page that needs no other file. A click on a state in its
// picture shows the state's documentation, limits and rules. Like [View.SVG], it
// needs Graphviz.
func (v View) HTML(ctx context.Context) (string, error) {
	v.brief = true // the guards are a click away, and without them the picture fits a screen
	picture, err := v.SVG(ctx)
	if err != nil {
		return "", err
	}
	skipped := max(0, len(v.path)-listedSteps)
	p := page{Title: v.title(), Picture: template.HTML(picture), Path: v.path[skipped:], FirstStep: skipped + 1}
	drawn := map[fsm.State]bool{}
	for _, n := range walk(v.graph().nodes) {
		if drawn[n.Name] {
			continue
		}
		drawn[n.Name] = true
		into := slices.DeleteFunc(v.rules(), func(r fsm.Rule) bool { return r.To != n.Name })
		p.States = append(p.States, pageState{Spec: n.Spec, Out: v.table.RulesFrom(n.Name), Into: into})
	}
	layout, err := template.New("page").Funcs(template.FuncMap{
		"id": id, "guard": guard, "duration": duration, "retry": retry, "needs": needs, "properties": properties,
		"drawn": func(s fsm.State) bool { return drawn[s] },
	}).Parse(pageSource)
	if err != nil {
		return "", err
	}
	var out strings.Builder
	err = layout.Execute(&out, p)
	return out.String(), err
}
