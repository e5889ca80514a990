//go:build linux

package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryCommandHasHelpWithExamplesAndAVersion(t *testing.T) {
	withRig(t, func(r *rig) {
		lines := []string{"noderunner", "k3s-control", "k3s-sctl", "/usr/bin/k3s-stop"}
		for _, cmd := range newRoot(r.site()).Commands() {
			lines = append(lines, "noderunner "+cmd.Name())
		}
		for _, line := range lines {
			assert.Contains(t, r.ok(line, "--help"), "Examples:\n", line)
			assert.Contains(t, r.ok(line, "--version"), " version ", line)
		}
		assert.Contains(t, r.ok("noderunner completion bash"), "__start_noderunner")
		assert.Contains(t, r.ok("noderunner __complete wait --for", ""), "\nvault-wait\n")
	})
}

func TestWrongUsage(t *testing.T) {
	withRig(t, func(r *rig) {
		for line, want := range map[string]string{
			"":                                 "a command is needed",
			"stauts":                           "unknown command",
			"wait":                             `"for" not set`,
			"wait --for asleep":                `no state "asleep"`,
			"wait --for running --timeout=-1s": "negative",
			"history --since yesterday":        `--since "yesterday" is neither`,
			"config --profile mainframe":       `unknown profile "mainframe": want eve or cloud`,
			"k3s reload":                       `invalid argument "reload"`,
		} {
			got := r.run("noderunner " + line)
			assert.Equal(t, 2, got.status, line)
			assert.Contains(t, got.errors, want, line)
		}
	})
}

func TestOnAHostThatIsNoNode_CommandsFailAndWriteNothing(t *testing.T) {
	withRig(t, func(r *rig) {
		r.remove("/persist", "/run", "/var")
		for _, line := range []string{"status", "history", "pause", "resume", "retry", "plan", "doctor", "bundle", "k3s stop", "k3s start"} {
			got := r.run("noderunner " + line)
			assert.Equal(t, 1, got.status, line)
			assert.Regexp(t, "not running|no runner is running|not an EVE node", got.out+got.errors, line)
		}
		for _, dir := range []string{"/persist", "/run", "/var"} {
			_, err := r.host.FS.Stat(dir)
			assert.ErrorIs(t, err, os.ErrNotExist)
		}
	})
}

func TestConfig_NamedFileDefaultFileAndNone(t *testing.T) {
	withRig(t, func(r *rig) {
		assert.Contains(t, r.ok("noderunner config"), "  join: 5m0s\n")

		r.write("/etc/nodefsm/config.yaml", "deadlines: {join: 20m}\n")
		printed := r.ok("noderunner config")
		assert.Contains(t, printed, "  join: 20m0s\n")

		r.write("/etc/nodefsm/config.yaml", "\nmirror: []\n")
		for _, command := range []string{"config", "plan", "doctor"} {
			got := r.run("noderunner " + command)
			assert.Equal(t, 1, got.status)
			assert.Contains(t, got.out+got.errors, `/etc/nodefsm/config.yaml:2: unknown key "mirror"`)
		}

		file := filepath.Join(t.TempDir(), "mine.yaml")
		assert.Contains(t, r.run("noderunner config --config", file).errors, file+": no such file")
		require.NoError(t, os.WriteFile(file, []byte(printed), 0o600))
		assert.Equal(t, printed, r.ok("noderunner config --config", file))
	})
}

// Any of these packages would take the binary past 20 MiB.
func TestLinksNoLargeClient(t *testing.T) {
	output, err := exec.Command("go", "list", "-deps", "../../cmd/noderunner").Output()
	require.NoError(t, err)
	packages := strings.Fields(string(output))
	assert.Contains(t, packages, "k8s.io/client-go/rest")
	for _, large := range []string{"k8s.io/client-go/kubernetes", "k8s.io/client-go/discovery", "github.com/prometheus/client_golang/prometheus"} {
		assert.NotContains(t, packages, large)
	}
}
