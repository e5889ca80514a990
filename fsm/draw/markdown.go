package draw

import (
	"strings"

	"github.com/nodefsm/nodefsm/fsm"
)

// Markdown returns a reference: a second-level heading, then tables of the
// states, rules, facts and chores.
func (v View) Markdown() string {
	t := &text{}
	t.line("## %s\n", markdownText(v.title()))
	t.line("The machine starts in **%s**.", markdownText(string(v.table.Initial())))
	markdownTable(t, "States", v.states(),
		[]string{"State", "In", "What happens", "Action", "Services", "Deadline", "Retry", "Breakpoint", "Properties"},
		func(s fsm.Spec) []string {
			in := join(s.In, ", ", func(s fsm.State) string { return string(s) })
			return []string{string(s.Name), in, s.Doc, s.Action, needs(s), duration(s.Deadline), retry(s.Retry), s.Breakpoint, properties(s)}
		})
	markdownTable(t, "Rules", v.rules(), []string{"From", "On", "If", "To"}, func(r fsm.Rule) []string {
		return []string{string(r.From), string(r.On), guard(r.If), string(r.To)}
	})
	markdownTable(t, "Facts", v.facts(), []string{"Fact", "Values"}, func(f fsm.Fact) []string {
		return []string{f.Name, strings.Join(f.Values, ", ")}
	})
	markdownTable(t, "Chores", v.chores(),
		[]string{"Chore", "What it keeps true", "Action", "If", "Every", "Woken by", "Deadline"},
		func(c fsm.ChoreSpec) []string {
			return []string{c.Name, c.Doc, c.Action, guard(c.If), duration(c.Every), strings.Join(c.Files, ", "), duration(c.Deadline)}
		})
	return t.String()
}

// markdownTable writes a row for each item, and leaves out the empty columns.
func markdownTable[T any](t *text, title string, items []T, head []string, cells func(T) []string) {
	if len(items) == 0 {
		return
	}
	rows, used := [][]string{head, strings.Split(strings.Repeat("-", len(head)), "")}, make([]bool, len(head))
	for _, item := range items {
		row := cells(item)
		rows = append(rows, row)
		for i, cell := range row {
			used[i] = used[i] || cell != ""
		}
	}
	t.line("\n### %s\n", title)
	for _, row := range rows {
		for i, cell := range row {
			if used[i] {
				t.WriteString("| " + markdownText(cell) + " ")
			}
		}
		t.line("|")
	}
}

func markdownText(s string) string {
	return escape(s, "#$&*<>[\\]_`|~", func(r rune) string { return `\` + string(r) })
}
