package newlog

import (
	"encoding/json"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
)

const (
	// source names the lines in the controller. newlog drops those of "kube".
	source = "noderunner"
	// lineLimit is where memlogd cuts a line by default. One that is cut is no
	// JSON any more, so it would be dropped.
	lineLimit = 1024
)

// Level is one of logrus's, by which EVE decides what to send.
type Level string

// The levels.
const (
	Info    Level = "info"
	Warning Level = "warning"
	Error   Level = "error"
)

// Line is what the controller is told. Its texts must be redacted.
type Line struct {
	Level   Level     `json:"level"`
	Message string    `json:"msg"`
	State   fsm.State `json:"state,omitempty"`
	// Each of these joins a list with semicolons.
	Degraded string `json:"degraded,omitempty"`
	Problems string `json:"problems,omitempty"`
	Failing  string `json:"failing,omitempty"`
	Remedy   string `json:"remedy,omitempty"`
	// Skipped counts the transitions and notes that the limit on the rate has dropped.
	Skipped int `json:"skipped,omitempty"`
}

// Write writes the line in the form that newlog's parseLogInfo passes on, with its
// longest texts shortened until it fits.
func (l Line) Write(w io.Writer, now time.Time) {
	texts := []*string{&l.Message, &l.Degraded, &l.Problems, &l.Failing, &l.Remedy}
	for _, text := range texts {
		// newlog deletes what looks like an escape sequence in JSON, which would break the rest.
		*text = strings.ReplaceAll(cmdline.Plain(*text), `\u00`, `\U000000`)
	}
	for limit := lineLimit; ; limit -= 16 {
		for _, text := range texts {
			*text = shorten(*text, limit)
		}
		var encoded strings.Builder
		encoder := json.NewEncoder(&encoded)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(struct { // it is plain values
			Source string `json:"source"`
			Time   string `json:"time"`
			Line
		}{source, now.UTC().Format(time.RFC3339Nano), l})
		if encoded.Len() <= lineLimit || limit <= 16 {
			_, _ = io.WriteString(w, encoded.String()) // there is nowhere to report it
			return
		}
	}
}

// shorten keeps both ends of a text: what it is about, and the cause.
func shorten(text string, limit int) string {
	const gap = " ... "
	if len(text) <= limit {
		return text
	}
	head, tail := (limit-len(gap))/2, len(text)-(limit-len(gap))/2
	for !utf8.RuneStart(text[head]) {
		head--
	}
	for tail < len(text) && !utf8.RuneStart(text[tail]) {
		tail++
	}
	return text[:head] + gap + text[tail:]
}
