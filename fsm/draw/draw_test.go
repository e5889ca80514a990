package draw_test

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"encoding/xml"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/fsm/draw"
)

var update = flag.Bool("update", false, "rewrite the golden files") //nolint:gochecknoglobals // flags are global

type order string

func (order) Fact() fsm.Fact { return fsm.NewFact[order]("order", "none", "tea", "coffee", "descale") }

type brewer struct{}

func (brewer) Heat(context.Context) error  { return nil }
func (brewer) Pour(context.Context) error  { return nil }
func (brewer) Flush(context.Context) error { return nil }

func coffeeMaker() draw.View {
	const cup, power fsm.Flag = "cup", "power"
	m := fsm.New[brewer]("brewer", "ready")
	m.State("on").Doc("Draw power.").Resumable().Wants("lamp").
		On(fsm.Changed).If(power.No()).To("off")
	m.State("ready").In("on").Doc("Wait for an order.").Resting().
		On(fsm.Changed).If(power.Yes(), fsm.Not[order]("none"), fsm.Not[order]("descale"), cup.Yes()).To("heat").
		On(fsm.Changed).If(power.Yes(), fsm.Is[order]("descale")).To("flush-tank")
	m.State("brewing").In("on").Doc("Make one drink.").Needs("pump").Deadline(90 * time.Second).
		On(fsm.Failed).To("ready").
		On(fsm.Timeout).To("ready")
	m.State("heat").In("brewing").Doc("Heat the water.").Do(brewer.Heat).Breakpoint("heat").
		On(fsm.Done).To("pour")
	m.State("pour").In("brewing").Doc("Fill the cup.").Do(brewer.Pour).
		On(fsm.Done).To("ready")
	m.State("flush-tank").In("on").Doc("Empty the tank.").Do(brewer.Flush).Destructive().Stops("pump").Retry(time.Second, time.Hour).
		On(fsm.Done).To("ready")
	m.State("off").Doc("Wait for power.").Resting().
		On(fsm.Changed).If(power.Yes()).To(fsm.Stored)
	m.Chore("warm", brewer.Heat).Doc("Keep the boiler warm.").If(power.Yes()).Every(10 * time.Minute).Files("/sys/boiler")
	return draw.Of(m.MustBuild().Table)
}

func oneDrink() []fsm.Step {
	return []fsm.Step{
		{From: "ready", On: fsm.Changed, To: "heat", Because: fsm.Facts{"power": "yes", "order": "tea", "cup": "yes"}},
		{From: "heat", On: fsm.Changed, To: "off", Because: fsm.Facts{"power": "no"}},
		{From: "off", On: fsm.Changed, To: "heat", Because: fsm.Facts{"power": "yes"}},
		{From: "heat", On: fsm.Done, To: "grind"}, // from another version
	}
}

// markup means something in each format.
const markup = `</svg><script>alert("x")</script> \N \" &lt; a|b *c* [d](e) --> f: {g}; #1 %% ` + "`h` \x1b[2J\n\\"

func marked() draw.View {
	m := fsm.New[brewer](markup, markup)
	m.State("In " + markup).Doc(markup)
	m.State(markup).In("In " + markup).Doc(markup).Resting().On(fsm.Changed).If(fsm.Flag(markup).Yes()).To("a-b")
	m.State("a-b").Doc("Has a twin.").On(fsm.Changed).To("a_b")
	m.State("a_b").Doc("Has a twin.").On(fsm.Changed).To("state")
	m.State("state").Doc("Is a keyword.").Resting()
	return draw.Of(m.MustBuild().Table)
}

