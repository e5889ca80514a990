//go:build browser

package controller

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/cluster"
)

// visitor holds the page in a frame, since the page itself may run no script. It
// clicks whatever is on screen at the middle of some words, and notes what a reader sees.
const visitor = `<!doctype html><meta charset="utf-8"><iframe width="%d" height="800"></iframe><script>
(async () => {
  const frame = document.querySelector("iframe"), seen = [];
  const all = selector => [...frame.contentDocument.querySelectorAll(selector)];
  const look = () => seen.push({
    Text: frame.contentDocument.body.innerText,
    Nodes: all("tbody th").map(e => e.firstChild.textContent.trim()),
    Search: all("[name=q]")[0].value,
    Arrows: all(".arrow").filter(e => e.getBoundingClientRect().width > 20).length,
    Styled: getComputedStyle(all("section")[0]).borderTopStyle === "solid",
    Overflows: frame.contentDocument.documentElement.scrollWidth > frame.clientWidth,
    Foreign: all("img, script").length + frame.contentWindow.performance.getEntriesByType("resource").length,
  });
  const press = (selector, words) => {
    const target = all(selector).find(e => e.textContent.includes(words));
    target.scrollIntoView({block: "center"});
    const box = target.getBoundingClientRect();
    frame.contentDocument.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2)
      .dispatchEvent(new MouseEvent("click", {bubbles: true, cancelable: true}));
  };
  const load = async act => {
    const loaded = new Promise(resolve => frame.onload = resolve);
    act();
    await loaded;
    look();
  };
  const click = (selector, words) => load(() => press(selector, words));
  const search = text => { all("[name=q]")[0].value = text; return click("button", "Show"); };
  await load(() => frame.src = "/behind/a/proxy/");
  %s
  document.body.innerHTML = "<output></output>";
  document.querySelector("output").textContent = JSON.stringify(seen);
})();
</script>`

type sight struct {
	Text, Search      string
	Nodes             []string
	Arrows, Foreign   int
	Styled, Overflows bool
}

// chromium needs that program on PATH, or named by $CHROMIUM.
func chromium(t *testing.T, args ...string) string {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	dir := t.TempDir()
	args = append([]string{
		"--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--user-data-dir=" + dir, "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
	}, args...)
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	browser := exec.CommandContext(ctx, cmp.Or(os.Getenv("CHROMIUM"), "chromium"), args...)
	browser.Env = append(os.Environ(), "HOME="+dir)
	out, err := browser.Output()
	require.NoError(t, err)
	return string(out)
}

// visit takes steps through a follower's page, in a window of some width. With
// $SCREENSHOTS set, it leaves a picture of the page in that directory.
func (b *bench) visit(t *testing.T, width int, steps string) (seen []sight) {
	follower, err := url.Parse(b.follow())
	require.NoError(t, err)
	mux := http.NewServeMux()
	mux.Handle("/behind/a/proxy/", http.StripPrefix("/behind/a/proxy", httputil.NewSingleHostReverseProxy(follower)))
	mux.HandleFunc("/{$}", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, visitor, width, steps) })
	server := httptest.NewServer(mux)
	defer server.Close()
	if dir := os.Getenv("SCREENSHOTS"); dir != "" {
		chromium(t, fmt.Sprintf("--window-size=%d,1200", width), "--screenshot="+filepath.Join(dir, t.Name()+".png"), follower.String())
	}

	_, output, finished := strings.Cut(chromium(t, "--window-size=1400,900", "--virtual-time-budget=10000", "--dump-dom", server.URL), "<body><output>")
	require.True(t, finished, "a click led nowhere")
	output, _, _ = strings.Cut(output, "</output>")
	require.NoError(t, json.Unmarshal([]byte(html.UnescapeString(output)), &seen))
	for i, s := range seen {
		assert.True(t, s.Styled, "step %d: the page's own policy refuses its style", i)
		assert.False(t, s.Overflows, "step %d: the page is wider than the window", i)
		assert.Zero(t, s.Foreign, "step %d", i)
	}
	return seen
}

