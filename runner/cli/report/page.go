// Package report words what noderunner knows for the person at a terminal. Any
// text that may have come from outside is made plain on the way.
package report

import (
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
)

// Screen is where a report goes. The zero value suits a pipe.
type Screen struct {
	Colour bool
	// Width is where long lines are folded. Zero means nowhere.
	Width int
	// Height is how many lines are shown. Zero means all.
	Height int
	// Now is what ages are counted from, in the zone that times are shown in.
	Now time.Time
}

// tone is a parameter of the escape sequence that sets a colour.
type tone string

const (
	normal tone = ""
	strong tone = "1"
	faint  tone = "2"
	bad    tone = "31"
	good   tone = "32"
	wary   tone = "33"
)

type cell struct {
	text string
	tone tone
}

func text(format string, args ...any) cell { return cell{text: fmt.Sprintf(format, args...)} }

func (c cell) in(t tone) cell { return cell{c.text, t} }

// page is the only way to the output, so nothing gets there unless it is plain.
type page struct {
	Screen
	out  strings.Builder
	rows [][]cell
}

// line adds a line of its own, which is never folded.
func (p *page) line(c cell) {
	p.flush()
	p.out.WriteString(p.paint(cmdline.Plain(c.text), c.tone) + "\n")
}

// section starts a table.
func (p *page) section(title string) {
	if p.flush(); p.out.Len() > 0 {
		p.out.WriteString("\n")
	}
	if title != "" {
		p.line(cell{title, strong})
	}
}

// row adds to the current table. A row's last cell takes the rest of the line.
func (p *page) row(cells ...cell) {
	for len(cells) > 1 && cells[len(cells)-1].text == "" {
		cells = cells[:len(cells)-1]
	}
	for i := range cells {
		cells[i].text = cmdline.Plain(cells[i].text)
	}
	p.rows = append(p.rows, cells)
}

func (p *page) flush() {
	widths := map[int]int{}
	for _, row := range p.rows {
		for i, c := range row[:len(row)-1] {
			widths[i] = max(widths[i], utf8.RuneCountInString(c.text))
		}
	}
	for _, row := range p.rows {
		p.out.WriteString("  ")
		column, last := 2, row[len(row)-1]
		for i, c := range row[:len(row)-1] {
			p.out.WriteString(p.paint(c.text, c.tone) + strings.Repeat(" ", widths[i]+2-utf8.RuneCountInString(c.text)))
			column += widths[i] + 2
		}
		p.out.WriteString(p.paint(p.fold(last.text, column), last.tone) + "\n")
	}
	p.rows = nil
}

// fold breaks text that starts at a column between its words.
func (p *page) fold(text string, column int) string {
	const narrowest = 30
	if p.Width-column < narrowest {
		return text
	}
	var b strings.Builder
	at := column
	for word := range strings.SplitSeq(text, " ") {
		length := utf8.RuneCountInString(word)
		if at > column && at+1+length > p.Width {
			b.WriteString("\n" + strings.Repeat(" ", column))
			at = column
		} else if at > column {
			b.WriteString(" ")
			at++
		}
		b.WriteString(word)
		at += length
	}
	return b.String()
}

func (p *page) paint(text string, t tone) string {
	if !p.Colour || t == normal || text == "" {
		return text
	}
	return "\x1b[" + string(t) + "m" + text + "\x1b[0m"
}

func (p *page) writeTo(w io.Writer) error {
	p.flush()
	lines := strings.SplitAfter(p.out.String(), "\n")
	if p.Height > 0 {
		lines = lines[:min(len(lines), p.Height)]
	}
	_, err := io.WriteString(w, strings.Join(lines, ""))
	return err
}

func (s Screen) date(t time.Time) string {
	return t.In(s.Now.Location()).Format(time.DateTime + " MST")
}

// span words a duration in its two largest units.
func span(d time.Duration) string {
	const day = 24 * time.Hour
	switch d = max(d, 0); {
	case d < time.Second:
		return fmt.Sprintf("%dms", d.Milliseconds())
	case d < 10*time.Second:
		return fmt.Sprintf("%.1fs", d.Truncate(100*time.Millisecond).Seconds())
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%dm%02ds", d/time.Minute, d%time.Minute/time.Second)
	case d < day:
		return fmt.Sprintf("%dh%02dm", d/time.Hour, d%time.Hour/time.Minute)
	}
	return fmt.Sprintf("%dd%02dh", d/day, d%day/time.Hour)
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// join puts together the parts that are not empty.
func join[T ~string](separator string, parts ...T) string {
	var kept []string
	for _, part := range parts {
		if part != "" {
			kept = append(kept, string(part))
		}
	}
	return strings.Join(kept, separator)
}

func prefixed(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}
