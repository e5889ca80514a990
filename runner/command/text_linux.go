package command

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/runner"
)

// describe quotes all text that may come from outside.
func describe(s runner.Status) string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s: %s\n  since %s\n  facts %s\n", s.State, s.Doc, s.Since.Format(time.DateTime), s.Facts)
	if s.WaitingFor != "" {
		fmt.Fprintf(&b, "  waiting for %q\n", s.WaitingFor)
	}
	if s.LastError != "" {
		fmt.Fprintf(&b, "  last error %q\n", s.LastError)
	}
	if s.Remedy != "" {
		fmt.Fprintf(&b, "  what to do: %s\n", s.Remedy)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Chores)) {
		if chore := s.Chores[name]; !chore.OK {
			fmt.Fprintf(&b, "  chore %s fails with %q\n", name, chore.LastError)
		}
	}
	return b.String()
}

func describeEntry(e runner.Entry) string {
	text := fmt.Sprintf("%s > %s, on %s", e.From, e.To, e.On)
	switch {
	case e.Note != "":
		text = fmt.Sprintf("%q", e.Note)
	case e.Resumed:
		text = fmt.Sprintf("resumed in %s", e.To)
	case e.Error != "":
		text += fmt.Sprintf(": %q", e.Error)
	}
	return e.Time.Format(time.DateTime) + "  " + text + "\n"
}