func TestBrowser_FiveNodes(t *testing.T) {
	seen := newFleet(t, 5).visit(t, 1280, `press("summary", "12 pods"); look(); await click("#troubles a", "legacy");`)
	require.Len(t, seen, 3)
	start, opened, stranded := seen[0], seen[1], seen[2]

	assert.Equal(t, []string{"worker-0000", "worker-0002", "worker-0004", "worker-0003", "worker-0001"}, start.Nodes)
	assert.Equal(t, 6, start.Arrows)
	for _, want := range []string{
		"The disruption budget shop/checkout blocks a drain", "zone_free is false: 1 in maintenance, at most 1 (such as worker-0000)",
		"To in-maintenance if ready && zone_free, with cordon", "hook: want an http or https URL", "cordoned by others",
	} {
		assert.Contains(t, start.Text, want)
	}
	assert.NotContains(t, start.Text, "shop/checkout-11")
	assert.Contains(t, opened.Text, "shop/checkout-11")
	assert.Equal(t, []string{"worker-0002"}, stranded.Nodes)
}

func TestBrowser_FiveThousandNodes(t *testing.T) {
	seen := newFleet(t, 5000).visit(t, 1280, `
		await click(".profile:last-child .box", "maintenance-required");
		await click("nav a", "Next");
		await search("worker-4995");
		await click("form a", "All nodes");`)
	require.Len(t, seen, 5)
	start, waiting, next, found, all := seen[0], seen[1], seen[2], seen[3], seen[4]

	assert.Len(t, start.Nodes, 100)
	assert.Equal(t, []string{"worker-0000", "worker-0003"}, start.Nodes[:2], "those in maintenance come first")
	assert.Contains(t, start.Text, "1–100 of 5,000")
	assert.Regexp(t, `1,665 nodes\s+zone_free is false`, start.Text)
	assert.Contains(t, waiting.Text, "1–100 of 1,665")
	assert.Contains(t, next.Text, "101–200 of 1,665")
	assert.NotContains(t, waiting.Nodes, next.Nodes[0])
	assert.Equal(t, []string{"worker-4995"}, found.Nodes)
	assert.Equal(t, start.Nodes, all.Nodes)
}

func TestBrowser_UsersTextOnANarrowScreen(t *testing.T) {
	const markup = `"'><img src=x><script>&amp;`
	b := newBench(t, "", noHook)
	b.configure(fmt.Sprintf(`
intervals: {requeue: 1h}
instances:
  check: [{type: hasAnnotation, name: noted, config: {key: note, value: x}}]
  trigger: [{type: alterLabel, name: %[1]q, config: {key: k}}]
profiles:
- {name: os, operational: {transitions: [{check: noted, trigger: %[1]q, next: in-maintenance}]}}
- {name: %[2]q}`, "t"+markup, "p"+markup+strings.Repeat("long", 40)))
	for name, annotations := range map[string]labels{
		"noted":                  {"note": markup},
		strings.Repeat("n", 253): {cluster.RecordAnnotation: `{"<img src=x>":1}`},
	} {
		b.add(name, "os", nil)
		b.edit(name, func(n *corev1.Node) { n.Annotations = annotations })
		b.settle(name)
	}
	typed, err := json.Marshal(markup)
	require.NoError(t, err)
	seen := b.visit(t, 500, `await click("h2 a", "0 nodes"); await search(`+string(typed)+`);`)
	require.Len(t, seen, 3)
	for _, want := range []string{"t" + markup, "p" + markup, fmt.Sprintf("note is %q", markup), `unknown field "<img src=x>"`} {
		assert.Contains(t, seen[0].Text, want)
	}
	assert.Equal(t, markup, seen[2].Search)
	assert.Contains(t, seen[2].Text, "No node matches.")
}
