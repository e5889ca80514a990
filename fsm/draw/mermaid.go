package draw

import (
	"fmt"
	"strings"

	"github.com/nodefsm/nodefsm/fsm"
)

// Mermaid returns a Mermaid state diagram.
func (v View) Mermaid() string {
	g, t := v.graph(), &text{}
	t.line("stateDiagram-v2")
	t.depth++
	for _, n := range g.nodes {
		g.mermaidState(t, n)
	}
	if g.initial != "" {
		t.line("[*] --> %s", id(g.initial))
	}
	for _, e := range g.edges {
		t.line("%s", strings.TrimSuffix(fmt.Sprintf("%s --> %s: %s", e.from.id, e.to.id, join(e.label(), "<br>", mermaidText)), ": "))
	}
	defined := map[string]bool{}
	for _, n := range walk(g.nodes) {
		if look := n.look(); look.name != "" && (len(n.children) == 0 || g.leaves(n.Name)) {
			if !defined[look.name] {
				defined[look.name] = true
				t.line("classDef %s fill:%s,stroke:%s,color:%s", look.name, look.fill, look.stroke, ink)
			}
			t.line("class %s %s", n.id, look.name)
		}
	}
	return t.String()
}

func (g *graph) mermaidState(t *text, n *node) {
	if len(n.children) == 0 {
		mermaidNode(t, n)
		return
	}
	t.block(fmt.Sprintf(`state "%s" as in_%s`, mermaidText(n.Name), id(n.Name)), func() {
		if g.leaves(n.Name) {
			mermaidNode(t, n)
		}
		for _, child := range n.children {
			g.mermaidState(t, child)
		}
	})
}

func mermaidNode(t *text, n *node) {
	t.line(`state "%s" as %s`, join(n.label(), "<br>", mermaidText), n.id)
}

// mermaidText escapes what Mermaid, or the Markdown and HTML in its labels, would act on.
func mermaidText[S string | fsm.State](s S) string {
	return escape(s, "\"#$%&*:;<>[\\]_`{}~", func(r rune) string { return fmt.Sprintf("#%d;", r) })
}
