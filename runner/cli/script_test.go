//go:build linux

package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/files"
)

const ourContainer = "mnt:[4026532201]"

// process adds one to /proc.
func (r *rig) process(pid string, parent int, container, line string) {
	r.write("/proc/"+pid+"/cmdline", strings.ReplaceAll(line, " ", "\x00")+"\x00", "/proc/"+pid+"/status", fmt.Sprintf("Name:\tany\nPPid:\t%d\n", parent))
	require.NoError(r.t, files.Link(r.host.FS, container, "/proc/"+pid+"/ns/mnt"))
}

// mountAsTheScript moves /var/lib into the vault, and mounts it from there.
func (r *rig) mountAsTheScript() {
	require.NoError(r.t, files.Rename(r.host.FS, "/var/lib", "/persist/vault/kube"))
	require.NoError(r.t, files.MakeDir(r.host.FS, "/var/lib"))
	require.NoError(r.t, r.host.FS.(*actionstest.FS).Bind("/persist/vault/kube", "/var/lib"))
}

func TestPreflight_OnALiveNodeThatEVERuns(t *testing.T) {
	for name, line := range map[string]string{"cluster-init.sh": "/bin/sh /usr/bin/cluster-init.sh", "kube-init": "/usr/bin/kube-init"} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				r.furnish()
				r.mountAsTheScript()
				r.process("self", 900, ourContainer, "noderunner")
				r.process("731", 1, ourContainer, line)
				r.host.FS = r.host.FS.(*actionstest.FS).WithHook(func(e actionstest.Effect) error {
					t.Errorf("a pre-flight check has an effect: %v", e)
					return nil
				})

				assert.Contains(t, r.ok("noderunner plan"), "State: running\n")
				doctor := r.ok("noderunner doctor")
				assert.Contains(t, doctor, name+" (process 731) runs this node")
				refusal := r.run("noderunner run")
				assert.Equal(t, 1, refusal.status)
				assert.Contains(t, refusal.errors, name+" (process 731) runs this node")
				assert.NotContains(t, doctor+r.run("noderunner status").out, `"noderunner run"`)
			})
		})
	}
}

func TestPreflight_AProcessThatOnlyLooksLikeTheScript(t *testing.T) {
	withRig(t, func(r *rig) {
		r.process("self", 900, ourContainer, "noderunner")
		r.process("900", 899, ourContainer, "sh -c noderunner")
		r.process("899", 1, ourContainer, "/bin/sh /usr/bin/cluster-init.sh") // a wrapper, which has started us
		r.process("732", 1, ourContainer, "vi /usr/bin/cluster-init.sh")
		r.process("733", 1, "mnt:[4026532999]", "/usr/bin/kube-init") // in a pod
		f, _ := r.finding("runner")
		assert.Equal(t, actions.Failed, f.Verdict)
		assert.Equal(t, "no runner is running", f.Detail)
	})
}
