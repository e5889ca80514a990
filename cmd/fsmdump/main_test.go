package main

import (
	stdjson "encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func fsmdump(t *testing.T, args ...string) (status int, stdout, stderr string) {
	var out, errs strings.Builder
	return run(t.Context(), args, &out, &errs), out.String(), errs.String()
}

func succeeds(t *testing.T, args ...string) string {
	t.Helper()
	status, stdout, stderr := fsmdump(t, args...)
	require.Zero(t, status, stderr)
	require.Empty(t, stderr)
	return stdout
}

func TestDefaultIsTheLifecycleAsMermaid(t *testing.T) {
	out := succeeds(t)
	assert.True(t, strings.HasPrefix(out, "stateDiagram-v2\n"))
	assert.Contains(t, out, `"vault-wait"`)
	assert.Equal(t, out, succeeds(t, "-machine", "lifecycle", "-format", "mermaid"))
}

func TestJSON_HasEveryMachineUnlessOneIsNamed(t *testing.T) {
	names := func(args ...string) (names []string) {
		var document struct{ Machines []struct{ Name string } }
		require.NoError(t, stdjson.Unmarshal([]byte(succeeds(t, append(args, "-format", "json")...)), &document))
		for _, m := range document.Machines {
			names = append(names, m.Name)
		}
		return names
	}
	assert.Subset(t, names(), []string{"lifecycle", "service"})
	assert.Equal(t, []string{"service"}, names("-machine", "service"))
	assert.Equal(t, []string{"lifecycle"}, names("-state", "single-to-cluster"))
}

func TestHelpAndVersion(t *testing.T) {
	assert.Contains(t, succeeds(t, "--help"), "Examples:")
	assert.Regexp(t, `^fsmdump version \S+\n$`, succeeds(t, "-version"))
	assert.Contains(t, succeeds(t, "completion", "bash"), "__start_fsmdump")
	_, offered, _ := fsmdump(t, "__complete", "-state", "")
	assert.Contains(t, offered, "single-to-cluster\n")
}

func TestWrongUsage(t *testing.T) {
	for args, want := range map[string]string{
		"-format png":             `no format "png"`,
		"-machine toaster":        `no machine "toaster": choose from lifecycle, service`,
		"-state vault-wait":       `"vault-wait" is not a parent state`,
		"-format json -journal j": "-journal marks a diagram",
		"lifecycle":               `unknown command "lifecycle"`,
		"--colour":                "unknown flag: --colour",
		"-overview -format json":  "-overview is for a diagram",
	} {
		status, stdout, stderr := fsmdump(t, strings.Fields(args)...)
		assert.Equal(t, 2, status, args)
		assert.Empty(t, stdout)
		assert.Contains(t, stderr, want)
	}
}

func TestWithoutGraphviz(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	status, stdout, stderr := fsmdump(t, "-format", "svg")
	assert.Equal(t, 1, status)
	assert.Empty(t, stdout)
	assert.Contains(t, stderr, "install Graphviz")
}

func TestJournal(t *testing.T) {
	const entries = `{"machine":"lifecycle","from":"prereqs","on":"done","to":"identity"}
{"machine":"k3s","from":"stopped","on":"changed","to":"preparing"}
{"machine":"lifecycle","note":"paused"}
{"machine":"lifecycle","from":"identity","on":"do`
	file := filepath.Join(t.TempDir(), "journal.jsonl")
	for _, content := range []string{entries, "\ufeff" + strings.ReplaceAll(entries, "\n", "\r\n\r\n")} {
		require.NoError(t, os.WriteFile(file, []byte(content), 0o600))
		out := succeeds(t, "-journal", file)
		assert.Contains(t, out, "class s_prereqs visited\n")
		assert.Equal(t, 2, strings.Count(out, " visited\n"))
		assert.Contains(t, succeeds(t, "-journal", file, "-machine", "service"), "class s_preparing visited\n")
	}

	for want, spoil := range map[string]func() error{
		"records no transition": func() error { return os.WriteFile(file, []byte("not a journal"), 0o600) },
		"larger than 32 MiB":    func() error { return os.Truncate(file, maxJournal+1) },
		"no such file":          func() error { return os.Remove(file) },
	} {
		require.NoError(t, os.WriteFile(file, nil, 0o600))
		require.NoError(t, spoil())
		status, _, stderr := fsmdump(t, "-journal", file)
		assert.Equal(t, 1, status)
		assert.Contains(t, stderr, want)
		assert.Contains(t, stderr, file)
	}
}

func TestJournal_NamesTheStatesThatAreNotDrawn(t *testing.T) {
	file := filepath.Join(t.TempDir(), "journal.jsonl")
	require.NoError(t, os.WriteFile(file, []byte(`{"machine":"lifecycle","from":"descheduler","on":"done","to":"tunnel"}
{"machine":"tunnel","from":"stopped","on":"changed","to":"preparing"}
{"machine":"lifecycle","from":"tunnel","on":"done","to":"plant\u001b[2J"}
`), 0o600))
	status, stdout, stderr := fsmdump(t, "-journal", file)
	assert.Zero(t, status)
	assert.Contains(t, stdout, "class s_descheduler visited\n")
	assert.Contains(t, stderr, `the lifecycle machine lacks, so they are not drawn: ["plant\x1b[2J" "tunnel"]`)
}

func TestMaintenance(t *testing.T) {
	file := filepath.Join(t.TempDir(), "maintenance.yaml")
	const config = `intervals: {requeue: 1m}
instances: {check: [{type: hasLabel, name: due, config: {key: "${NOT_NEEDED_TO_DRAW}"}}]}
profiles:
- {name: a, operational: {transitions: [{check: due, next: in-maintenance}]}}
`
	for _, c := range []struct {
		more, flag string
		status     int
		want       string
	}{
		{"", "-format=mermaid", 0, "due"},
		{"- name: b", "-format=mermaid", 2, "choose from a, b"},
		{"- name: b", "-machine=a", 0, "in-maintenance"},
		{"- name: b", "-format=markdown", 0, "## b"},
		{"- name: a", "-format=json", 1, file + `:5: name: "a" is used twice`},
	} {
		require.NoError(t, os.WriteFile(file, []byte(config+c.more), 0o600))
		status, stdout, stderr := fsmdump(t, "-maintenance", file, c.flag)
		assert.Equal(t, c.status, status, c)
		assert.Contains(t, stdout+stderr, c.want)
	}
}

func TestLinksNoKubernetesClient(t *testing.T) {
	packages, err := exec.Command("go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	assert.Contains(t, string(packages), "states/lifecycle")
	assert.NotContains(t, string(packages), "k8s.io/client-go")
	assert.NotContains(t, string(packages), "modernc.org")
}
