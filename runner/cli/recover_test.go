//go:build linux

package cli

import (
	"context"
	"net/netip"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/control"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/states/k3sflow"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

func TestRecover_BeginsOnlyWithYesAndWithoutQuorum(t *testing.T) {
	withRig(t, func(r *rig) {
		var status node.Status
		enter := func(state fsm.State) {
			store := runner.NewStore[actions.Memory](r.host.FS, node.EVEStoreDir, nil)
			store.Enter(fsm.Step{To: state}, fsm.Spec{Name: state, Resumable: true})
			assert.NoError(t, store.Flush())
			status.State = state
		}
		enter(k3sflow.Running)
		s := r.site()
		s.ask = func(context.Context, control.Command) (node.Status, error) { return status, nil }
		run := func(line string) result { return runAt(r.ctx, s, strings.Fields(line)) }
		asked := func() bool { return files.Present(r.host.FS, actions.RecoveryRequest) }

		assert.Contains(t, run("noderunner recover --yes").errors, "no member of a cluster")
		status.Mode = lifecycle.Cluster
		assert.Contains(t, run("noderunner recover --yes").errors, "the cluster has quorum")

		seen := time.Date(2026, time.March, 1, 12, 0, 0, 0, time.UTC)
		status.Quorum = actions.Quorum{LostSince: seen, Missing: []actions.Peer{{Name: "node2", Address: netip.MustParseAddr("192.0.2.2"), LastSeen: seen}}}
		assert.Regexp(t, `(?s)node2 \(192.0.2.2\) +last seen 2026-03-01 12:00.*Add --yes`, run("noderunner recover").out)
		assert.False(t, asked())

		assert.Contains(t, run("noderunner recover --yes").errors, "has not begun")
		assert.False(t, asked(), "a request must not outlast its command")

		status.State = k3sflow.KeepEtcd
		assert.Contains(t, run("noderunner recover --yes").errors, "has yet to store its state keep-etcd, and may still go on",
			"a state that is only shown is lost with its runner, but acted on once it is stored")

		r.after(time.Second, func() { enter(k3sflow.KeepEtcd) })
		assert.Zero(t, run("noderunner recover --yes").status)
		assert.True(t, asked())
	})
}

func TestRecover_SucceedsOnlyWithARecordThatOutlastsAPowerCut(t *testing.T) {
	for _, state := range []fsm.State{k3sflow.KeepEtcd, k3sflow.ReturnToSnapshot} {
		withRig(t, func(r *rig) {
			s, fsys, name := r.site(), r.host.FS.(*actionstest.FS), path.Join(node.EVEStoreDir, runner.StateFile)
			status := node.Status{Mode: lifecycle.Cluster, Quorum: actions.Quorum{LostSince: r.clock.Now(), Missing: []actions.Peer{{Name: "node2"}}}}
			s.ask = func(context.Context, control.Command) (node.Status, error) { return status, nil }
			store := runner.NewStore[actions.Memory](fsys, node.EVEStoreDir+"/next", nil)
			store.Enter(fsm.Step{To: state}, fsm.Spec{Name: state, Resumable: true})
			require.NoError(t, store.Flush())
			require.NoError(t, fsys.Rename(path.Join(node.EVEStoreDir, "next", runner.StateFile), name))
			require.False(t, fsys.Durable(name))

			assert.Zero(t, runAt(r.ctx, s, strings.Fields("noderunner recover --yes")).status, state)
			assert.True(t, fsys.Durable(name), state)
		})
	}
}
