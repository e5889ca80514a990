// Fsmdump prints nodefsm's state machines as diagrams, as a reference or as JSON.
package main

//go:generate go test -run TestDocs -update

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strings"
)

const help = `fsmdump prints nodefsm's state machines.

Usage:
  fsmdump [flags]

Examples:
  fsmdump                                          the lifecycle, as Mermaid
  fsmdump -format svg > lifecycle.svg              as a picture
  fsmdump -state single-to-cluster -format dot     one part, with its ways in and out
  fsmdump -machine service -format markdown        a reference
  fsmdump -maintenance maintenance.yaml            a profile of nodemaint
  fsmdump -format html -journal /persist/nodefsm/journal.jsonl > node.html
                                                   the path that a node took

Flags:
`

// usageError is a mistake on the command line.
type usageError struct{ error }

func main() { os.Exit(run(context.Background(), os.Args[1:], os.Stdout, os.Stderr)) }

// run returns the exit status.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	text, err := output(ctx, args)
	if err == nil {
		_, err = io.WriteString(stdout, text)
	}
	if err == nil {
		return 0
	}
	fmt.Fprintln(stderr, "fsmdump:", err)
	if errors.As(err, new(usageError)) {
		fmt.Fprintln(stderr, "Run 'fsmdump -help' for usage.")
		return 2
	}
	return 1
}

func output(ctx context.Context, args []string) (string, error) {
	var r request
	var usage strings.Builder
	flags := flag.NewFlagSet("fsmdump", flag.ContinueOnError)
	flags.SetOutput(&usage)
	flags.Usage = func() { usage.WriteString(help); flags.PrintDefaults() }
	flags.StringVar(&r.machine, "machine", "", "the machine's `NAME`: lifecycle, service or cloud\n(default lifecycle; for markdown and json, every machine)")
	flags.StringVar((*string)(&r.format), "format", string(mermaid), "the `FORMAT`: mermaid, dot, svg, html, markdown or json\nsvg and html need Graphviz")
	flags.StringVar((*string)(&r.state), "state", "", "show only this `PARENT` state")
	flags.StringVar(&r.journal, "journal", "", "highlight in a diagram the path that a runner's journal `FILE` records")
	flags.StringVar(&r.maintenance, "maintenance", "", "show the profiles in nodemaint's config `FILE`; -machine then names one")
	version := flags.Bool("version", false, "print the version")

	switch err := flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		return usage.String(), nil
	case err != nil:
		return "", usageError{err}
	case flags.NArg() > 0:
		return "", usageError{fmt.Errorf("unexpected argument %q", flags.Arg(0))}
	case *version:
		return "fsmdump " + buildVersion() + "\n", nil
	}
	return r.render(ctx)
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
