package node_test

import (
	"context"
	"net/netip"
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
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/states/k3sflow"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

// The constants in this file are what the first release stored. Every later one must read them.
const (
	record1 = `{"version":1,"sha256":"1262f6f2c4c9bfb7147838d9097ab405b0e0ff448e5baa97ba351d498e905635","record":` +
		`{"state":"join","payload":{"stage":"joining","committed":true,` +
		`"cluster":{"id":"c","role":"joiner","type":2,"address":"10.0.0.2/28","joinServer":"10.0.0.1"},` +
		`"formed":true,"joinedAs":"10.0.0.2","peers":["10.0.0.3"],"reboots":1,"bootID":"b",` +
		`"k3s":{"trying":"v2","rejected":"v1","why":"it fell"},"override":{"trying":"d"}}}}`

	states1 = `k3s-install node-ready multus debug-user kubevirt cdi longhorn descheduler addons-ready snapshot running accept-wish
		await-peer rotate-token restart-for-token stop-standalone remove-descheduler uninstall-longhorn remove-longhorn
		remove-cdi remove-kubevirt remove-multus found-etcd drop-identity join join-retry-reboot join-stalled rewire
		record-leave leave-reboot restore wipe-replicas finish-restore back-up-k3s switch-k3s verify-k3s finish-update
		roll-back-k3s reject-update stage-override verify-override keep-override revert-override maintenance-reboot`
)

func TestStored_Record(t *testing.T) {
	actionstest.Run(t, func(_ context.Context, clock *actionstest.Clock) {
		fsys := actionstest.NewFS(clock, actionstest.NewDisk())
		require.NoError(t, files.Write(fsys, "/persist/nodefsm/state.json", []byte(record1), 0o644))
		record, err := runner.ReadRecord[actions.Memory](fsys, node.EVEStoreDir)
		require.NoError(t, err)
		address := netip.MustParseAddr
		assert.Equal(t, runner.Record[actions.Memory]{State: k3sflow.Join, Payload: actions.Memory{
			Stage: actions.StageJoining, Committed: true,
			Cluster: actions.Cluster{
				ID: "c", Role: actions.Joining, Type: actions.ReplicatedCluster, Address: netip.MustParsePrefix("10.0.0.2/28"), JoinServer: address("10.0.0.1"),
			},
			Formed: true, JoinedAs: address("10.0.0.2"), Peers: []netip.Addr{address("10.0.0.3")}, Reboots: 1, BootID: "b",
			K3s: actions.Trial{Trying: "v2", Rejected: "v1", Why: "it fell"}, Override: actions.Trial{Trying: "d"},
		}}, record)
	})
	assert.Equal(t, []actions.Stage{"", "pending", "founding", "member", "leaving"},
		[]actions.Stage{actions.StageStandalone, actions.StagePending, actions.StageFounding, actions.StageMember, actions.StageLeaving})
}

func TestStored_States(t *testing.T) {
	machine := lifecycle.Machine()
	for name := range strings.FieldsSeq(states1) {
		state, _ := machine.Spec(fsm.State(name))
		assert.True(t, state.Leaf && state.Resumable, "a node may be stored in %s", name)
	}
}

func TestExtend_RefusesAStateThatIsNotStored(t *testing.T) {
	actionstest.Run(t, func(_ context.Context, clock *actionstest.Clock) {
		host := actions.Host{FS: actionstest.NewFS(clock, actionstest.NewDisk()), Clock: clock}
		_, err := node.EVE().With(node.Extension[actions.EVE]{Extend: func(b *fsm.Builder[actions.EVE]) {
			b.Redirect(lifecycle.AddOnsReady, "orphan")
			b.State("orphan").Doc("Has no parent.").Do(func(actions.EVE, context.Context) error { return nil }).
				Deadline(time.Minute).Retry(time.Second, time.Minute).On(fsm.Done).To(lifecycle.AddOnsReady)
		}}).Kind().Offline(host, node.Options{Copy: true}).Plan()
		assert.ErrorContains(t, err, `"orphan" would be forgotten`)
	})
}
