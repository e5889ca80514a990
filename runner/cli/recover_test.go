//go:build linux

package cli

import (
	"context"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/nodefsm/nodefsm/actions"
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
		assert.Contains(t, run("noderunner recover --yes").errors, "has not begun", "a state that is only shown is lost with its runner")

		r.after(time.Second, func() {
			store := runner.NewStore[actions.Memory](r.host.FS, node.EVEStoreDir, nil)
			store.Enter(fsm.Step{To: k3sflow.KeepEtcd}, fsm.Spec{Name: k3sflow.KeepEtcd, Resumable: true})
			assert.NoError(t, store.Flush())
		})
		assert.Zero(t, run("noderunner recover --yes").status)
		assert.True(t, asked())
	})
}
