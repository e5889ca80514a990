//go:build browser

package draw_test

import (
	"cmp"
	"context"
	"encoding/json"
	"html"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// visitor is added to the page. It clicks whatever is on screen at the middle of
// some words, and notes what a reader then sees.
const visitor = `<script>
(async () => {
  const seen = [];
  const look = () => seen.push({
    Text: document.querySelector("aside").innerText,
    Selected: [...document.querySelectorAll(".selected")].map(e => e.id).sort(),
  });
  const click = async (selector, words) => {
    const target = [...document.querySelectorAll(selector)].find(e => e.textContent === words && e.checkVisibility());
    const box = target.getBoundingClientRect();
    const moved = new Promise(resolve => addEventListener("hashchange", resolve, {once: true}));
    document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2)
      .dispatchEvent(new MouseEvent("click", {bubbles: true, cancelable: true}));
    await moved;
    look();
  };
  look();
  await click("svg text", "pour");
  await click("section a", "ready");
  await click("svg text", "brewing");
  document.body.innerHTML = "<output></output>";
  document.querySelector("output").textContent = JSON.stringify(seen);
})();
</script>`

// The test needs Graphviz, and Chromium on PATH or named by $CHROMIUM.
func TestBrowser_ClickingThroughThePage(t *testing.T) {
	page, err := coffeeMaker().Visited(oneDrink()).HTML(t.Context())
	require.NoError(t, err)
	dir := t.TempDir()
	file := filepath.Join(dir, "page.html")
	require.NoError(t, os.WriteFile(file, []byte(page+visitor), 0o600))

	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	browser := exec.CommandContext(ctx, cmp.Or(os.Getenv("CHROMIUM"), "chromium"),
		"--headless", "--no-sandbox", "--user-data-dir="+dir, "--window-size=1280,900",
		"--host-resolver-rules=MAP * ~NOTFOUND", "--virtual-time-budget=10000", "--dump-dom", "file://"+file)
	browser.Env = append(os.Environ(), "HOME="+dir)
	dom, err := browser.Output()
	require.NoError(t, err)
	_, output, finished := strings.Cut(string(dom), "<body><output>")
	require.True(t, finished, "a click led nowhere")
	output, _, _ = strings.Cut(output, "</output>")
	var seen []struct {
		Text     string
		Selected []string
	}
	require.NoError(t, json.Unmarshal([]byte(html.UnescapeString(output)), &seen))
	require.Len(t, seen, 4)
	start, pour, ready, brewing := seen[0], seen[1], seen[2], seen[3]

	assert.Contains(t, start.Text, "Click a state")
	assert.Contains(t, start.Text, "heat → off\nchanged with power=no")
	assert.NotContains(t, start.Text, "Fill the cup.")
	assert.Empty(t, start.Selected)

	assert.Contains(t, pour.Text, "Fill the cup.")
	assert.Contains(t, pour.Text, "Deadline\n1m30s")
	assert.Contains(t, pour.Text, "on changed to off\nif power=no")
	assert.Equal(t, []string{"s_heat-s_pour", "s_pour", "s_pour-s_ready"}, pour.Selected)

	assert.Contains(t, ready.Text, "Wait for an order.")
	assert.NotContains(t, ready.Text, "Fill the cup.")

	assert.Contains(t, brewing.Text, "Make one drink.")
	assert.Contains(t, brewing.Selected, "in_s_brewing")
}
