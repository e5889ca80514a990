package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/fsm/draw"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/cli/cmdline"
	"github.com/nodefsm/nodefsm/states/cloud"
	"github.com/nodefsm/nodefsm/states/lifecycle"
	"github.com/nodefsm/nodefsm/states/linux"
	"github.com/nodefsm/nodefsm/states/service"
)

// maxJournal is many times what a runner keeps.
const maxJournal = 32 << 20

type format string

const (
	mermaid  format = "mermaid"
	dot      format = "dot"
	svg      format = "svg"
	html     format = "html"
	markdown format = "markdown"
	json     format = "json"
)

// isDiagram tells the formats that show one machine from those that list any number.
func (f format) isDiagram() bool { return f != markdown && f != json }

// machines lists the tables, the default first.
func machines() []*fsm.Table {
	return []*fsm.Table{lifecycle.Machine().Table, service.Machine().Table, cloud.Machine().Table, linux.Machine().Table}
}

// request is what the flags ask for.
type request struct {
	machine  string
	format   format
	state    fsm.State
	journal  string
	overview bool
	// maintenance is a file whose profiles take the place of the built-in machines.
	maintenance string
	// notes gets what a reader of the result should know of it.
	notes io.Writer
}

func (r request) render(ctx context.Context) (string, error) {
	views, err := r.views()
	if err != nil {
		return "", err
	}
	switch r.format {
	case mermaid:
		return views[0].Mermaid(), nil
	case dot:
		return views[0].Dot(), nil
	case svg:
		return views[0].SVG(ctx)
	case html:
		return views[0].HTML(ctx)
	case json:
		return draw.JSON(views...), nil
	case markdown:
		var sections []string
		for _, view := range views {
			sections = append(sections, view.Markdown())
		}
		return strings.Join(sections, "\n"), nil
	}
	return "", cmdline.UsageErrorf("there is no format %q: choose mermaid, dot, svg, html, markdown or json", r.format)
}

func (r request) views() ([]draw.View, error) {
	if r.journal != "" && !r.format.isDiagram() {
		return nil, cmdline.UsageErrorf("-journal marks a diagram, which %s is not", r.format)
	}
	if r.overview && (!r.format.isDiagram() || r.state != "") {
		return nil, cmdline.UsageErrorf("-overview is for a diagram of a whole machine")
	}
	tables, err := r.tables()
	if err != nil {
		return nil, err
	}
	views := make([]draw.View, len(tables))
	for i, table := range tables {
		views[i] = draw.Of(table)
	}
	if r.state != "" {
		if views[0], err = views[0].Only(r.state); err != nil {
			return nil, cmdline.UsageErrorf("%w", err)
		}
	}
	if r.overview {
		views[0] = views[0].Overview()
	}
	if r.journal != "" {
		path, err := readPath(r.journal, tables[0])
		if err != nil {
			return nil, err
		}
		if unknown := statesOutside(tables[0], path); len(unknown) > 0 {
			fmt.Fprintf(r.notes, "fsmdump: %s passes states that the %s machine lacks, so they are not drawn: %q\n"+
				"The command \"diagram\" of the program that wrote it draws that program's own machine.\n", r.journal, tables[0].Name(), unknown)
		}
		views[0] = views[0].Visited(path)
	}
	return views, nil
}

func (r request) tables() ([]*fsm.Table, error) {
	all := machines()
	if r.maintenance != "" {
		var err error
		if all, err = maintconfig.Tables(r.maintenance); err != nil {
			return nil, err
		}
	}
	switch {
	case r.machine != "":
	case r.maintenance != "" && len(all) > 1 && r.format.isDiagram():
		return nil, cmdline.UsageErrorf("%s shows one profile: choose from %s with -machine, or use -format markdown", r.format, namesOf(all))
	case r.format.isDiagram() || r.state != "":
		return all[:1], nil
	default:
		return all, nil
	}
	for _, table := range all {
		if table.Name() == r.machine {
			return []*fsm.Table{table}, nil
		}
	}
	return nil, cmdline.UsageErrorf("there is no machine %q: choose from %s", r.machine, namesOf(all))
}

func namesOf(tables []*fsm.Table) string {
	var names []string
	for _, table := range tables {
		names = append(names, table.Name())
	}
	return strings.Join(names, ", ")
}

// statesOutside returns the states of a path that the table does not have, as an
// embedder's or another release's.
func statesOutside(table *fsm.Table, path []fsm.Step) (unknown []fsm.State) {
	for _, step := range path {
		for _, state := range []fsm.State{step.From, step.To} {
			if _, known := table.Spec(state); !known && state != "" {
				unknown = append(unknown, state)
			}
		}
	}
	slices.Sort(unknown)
	return slices.Compact(unknown)
}

// readPath returns a machine's steps in a journal. They are told by their
// states, since each instance of the service machine goes by its daemon's name.
func readPath(journal string, table *fsm.Table) ([]fsm.Step, error) {
	file, err := os.Open(journal)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxJournal+1))
	if err != nil {
		return nil, err
	}
	if len(content) > maxJournal {
		return nil, fmt.Errorf("%s is larger than %d MiB", journal, maxJournal>>20)
	}
	var path []fsm.Step
	for _, entry := range runner.ParseJournal(bytes.TrimPrefix(content, []byte("\ufeff"))) {
		_, known := table.Spec(entry.From)
		if entry.To != "" && (known || entry.Machine == table.Name()) {
			path = append(path, entry.Step)
		}
	}
	if len(path) == 0 {
		return nil, fmt.Errorf("%s records no transition of the %s machine", journal, table.Name())
	}
	return path, nil
}