func TestGolden(t *testing.T) {
	brewing, err := coffeeMaker().Only("brewing")
	require.NoError(t, err)
	files := map[string]string{"visited.dot": coffeeMaker().Visited(oneDrink()).Dot()}
	for name, view := range map[string]draw.View{"overview": coffeeMaker().Overview(), "markup-overview": marked().Overview()} {
		files[name+".mmd"], files[name+".dot"] = view.Mermaid(), view.Dot()
	}
	for name, view := range map[string]draw.View{"whole": coffeeMaker(), "part": brewing, "markup": marked()} {
		files[name+".mmd"], files[name+".dot"] = view.Mermaid(), view.Dot()
		files[name+".md"], files[name+".json"] = view.Markdown(), draw.JSON(view)
	}
	for name, got := range files {
		golden := filepath.Join("testdata", name)
		if *update {
			require.NoError(t, os.WriteFile(golden, []byte(got), 0o644))
		}
		want, err := os.ReadFile(golden)
		require.NoError(t, err)
		assert.Equal(t, string(want), got, "%s differs; -update rewrites it", golden)
		assert.NotContains(t, got, "\x1b")
	}
}

func TestOnly_WantsAParent(t *testing.T) {
	for _, state := range []fsm.State{"heat", "grind", ""} {
		_, err := coffeeMaker().Only(state)
		assert.EqualError(t, err, fmt.Sprintf("%q is not a parent state of brewer, whose parents are [on brewing]", state))
	}
}

func TestJSON_JoinsConditionsOnOneFact(t *testing.T) {
	var document struct {
		Machines []struct {
			Transitions []struct{ If map[string][]string }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(draw.JSON(coffeeMaker(), marked())), &document))
	require.Len(t, document.Machines, 2)
	assert.Equal(t, []string{"tea", "coffee"}, document.Machines[0].Transitions[1].If["order"])
}

func needGraphviz(t *testing.T) {
	if _, err := exec.LookPath("dot"); err != nil {
		t.Skip(err)
	}
}

func TestSVG_KeepsMarkupAsText(t *testing.T) {
	needGraphviz(t)
	svg, err := marked().SVG(t.Context())
	require.NoError(t, err)
	assert.True(t, strings.HasPrefix(svg, fmt.Sprintf("<!-- dot source sha256:%x -->\n<svg", sha256.Sum256([]byte(marked().Dot())))))

	var texts []string
	for decoder := xml.NewDecoder(strings.NewReader(svg)); ; {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			break
		}
		require.NoError(t, err)
		switch token := token.(type) {
		case xml.StartElement:
			require.NotEqual(t, "script", token.Name.Local)
		case xml.CharData:
			texts = append(texts, strings.Join(strings.Fields(string(token)), " "))
		}
	}
	shown := strings.NewReplacer(" \x1b", " ", "\n", " ").Replace(markup)
	assert.Subset(t, texts, []string{shown, "In " + shown, "if " + shown + "=yes", "a-b", "a_b", "state"})
}

func TestSVG_OverviewKeepsMarkupAsText(t *testing.T) {
	needGraphviz(t)
	svg, err := marked().Overview().SVG(t.Context())
	require.NoError(t, err)
	assert.NotContains(t, svg, "<script")
	assert.Contains(t, svg, "In &lt;/svg&gt;&lt;script&gt;")
	require.NoError(t, xml.Unmarshal([]byte(svg), new(struct{})))
}

func TestHTML(t *testing.T) {
	needGraphviz(t)
	page, err := marked().Visited([]fsm.Step{{From: markup, On: markup, To: "<img>", Because: fsm.Facts{markup: markup}}}).HTML(t.Context())
	require.NoError(t, err)
	assert.Equal(t, 1, strings.Count(page, "<script>"))
	assert.NotContains(t, page, "<img>")

	page, err = coffeeMaker().Visited(slices.Repeat(oneDrink(), 25_000)).HTML(t.Context())
	require.NoError(t, err)
	assert.Contains(t, page, `<ol start="99801">`)
	assert.Less(t, len(page), 64<<10)
}

func TestGraphviz_MissingOrFailing(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	_, err := coffeeMaker().HTML(t.Context())
	require.ErrorContains(t, err, "install Graphviz")

	for script, want := range map[string]string{"echo no layout engine >&2; exit 1": "exit status 1: no layout engine", "": "printed no SVG"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, "dot"), []byte("#!/bin/sh\n"+script), 0o700))
		_, err = coffeeMaker().SVG(t.Context())
		require.ErrorContains(t, err, want)
	}
}
