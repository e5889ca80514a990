package draw

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/fsm"
)

// graph is a view as boxes and arrows, whatever the diagram's language.
type graph struct {
	// initial is empty if the initial state is out of view.
	initial fsm.State
	nodes   []*node
	edges   []*edge
}

// node is a state. Only a parent in view has children.
type node struct {
	fsm.Spec
	id       string
	children []*node
	// listed holds the lines that name the states in a folded parent.
	listed []string
	// outside is set for the far end of a way into or out of the view.
	outside bool
	visited bool
}

// edge is all the rules from one state to another.
type edge struct {
	from, to *node
	rules    []fsm.Rule
	visited  bool
	// brief leaves most of the label out.
	brief bool
}

func (v View) graph() *graph {
	if v.folded {
		return v.overview()
	}
	g := &graph{}
	if v.shows(v.table.Initial()) {
		g.initial = v.table.Initial()
	}
	nodes := map[fsm.State]*node{}
	for _, s := range v.states() {
		nodes[s.Name] = &node{Spec: s, id: id(s.Name), visited: v.entered(s.Name)}
	}
	for _, s := range v.states() {
		if len(s.In) == 0 || s.Name == v.only {
			g.nodes = append(g.nodes, nodes[s.Name])
		} else {
			nodes[s.In[0]].children = append(nodes[s.In[0]].children, nodes[s.Name])
		}
	}
	for _, r := range v.rules() {
		from := r.From
		if v.inherits(from) && !v.shows(r.To) {
			from = v.only
		}
		tail, head := nodes[from], nodes[r.To]
		if tail == nil {
			tail = g.add(v.outsider(from, "from_"))
		}
		if head == nil {
			head = g.add(v.outsider(r.To, ""))
		}
		e := g.edge(tail, head)
		e.rules, e.visited, e.brief = append(e.rules, r), e.visited || v.took(r), v.brief
	}
	return g
}

// outsider returns a node for a state that is out of view. One that is both a way
// in and a way out is drawn twice, by two prefixes, so the flow runs one way.
func (v View) outsider(s fsm.State, prefix string) *node {
	n := &node{Spec: v.spec(s), id: prefix + id(s), outside: true, visited: v.entered(s)}
	if s == fsm.Stored {
		n.Spec = fsm.Spec{Name: s, Leaf: true, Doc: "The resumable state that was stored last, or the one that a detour has interrupted."}
	}
	return n
}

// add returns the top-level node with n's ID, which is n if there was none.
func (g *graph) add(n *node) *node {
	if i := slices.IndexFunc(g.nodes, func(known *node) bool { return known.id == n.id }); i >= 0 {
		return g.nodes[i]
	}
	g.nodes = append(g.nodes, n)
	return n
}

func (g *graph) edge(from, to *node) *edge {
	i := slices.IndexFunc(g.edges, func(e *edge) bool { return e.from == from && e.to == to })
	if i < 0 {
		i, g.edges = len(g.edges), append(g.edges, &edge{from: from, to: to})
	}
	return g.edges[i]
}

func (g *graph) leaves(s fsm.State) bool {
	return slices.ContainsFunc(g.edges, func(e *edge) bool { return e.from.Name == s })
}

// walk returns every node, each parent before its children.
func walk(nodes []*node) []*node {
	var all []*node
	for _, n := range nodes {
		all = append(append(all, n), walk(n.children)...)
	}
	return all
}

// label gives the lines in a node's box. A parent has one for its rules to start
// at, since no layout engine draws an arrow from a cluster reliably.
func (n *node) label() []string {
	if n.Leaf || n.listed != nil {
		return append([]string{string(n.Name)}, n.listed...)
	}
	return []string{"any state in", string(n.Name)}
}

// label is in full unless the edge is brief. Then a change of facts is told by
// what prompts it, trouble by its triggers, and success by nothing.
func (e *edge) label() []string {
	switch {
	case !e.brief:
		return e.inFull()
	case e.on(fsm.Done):
		return nil
	case e.on(fsm.Changed):
		return e.prompts()
	}
	var lines []string
	for _, r := range e.rules {
		lines = append(lines, string(r.On))
	}
	return slices.Compact(lines)
}

// inFull gives each rule's trigger and guard, with a line for each condition.
func (e *edge) inFull() []string {
	var lines []string
	for _, r := range e.rules {
		lines = append(lines, string(r.On))
		for i, c := range r.If {
			if i == 0 {
				lines = append(lines, "if "+condition(c))
			} else {
				lines = append(lines, "and "+condition(c))
			}
		}
	}
	return lines
}

// condition gives the values that are allowed, or those that are not if they are fewer.
func condition(c fsm.Cond) string {
	refused := slices.DeleteFunc(slices.Clone(c.Fact.Values), func(v string) bool { return slices.Contains(c.Allowed, v) })
	if len(refused) > 0 && len(refused) < len(c.Allowed) {
		return c.Fact.Name + "≠" + strings.Join(refused, "|")
	}
	return c.String()
}

// id returns a name that is an identifier in every format, a keyword in none,
// and different for each state.
func id(s fsm.State) string {
	var b strings.Builder
	b.WriteString("s_")
	for _, c := range []byte(s) {
		switch {
		case 'a' <= c && c <= 'z', '0' <= c && c <= '9':
			b.WriteByte(c)
		case c == '-':
			b.WriteByte('_')
		default:
			fmt.Fprintf(&b, "X%02X", c)
		}
	}
	return b.String()
}
