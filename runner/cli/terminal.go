//go:build linux

package cli

import (
	"io"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/nodefsm/nodefsm/runner/cli/report"
)

// screen describes w. Only a terminal gets colours and folded lines.
func screen(w io.Writer, now time.Time) report.Screen {
	width, _, isTerminal := terminal(w)
	return report.Screen{Now: now, Width: width, Colour: isTerminal && os.Getenv("NO_COLOR") == ""}
}

// terminal reports whether w obeys escape sequences, and its size if that is known.
func terminal(w io.Writer) (width, height int, ok bool) {
	f, isFile := w.(*os.File)
	if !isFile || os.Getenv("TERM") == "dumb" {
		return 0, 0, false
	}
	width, height, err := term.GetSize(int(f.Fd()))
	return width, height, err == nil
}
