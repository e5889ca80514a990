package docs_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const library = "github.com/nodefsm/nodefsm"

// module is a directory outside the tree, from which Go lets only public packages be imported.
type module struct {
	*testing.T
	dir string
}

// newModule requires what the library does, so that the module cache has it all.
func newModule(t *testing.T) module {
	root, err := filepath.Abs("..")
	require.NoError(t, err)
	m := module{t, t.TempDir()}
	m.write("go.mod", read(t, "../go.mod"))
	m.write("go.sum", read(t, "../go.sum"))
	m.must("go", "mod", "edit", "-module", "example.com/outside", "-require", library+"@v0.0.0", "-replace", library+"="+root)
	return m
}

func (m module) write(name, text string) {
	name = filepath.Join(m.dir, name)
	require.NoError(m, os.MkdirAll(filepath.Dir(name), 0o755))
	require.NoError(m, os.WriteFile(name, []byte(text), 0o644))
}

func (m module) command(program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(m.Context(), program, args...)
	cmd.Dir = m.dir
	cmd.Env = append(cmd.Environ(), "GOPROXY=off", "GOWORK=off")
	return cmd
}

func (m module) run(program string, args ...string) (string, error) {
	out, err := m.command(program, args...).CombinedOutput()
	return string(out), err
}

func (m module) must(program string, args ...string) string {
	m.Helper()
	out, err := m.run(program, args...)
	require.NoError(m, err, out)
	return out
}

func TestOutside_TheTutorialsUpdater(t *testing.T) {
	m, blocks := newModule(t), goBlocks(t, "tutorial.md")
	require.Len(t, blocks, 5)
	program, test := strings.Join(blocks[:3], "\n"), blocks[3]
	m.write("main.go", program)
	m.write("main_test.go", test)
	assert.Less(t, strings.Count(program, "\n"), 130)
	assert.NotContains(t, program, "fsm.Stored", "it needs no state to resume")

	m.must("go", "build", "-ldflags", "-s -w", "-o", "updater")
	binary, err := os.Stat(filepath.Join(m.dir, "updater"))
	require.NoError(t, err)
	assert.Less(t, binary.Size(), int64(6<<20))
	assert.NotContains(t, m.must("go", "list", "-deps"), "k8s.io/")
	assert.NotContains(t, m.must("go", "list", "-deps"), "modernc.org/")
	t.Logf("%d lines, %.2f MiB", strings.Count(program, "\n"), float64(binary.Size())/(1<<20))

	m.write("device/firmware/a", "good 1")
	m.write("device/firmware/incoming", "bad 2")
	daemon := m.command("./updater", "run", "--root", "device")
	require.NoError(t, daemon.Start())
	t.Cleanup(func() { _ = daemon.Wait() }) // the test's context has killed it
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		history, _ := m.run("./updater", "history", "--root", "device")
		assert.Regexp(c, `(?s)verify > roll-back.*discard > idle`, history)
	}, 5*time.Minute, 50*time.Millisecond)
	assert.Contains(t, m.must("./updater", "status", "--root", "device"), "idle: Wait for an image.")

	assert.Regexp(t, `(?s)\d{3} runs, 0 failed.*\d{3} runs, 0 failed`, m.must("go", "test", "-v", "-vet=off"))

	m.write("main.go", regexp.MustCompile(`func \(d device\) activate.*\n`).ReplaceAllLiteralString(program, carelessAction))
	out, err := m.run("go", "test", "-vet=off", "-run", "Good")
	require.Error(t, err)
	assert.Contains(t, out, "after a power cut")
}

// carelessAction is the tutorial's action that is not safe to repeat.
const carelessAction = `func (d device) activate(context.Context) error {
	if now, _ := d.disk.Readlink(active); now == slot(0) {
		return files.Link(d.disk, slot(1), active)
	}
	return files.Link(d.disk, slot(0), active)
}
`

func TestOutside_TheTunnelAddOn(t *testing.T) {
	m, program := newModule(t), read(t, "examples/tunnel/main.go")
	m.write("main.go", program)
	m.write("main_test.go", read(t, "examples/tunnel/main_test.go"))
	assert.Less(t, strings.Count(program, "\n"), 60)
	assert.Equal(t, 3, strings.Count(m.must("go", "test", "-v", "-vet=off"), " runs, 0 failed"))

	// These commands read only what they are given, and look for no runner.
	m.must("go", "build", "-ldflags", "-s -w", "-o", "tunnel")
	m.write("blank/persist/tunnel.conf", "")
	assert.Contains(t, plannedStates(t, m.must("./tunnel", "plan", "--root", "blank", "--json")), "descheduler tunnel addons-ready")
	assert.Contains(t, m.must("./tunnel", "diagram", "--state", "first-boot"), `"tunnel"`)
	assert.Contains(t, m.must("./tunnel", "__complete", "wait", "--for", ""), "\nadd-tunnel\n")
	m.write("config.yaml", "deadlines: {remove-tunnel: 7m}\n")
	assert.Contains(t, m.must("./tunnel", "config", "--config", "config.yaml"), "remove-tunnel: 7m")
}

func plannedStates(t *testing.T, text string) string {
	var plan struct{ Path []struct{ State string } }
	require.NoError(t, json.Unmarshal([]byte(text), &plan))
	var states strings.Builder
	for _, step := range plan.Path {
		states.WriteString(step.State + " ")
	}
	return states.String()
}
