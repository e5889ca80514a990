package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRun(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("../../actions/ignition/testdata")))
	t.Chdir(dir)
	require.NoError(t, os.WriteFile("config.yaml", []byte("token: t\n"), 0o600))
	require.NoError(t, os.WriteFile("node.yaml", []byte("kind: RKE2Config\n"), 0o600))
	require.NoError(t, os.WriteFile("butane.yaml", []byte(`{kind: RKE2Config, spec: {agentConfig: {additionalUserData:
  {config: "storage: {files: [{path: /copy, contents: {local: config.yaml}}]}"}}}}`), 0o600))
	const flags = "--version v1.34.1+rke2r1 --rke2-config config.yaml "
	for _, c := range []struct {
		line           string
		status         int
		stdout, stderr string
	}{
		{flags + "--role init node.yaml", 0, `^{"ignition".*"3.3.0".*p.lxroot.*}\n$`, "^$"},
		{flags + "--role worker --os other -", 0, `"storage":{"files":.*}\]},"systemd"`, "warning: .* has no server"},
		{"--name site-workers cluster.yaml secrets.yaml", 0, "registries.yaml", "^$"},
		{"--role server cluster.yaml secrets.yaml", 0, "audit-policy.yaml", "^$"},
		{"cluster.yaml", 1, "^$", `--name:\n  site-servers \(RKE2ControlPlane, cluster.yaml line \d+\)\n  site-workers `},
		{"--role init cluster.yaml", 1, "^$", `Secret "edge/audit" is not in the input`},
		{"node.yaml", 1, "^$", "give one, such as --version"},
		{flags + "--files-dir . butane.yaml", 0, `"/copy"`, "no server"},
		{"--version", 0, "^mkignition version ", "^$"},
		{"--help", 0, "Examples:", "^$"},
		{"completion bash", 0, "bash completion", "^$"},
		{flags + "--role init absent.yaml", 1, "^$", "absent.yaml: no such file"},
		{flags + "--role init config.yaml", 1, "^$", `config.yaml: kind is "", want RKE2Config`},
		{flags + "--role init --certs . node.yaml", 1, "^$", "server-ca.crt: no such file"},
		{flags + "--role init --version v1;id node.yaml", 1, "^$", `version "v1;id"`},
		{flags + "--role agent node.yaml", 2, "^$", "init, server or worker"},
		{flags + "--role init --os plan9 node.yaml", 2, "^$", "suse-micro or other"},
		{flags + "--role init", 2, "^$", "at least 1 arg"},
	} {
		var stdout, stderr strings.Builder
		status := run(strings.Fields(c.line), strings.NewReader("kind: RKE2Config"), &stdout, &stderr)
		assert.Equal(t, c.status, status, c.line)
		assert.Regexp(t, c.stdout, stdout.String(), c.line)
		assert.Regexp(t, c.stderr, stderr.String(), c.line)
	}
}
