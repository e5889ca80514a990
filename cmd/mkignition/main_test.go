package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRun(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("config.yaml", []byte("token: t\n"), 0o600))
	require.NoError(t, os.WriteFile("node.yaml", []byte("kind: RKE2Config\n"), 0o600))
	const flags = "--version v1.34.1+rke2r1 --rke2-config config.yaml "
	for _, c := range []struct {
		line           string
		status         int
		stdout, stderr string
	}{
		{flags + "--role init node.yaml", 0, `^{"ignition".*"3.3.0".*p.lxroot.*}\n$`, "^$"},
		{flags + "--role worker --os other -", 0, `"storage":{"files":.*}\]},"systemd"`, "warning: .* has no server"},
		{"--version", 0, "^mkignition version ", "^$"},
		{"--help", 0, "Examples:", "^$"},
		{"completion bash", 0, "bash completion", "^$"},
		{flags + "--role init absent.yaml", 1, "^$", "absent.yaml: no such file"},
		{flags + "--role init config.yaml", 1, "^$", `config.yaml: kind is "", want RKE2Config`},
		{flags + "--role init --certs . node.yaml", 1, "^$", "server-ca.crt: no such file"},
		{flags + "--role init --version v1;id node.yaml", 1, "^$", `version "v1;id"`},
		{flags + "--role agent node.yaml", 2, "^$", "init, server or worker"},
		{flags + "--role init --os plan9 node.yaml", 2, "^$", "suse-micro or other"},
		{flags + "node.yaml", 2, "^$", `"role" not set`},
		{flags + "--role init", 2, "^$", "accepts 1 arg"},
	} {
		var stdout, stderr strings.Builder
		status := run(strings.Fields(c.line), strings.NewReader("kind: RKE2Config"), &stdout, &stderr)
		assert.Equal(t, c.status, status, c.line)
		assert.Regexp(t, c.stdout, stdout.String(), c.line)
		assert.Regexp(t, c.stderr, stderr.String(), c.line)
	}
}
