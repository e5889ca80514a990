//go:build lab

package e2e

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// TestEmbedding runs a program of docs/embedding.md in place of noderunner.
func TestEmbedding(t *testing.T) {
	t.Parallel()
	overlay := t.TempDir()
	output, err := exec.CommandContext(t.Context(), "go", "build", "-o", filepath.Join(overlay, "opt/plant"), "../../../../docs/examples/plant").CombinedOutput()
	require.NoError(t, err, "%s", output)

	n := up(t, "--overlay", overlay, "--entrypoint", "/opt/plant run").node("node1")
	assert.Equal(t, "namespace/plant", n.sh("kubectl get namespace plant -o name"))
	assert.Contains(t, n.sh("noderunner history"), "done -> plant-namespace")
	n.awaitRunning("single")
}
