package eve_test

import (
	"compress/gzip"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
)

func TestRotateLogs_KeepsThreeCopiesAndTenArchives(t *testing.T) {
	const dir = "/persist/kubelog/"
	withRig(t, func(r *rig) {
		full := strings.Repeat("x", 5<<20+1)
		r.write(dir+"k3s.log", full, dir+"k3s.log.1", "one", dir+"k3s.log.2", "two", dir+"k3s.log.3", "three", dir+"multus.log", full[1:])
		for day := 10; day < 22; day++ {
			r.write(fmt.Sprintf("%sk3s-2026-01-%dT00-00-00.000.log.gz", dir, day), "")
		}
		before, _ := r.fs.Inode(dir + "k3s.log")
		r.twice(r.RotateLogs)

		after, _ := r.fs.Inode(dir + "k3s.log")
		assert.Equal(t, before.Number, after.Number, "its writer keeps it open")
		sizes := map[string]int{}
		for name, content := range r.tree("/persist/kubelog") {
			sizes[name] = len(content)
		}
		assert.Subset(t, sizes, map[string]int{"k3s.log": 0, "k3s.log.1": len(full), "multus.log": len(full) - 1, "k3s-2026-01-12T00-00-00.000.log.gz": 0})
		assert.Equal(t, "one two", r.text(dir+"k3s.log.2")+" "+r.text(dir+"k3s.log.3"))
		assert.Len(t, sizes, 5+10)

		r.write(dir+"k3s.log", strings.Repeat("\x00", len(full))+"k3s goes on at its old offset")
		r.twice(r.RotateLogs)
		assert.Equal(t, "one", r.text(dir+"k3s.log.2"))
	})
}

func TestCrashLog_HoldsTheLastStartWithoutItsToken(t *testing.T) {
	withRig(t, func(r *rig) {
		r.write(k3sDir+"/server/token", "hunter2\n", "/persist/kubelog/k3s.log", "Starting k3s v1\nearlier\nat Starting k3s v1\nbad token hunter2\n")
		r.program("k3s").Crashed(4)
		require.NoError(t, actions.Sleep(r.ctx, r.clock, time.Second))
		z, err := gzip.NewReader(strings.NewReader(r.text("/persist/kubelog/k3s.log.restart.20260301-120000.4.gz")))
		require.NoError(t, err)
		saved, err := io.ReadAll(z)
		require.NoError(t, err)
		assert.Equal(t, "at Starting k3s v1\nbad token [redacted]\n", string(saved))
	})
}

func TestCopyKubeconfigs_PassesOverOneThatIsHalfWritten(t *testing.T) {
	withRig(t, func(r *rig) {
		for _, content := range []string{"client-key-data: A\n", "apiVersion: v"} {
			r.write(actions.KubeconfigFile, content)
			r.twice(r.CopyKubeconfigs)
			assert.Equal(t, "client-key-data: A\n", r.text("/run/.kube/k3s/k3s.yaml"))
		}
	})
}

func TestVNC_FollowsTheRequestAndItsCaller(t *testing.T) {
	withRig(t, func(r *rig) {
		vnc := r.program("vnc")
		r.twice(r.WatchVNCCaller)
		r.write(actions.VNCRequestFile, `{"VMIName":"app-1","VNC`)
		assert.False(t, vnc.Enabled())

		r.write(actions.VNCRequestFile, `{"VMIName":"app-1","VNCPort":5901,"CallerPID":77}`)
		assert.True(t, vnc.Enabled())
		command, err := vnc.Prepare(r.ctx)
		require.NoError(t, err)
		assert.Equal(t, "vnc app-1 -n eve-kube-app --port 5901 --proxy-only", strings.Join(command.Args, " "))
		require.Error(t, vnc.Health(r.ctx))
		r.listening, r.livePID = 5901, 77
		require.NoError(t, vnc.Health(r.ctx))

		r.stuck(r.WatchVNCCaller)
		assert.True(t, files.Present(r.fs, actions.VNCRequestFile))
		r.livePID = 0
		r.twice(r.WatchVNCCaller)
		assert.False(t, vnc.Enabled())
	})
}

func FuzzVNCRequest(f *testing.F) {
	f.Add(`{"VMIName":"app","VNCPort":5900}`)
	f.Add(`{"VMIName":"--kubeconfig=/x","VNCPort":5900}`)
	f.Fuzz(func(t *testing.T, request string) {
		withRig(t, func(r *rig) {
			r.write(actions.VNCRequestFile, request)
			if command, err := r.program("vnc").Prepare(r.ctx); err == nil {
				require.Regexp(t, `^\w`, command.Args[1])
			}
		})
	})
}

func TestStaleMounts_RunsOnlyIfTheImageHasIt(t *testing.T) {
	withRig(t, func(r *rig) {
		daemon := r.program("stale-mounts")
		assert.False(t, daemon.Enabled())
		command, err := daemon.Prepare(r.ctx)
		require.NoError(t, err)
		r.write(command.Path, "")
		assert.True(t, daemon.Enabled())
	})
}
