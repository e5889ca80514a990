package draw

import (
	"slices"

	"github.com/nodefsm/nodefsm/fsm"
)

// foldedWidth is how many characters a line of a folded parent's box has.
const foldedWidth = 30

// Overview folds each outermost parent in the diagrams into one box, which lists
// the states directly in it. An arrow then tells only which facts prompt it.
// It undoes [View.Only].
func (v View) Overview() View {
	v.only, v.folded = "", true
	return v
}

func (v View) overview() *graph {
	g, boxes := &graph{}, map[fsm.State]*node{}
	for _, s := range v.table.States() {
		if len(s.In) == 0 {
			boxes[s.Name] = g.add(&node{Spec: s, id: id(s.Name)})
		}
	}
	for _, s := range v.table.States() {
		box := boxes[slices.Concat([]fsm.State{s.Name}, s.In)[len(s.In)]]
		boxes[s.Name] = box
		box.visited, box.Destructive = box.visited || v.entered(s.Name), box.Destructive || s.Destructive
		if len(s.In) == 1 {
			box.list(s.Name)
		}
	}
	g.initial = boxes[v.table.Initial()].Name
	for _, r := range v.table.Rules() {
		if boxes[r.To] == nil {
			boxes[r.To] = g.add(v.outsider(r.To, ""))
		}
		if boxes[r.From] != boxes[r.To] {
			e := g.edge(boxes[r.From], boxes[r.To])
			e.rules, e.visited, e.brief = append(e.rules, r), e.visited || v.took(r), true
		}
	}
	return g
}

func (n *node) list(s fsm.State) {
	last := len(n.listed) - 1
	switch {
	case last < 0:
		n.listed = []string{string(s)}
	case len(n.listed[last])+len(s) < foldedWidth:
		n.listed[last] += ", " + string(s)
	default:
		n.listed[last] += ","
		n.listed = append(n.listed, string(s))
	}
}

// prompts returns the conditions that all of an edge's rules share, less those
// which only say that nothing stands in the way.
func (e *edge) prompts() (lines []string) {
	for _, c := range e.rules[0].If {
		lacks := func(r fsm.Rule) bool {
			return !slices.ContainsFunc(r.If, func(other fsm.Cond) bool { return other.String() == c.String() })
		}
		if condition(c) == c.String() && !slices.Equal(c.Allowed, fsm.Flag("").No().Allowed) && !slices.ContainsFunc(e.rules, lacks) {
			lines = append(lines, c.String())
		}
	}
	return lines
}
