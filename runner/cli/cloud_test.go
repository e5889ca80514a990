//go:build linux

package cli

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRunCloud_RefusesUnlessToldWhereKubeEnvIs(t *testing.T) {
	withRig(t, func(r *rig) {
		for line, want := range map[string]result{
			"run --profile cloud": {status: 1, errors: "not a cloud node"},
			"run --profile cloud --kube-env " + filepath.Join(t.TempDir(), "absent"): {status: 1, errors: "absent: no such file"},
			"run --kube-env file": {status: 2, errors: "needs --profile cloud"},
		} {
			got := r.run("noderunner " + line)
			assert.Equal(t, want.status, got.status, line)
			assert.Contains(t, got.errors, want.errors)
		}
	})
}

func TestPlanAndDoctor_TakeTheProfileOfAMachineThatHasNeverRun(t *testing.T) {
	withRig(t, func(r *rig) {
		assert.Contains(t, r.run("noderunner doctor --profile cloud").out, "none is stored")
		assert.Contains(t, r.ok("noderunner plan --profile cloud --kube-env /absent.yaml"), "/absent.yaml")
		assert.Equal(t, 2, r.run("noderunner doctor --profile clod").status)
	})
}
