package eve_test

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/eve"
	"github.com/nodefsm/nodefsm/actions/files"
)

const nextMinor, skippedTo, backup = "v1.35.0+k3s1", "v1.36.1+k3s1", "/var/lib/k3s/backup"

// backedUpByTheFirstRelease leaves what its back-up-k3s did, which names no version.
func (r *rig) backedUpByTheFirstRelease(trying string) {
	r.memory.K3s.Trying = trying
	r.write("/var/lib/k3s/staged/"+trying+"/k3s", trying, backup+"/bundle", builtIn)
	require.NoError(r.t, r.fs.Link(actions.EVEK3sBinary, backup+"/k3s"))
	require.NoError(r.t, files.Copy(r.ctx, r.fs, k3sDir+"/server/db", backup+"/db"))
}

func TestSwitchK3s_DoesNotFinishAStoredMoveThatSkipsAMinor(t *testing.T) {
	withK3s(t, func(r *rig) {
		r.backedUpByTheFirstRelease(skippedTo)
		r.twice(r.SwitchK3s)
		assert.Equal(t, builtIn, r.text(actions.EVEK3sBinary))
	})
}

func TestRollBack_OfATrialThatTheFirstReleaseBegan(t *testing.T) {
	for trying, want := range map[string]string{newer: "written on trial", nextMinor: "objects"} {
		withK3s(t, func(r *rig) {
			r.backedUpByTheFirstRelease(trying)
			r.twice(r.SwitchK3s)
			r.write(sqlite, "written on trial")
			r.twice(r.RollBackK3s)
			assert.Equal(t, []string{builtIn, want}, []string{r.text(actions.EVEK3sBinary), r.text(sqlite)})
			assert.Equal(t, trying == nextMinor, len(r.Observe().Lost) == 1)
		})
	}
}

func TestRollBack_ThatWasCutBetweenTheDatabaseAndItsLogIsFinished(t *testing.T) {
	withK3s(t, func(r *rig) {
		r.write(sqlite+"-wal", "commits")
		r.backedUpByTheFirstRelease(newer)
		require.NoError(t, files.Remove(r.fs, sqlite+"-wal", backup+"/db/state.db"))
		r.twice(r.RollBackK3s)
		assert.Equal(t, "commits", r.text(sqlite+"-wal"))
	})
}

func TestObserve_NamesARefusedReleaseWithoutRunningAProgram(t *testing.T) {
	withK3s(t, func(r *rig) {
		r.write(actions.K3sVersionTopic, `{"K3sVersion":"`+skippedTo+`"}`, "/var/lib/k3s/staged/"+skippedTo+"/k3s", skippedTo)
		seen := eve.ObserveCopy(actions.Host{FS: r.fs, Clock: r.clock}, actions.DefaultSettings(), r)
		assert.Empty(t, seen.StagedK3s)
		require.Len(t, seen.Problems, 1)
		assert.Contains(t, seen.Problems[0].Message, "a release of v1.35 first")
	})
}

// pauses is a reporter that keeps the longest time without progress.
type pauses struct {
	*rig
	last, longest time.Duration
}

func (p *pauses) Progressed() {
	now := p.clock.Uptime()
	p.last, p.longest = now, max(p.longest, now-p.last)
}

func TestBackUpK3s_OnASlowDiskShowsProgress(t *testing.T) {
	withK3s(t, func(r *rig) {
		r.write(sqlite+"-wal", "commits")
		slow := r.fs.WithHook(func(e actionstest.Effect) error {
			if e.Op == "write" && strings.HasPrefix(e.Path, backup+"/db") {
				r.clock.Wait(context.Background(), 6*time.Minute, nil)
			}
			return nil
		})
		steps := eve.New(actions.Host{FS: slow, Clock: r.clock, Launcher: r}, actions.DefaultSettings(), r, zap.NewNop()).Steps
		began := r.clock.Uptime()
		p := &pauses{rig: r, last: began}
		require.NoError(t, steps.BackUpK3s(actions.WithReporter(r.ctx, p)))
		p.Progressed()
		assert.Greater(t, r.clock.Uptime()-began, 10*time.Minute)
		assert.Less(t, p.longest, time.Minute)
	})
}

func TestRestartWatchers_SparesMachinesVolumesAndPlainApplications(t *testing.T) {
	withK3s(t, func(r *rig) {
		restarted := map[string]bool{}
		for _, pod := range []struct {
			name, owner, account, component string
			restarted                       bool
		}{
			{"kubevirt/virt-handler", "DaemonSet", "kubevirt-handler", "", true},
			{"monitoring/prometheus", "StatefulSet", "prometheus", "", true},
			{"bound/operator", "ReplicaSet", "default", "", true},
			{"eve-kube-app/application", "ReplicaSet", "default", "", false},
			{"bound/virt-launcher", "VirtualMachineInstance", "default", "", false},
			{"longhorn-system/instance-manager", "InstanceManager", "longhorn", "instance-manager", false},
			{"longhorn-system/share-manager", "ShareManager", "longhorn", "share-manager", false},
			{"longhorn-system/engine-image", "DaemonSet", "longhorn", "engine-image", false},
		} {
			namespace, name, _ := strings.Cut(pod.name, "/")
			restarted[name] = pod.restarted
			require.NoError(t, r.api.Put(actions.Ref{Kind: "v1/Pod", Namespace: namespace, Name: name},
				`{"metadata":{"labels":{"longhorn.io/component":"`+pod.component+`"},"ownerReferences":[{"kind":"`+pod.owner+`"}]},`+
					`"spec":{"nodeName":"","serviceAccountName":"`+pod.account+`"}}`))
		}
		require.NoError(t, r.api.Put(actions.Ref{Kind: "rbac.authorization.k8s.io/v1/RoleBinding", Namespace: "bound", Name: "view"},
			`{"subjects":[{"kind":"ServiceAccount","name":"default"}]}`))

		r.write(actions.RewindFile, "")
		r.twice(r.RestartWatchers)
		left, err := r.api.List(r.ctx, actions.Query{Kind: "v1/Pod"})
		require.NoError(t, err)
		for name, want := range restarted {
			assert.Equal(t, want, !slices.ContainsFunc(left, func(raw json.RawMessage) bool { return strings.Contains(string(raw), `"name":"`+name+`"`) }), name)
		}
		assert.False(t, files.Present(r.fs, actions.RewindFile))
	})
}

func TestStageK3s_DropsTheWayBackOfATrialThatNobodyJudges(t *testing.T) {
	withK3s(t, func(r *rig) {
		r.write("/var/lib/k3s/backup/version", "v1.33.1+k3s1", "/persist/status/zedkube/KubeConfig/global.json", `{"K3sVersion":""}`)
		require.EqualValues(t, builtIn, r.Observe().Disk.UnprovenK3s)
		require.NoError(t, r.StageK3s(r.ctx))
		assert.Empty(t, r.Observe().Disk.UnprovenK3s)
	})
}
