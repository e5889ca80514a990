package draw

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/fsm"
)

// Dot returns a Graphviz graph.
func (v View) Dot() string {
	// Graphviz's default ranks each cluster by itself, and fails on some graphs with many.
	g, t, spacing := v.graph(), &text{}, "nodesep=0.4, ranksep=0.3, newrank=true"
	if v.folded {
		spacing = "nodesep=0.15, ranksep=0.45" // to fit the width of a page
	}
	t.block(fmt.Sprintf(`digraph "%s"`, dotText(v.title())), func() {
		t.line(`graph [fontname="Helvetica", fontsize=13, fontcolor="%s", %s, pad=0.2]`, ink, spacing)
		t.line(`node [fontname="Helvetica", fontsize=13, fontcolor="%s", shape=box, style="rounded,filled", height=0.36, margin="0.14,0.04"]`, ink)
		t.line(`edge [fontname="Helvetica", fontsize=10, arrowsize=0.7]`)
		if g.initial != "" {
			t.line(`start [shape=point, width=0.14, color="%s"]`, ink)
		}
		for _, n := range g.nodes {
			g.dotState(t, n)
		}
		if g.initial != "" {
			t.line("start -> %s", id(g.initial))
		}
		for _, e := range g.edges {
			dotEdge(t, e)
		}
		g.dotLegend(t) // last, or the clusters would inherit it
	})
	return t.String()
}

func (g *graph) dotState(t *text, n *node) {
	if len(n.children) == 0 {
		dotNode(t, n)
		return
	}
	t.block("subgraph cluster_"+id(n.Name), func() {
		t.line(`graph [id="in_%s", label="%s", tooltip="%s", labeljust=l, fontname="Helvetica-Bold", style="rounded,filled", color="#afb8c1", fillcolor="#54aeff14"]`,
			id(n.Name), dotText(n.Name), dotText(n.Doc))
		if g.leaves(n.Name) {
			dotNode(t, n)
		}
		for _, child := range n.children {
			g.dotState(t, child)
		}
	})
}

func dotNode(t *text, n *node) {
	label, style := `"`+join(n.label(), `\n`, dotText)+`"`, ""
	if n.listed != nil {
		label = fmt.Sprintf(`<<b>%s</b><br/><font point-size="10">%s</font>>`, dotMarkup(string(n.Name)), join(n.listed, "<br/>", dotMarkup))
		style = `, margin="0.14,0.1"`
	} else if !n.Leaf {
		style = `, style="rounded,filled,dashed", fontsize=10`
	}
	look := n.look()
	t.line(`%s [id="%[1]s", label=%s, tooltip="%s", fillcolor="%s", color="%s"%s]`,
		n.id, label, dotText(n.Doc), look.fill, look.stroke, style)
}

func dotEdge(t *text, e *edge) {
	colour, style := e.colour(), ""
	if e.on(fsm.Done) {
		style = ", weight=4" // keeps the happy path straight
	}
	if e.visited {
		colour, style = highlight, style+", penwidth=3"
	}
	if e.brief {
		style += fmt.Sprintf(`, tooltip="%s"`, join(e.inFull(), " ", dotText))
	}
	label := join(e.label(), "", func(line string) string { return "  " + dotText(line) + `\l` })
	t.line(`%s -> %s [id="%s-%s", label="%s", color="%s", fontcolor="%s"%s]`,
		e.from.id, e.to.id, id(e.from.Name), id(e.to.Name), label, colour, e.colour(), style)
}

// dotLegend explains the colours that are used.
func (g *graph) dotLegend(t *text) {
	var cells string
	for _, look := range []look{restingLook(), destructiveLook(), visitedLook()} {
		if slices.ContainsFunc(walk(g.nodes), func(n *node) bool { return n.look() == look }) {
			cells += fmt.Sprintf(`<td border="1" color="%s" bgcolor="%s">%s</td>`, look.stroke, look.fill, look.name)
		}
	}
	if cells != "" {
		t.line(`label=<<table border="0" cellspacing="8" cellpadding="3"><tr>%s</tr></table>>`, cells)
	}
}

func dotText[S string | fsm.State](s S) string {
	return escape(s, `"\&`, func(r rune) string {
		if r == '&' {
			return "&amp;" // Graphviz reads entities
		}
		return `\` + string(r)
	})
}

// dotMarkup is dotText for a label in Graphviz's HTML.
func dotMarkup(s string) string {
	return escape(s, `<>&"\`, func(r rune) string { return fmt.Sprintf("&#%d;", r) })
}

// SVG returns the picture that Graphviz's dot, which must be on PATH, makes of
// [View.Dot]. Its bytes depend on the version of Graphviz, so its first line is
// a comment with the SHA-256 of that source, by which to tell if it is stale.
func (v View) SVG(ctx context.Context) (string, error) {
	source := v.Dot()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "dot", "-Tsvg")
	cmd.Stdin, cmd.Stderr = strings.NewReader(source), &stderr
	out, err := cmd.Output()
	if errors.Is(err, exec.ErrNotFound) {
		return "", fmt.Errorf("install Graphviz, which lays the diagram out: %w", err)
	}
	if err != nil {
		return "", fmt.Errorf("run dot: %w: %s", err, bytes.TrimSpace(stderr.Bytes()))
	}
	_, picture, ok := strings.Cut(string(out), "<svg")
	if !ok {
		return "", errors.New("run dot: it printed no SVG")
	}
	return fmt.Sprintf("<!-- dot source sha256:%x -->\n<svg%s", sha256.Sum256([]byte(source)), picture), nil
}
