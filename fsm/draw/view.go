// Package draw renders a machine's table as diagrams and as a reference.
//
//	view := draw.Of(machine.Table)
//	fmt.Print(view.Mermaid())
//
// Every format but SVG and HTML, which Graphviz lays out, depends on the table
// alone and so can be kept in version control and compared byte for byte.
package draw

import (
	"fmt"
	"slices"

	"github.com/nodefsm/nodefsm/fsm"
)

// View is a table, or a part of one, to be rendered. Make one with [Of].
type View struct {
	table *fsm.Table
	// only is the parent that the view is limited to, if any.
	only fsm.State
	path []fsm.Step
	// folded is set by Overview, and brief where guards are shown elsewhere.
	folded, brief bool
}

// Of returns a view of the whole table.
func Of(table *fsm.Table) View { return View{table: table} }

// Only limits the view to one parent state, with its ways in and out. It undoes
// [View.Overview].
func (v View) Only(parent fsm.State) (View, error) {
	if spec, ok := v.table.Spec(parent); !ok || spec.Leaf {
		var parents []fsm.State
		for _, s := range v.table.States() {
			if !s.Leaf {
				parents = append(parents, s.Name)
			}
		}
		return v, fmt.Errorf("%q is not a parent state of %s, whose parents are %v", parent, v.table.Name(), parents)
	}
	v.only, v.folded = parent, false
	return v, nil
}

// Visited highlights a path in the diagrams. A step that the table lacks, as
// one taken by another version of it may be, highlights no arrow.
func (v View) Visited(path []fsm.Step) View {
	v.path = path
	return v
}

func (v View) title() string {
	if v.only == "" {
		return v.table.Name()
	}
	return fmt.Sprintf("%s: %s", v.table.Name(), v.only)
}

func (v View) spec(s fsm.State) fsm.Spec {
	spec, _ := v.table.Spec(s)
	return spec
}

// shows reports whether a state is inside the view.
func (v View) shows(s fsm.State) bool { return v.only == "" || v.spec(s).Is(v.only) }

// inherits reports whether the rules of s apply to the parent that is in view.
func (v View) inherits(s fsm.State) bool { return slices.Contains(v.spec(v.only).In, s) }

func (v View) states() []fsm.Spec {
	return slices.DeleteFunc(slices.Clone(v.table.States()), func(s fsm.Spec) bool { return !v.shows(s.Name) })
}

func (v View) rules() []fsm.Rule {
	return slices.DeleteFunc(slices.Clone(v.table.Rules()), func(r fsm.Rule) bool {
		return !v.shows(r.From) && !v.shows(r.To) && !v.inherits(r.From)
	})
}

func (v View) chores() []fsm.ChoreSpec {
	if v.only != "" {
		return nil
	}
	return v.table.Chores()
}

// facts lists those that the rules and chores in view read.
func (v View) facts() []fsm.Fact {
	if v.only == "" {
		return v.table.Facts()
	}
	read := map[string]bool{}
	for _, r := range v.rules() {
		for _, c := range r.If {
			read[c.Fact.Name] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(v.table.Facts()), func(f fsm.Fact) bool { return !read[f.Name] })
}

// took reports whether the path has a step by this rule.
func (v View) took(r fsm.Rule) bool {
	return slices.ContainsFunc(v.path, func(step fsm.Step) bool {
		arrives := r.To == step.To || r.To == fsm.Stored && v.spec(step.To).Resumable
		return arrives && r.On == step.On && v.spec(step.From).Is(r.From) && r.If.Holds(step.Because)
	})
}

// entered reports whether the path passes through a leaf.
func (v View) entered(s fsm.State) bool {
	return slices.ContainsFunc(v.path, func(step fsm.Step) bool { return step.From == s || step.To == s })
}
