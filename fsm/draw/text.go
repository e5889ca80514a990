package draw

import (
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/nodefsm/nodefsm/fsm"
)

// text builds an indented document line by line.
type text struct {
	strings.Builder
	depth int
}

func (t *text) line(format string, args ...any) {
	t.WriteString(strings.Repeat("    ", t.depth))
	fmt.Fprintf(t, format, args...)
	t.WriteByte('\n')
}

// block writes body between braces.
func (t *text) block(head string, body func()) {
	t.line("%s {", head)
	t.depth++
	body()
	t.depth--
	t.line("}")
}

// escape turns control characters into spaces and passes the special ones to quote.
func escape[S ~string](s S, special string, quote func(rune) string) string {
	var b strings.Builder
	for _, r := range s {
		switch {
		case unicode.IsControl(r):
			b.WriteByte(' ')
		case strings.ContainsRune(special, r):
			b.WriteString(quote(r))
		default:
			b.WriteRune(r)
		}
	}
	return b.String()
}

func join[T any](items []T, separator string, word func(T) string) string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = word(item)
	}
	return strings.Join(words, separator)
}

// duration leaves out the zeros at the end of 1h0m0s, and gives nothing for none.
func duration(d time.Duration) string {
	switch {
	case d == 0:
		return ""
	case d%time.Hour == 0:
		return strings.TrimSuffix(d.String(), "0m0s")
	case d%time.Minute == 0:
		return strings.TrimSuffix(d.String(), "0s")
	}
	return d.String()
}

func retry(b fsm.Backoff) string {
	if b.First == b.Max {
		return duration(b.First)
	}
	return duration(b.First) + " to " + duration(b.Max)
}

func needs(s fsm.Spec) string {
	return join(s.Needs, ", ", func(n fsm.Need) string { return fmt.Sprintf("%s %s", n.Service, n.Demand) })
}

func properties(s fsm.Spec) string {
	var set []string
	for _, p := range []struct {
		name string
		set  bool
	}{{"destructive", s.Destructive}, {"resting", s.Resting}, {"resumable", s.Resumable}, {"uninterruptible", s.Uninterruptible}, {"detour", s.Detour}} {
		if p.set {
			set = append(set, p.name)
		}
	}
	return strings.Join(set, ", ")
}

func guard(g fsm.Guard) string { return join(g, " and ", condition) }
