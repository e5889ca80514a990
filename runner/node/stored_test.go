package node_test

import (
	"context"
	"encoding/json"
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
	"github.com/nodefsm/nodefsm/states/linux"
)

// These are what the first release stored. Every later one must read them.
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

// The second release stored these as well.
const (
	sum2    = "2f7b17f3c6ae1e43280661ad9b1e828519408e6178292c71a42a391d660c8497"
	record2 = `{"state":"await-turn","interrupted":"running","payload":{"stage":"agent","removeAgain":true,"ranAt":["10.0.0.2"],"learner":true,` +
		`"roll":[{"name":"n","address":"10.0.0.3","lastSeen":"2026-03-01T12:00:00Z","former":true}],"quorumLost":"2026-03-01T12:00:00Z",` +
		`"reset":{"time":"2026-03-01T12:00:00Z","lostSince":"2026-03-01T12:00:00Z"},"restoring":"e",` +
		`"replacing":{"decided":"2026-03-01T12:00:00Z","backup":"b","lostSince":"2026-03-01T12:00:00Z","revision":7},` +
		`"k3s":{"excuse":"x","tries":2,"alone":true},"keptOverride":"d","restarts":[{"for":"token","about":"a"}],` +
		`"turn":{"kind":"release","change":"v2","over":true},"cures":[{"name":"start-afresh",` +
		`"for":{"part":"datastore","path":"/p","why":"w"},"time":"2026-03-01T12:00:00Z","inVain":true,"settled":true}]}}`

	states2 = `keep-standalone drop-datastore-log restore-datastore defer-addons resume-first-boot confirm-leave cancel-leave
		try-snapshot reject-snapshot restore-backup verify-backup start-afresh restore-reboot make-way bring-back
		verify-old-k3s match-datastore verify-old-override confirm-damage reinstall-k3s reset-kubelet mend-images
		reset-runtime free-space restore-token rebuild-datastore readdress-member expel-member set-etcd-aside keep-etcd
		reset-etcd rewind-etcd return-to-snapshot end-cure await-turn defragment rotate-cluster-token inherit-node
		retire-node finish-rename postpone-rename put-back-addons postpone-put-back begin-components update-multus
		update-kubevirt update-cdi update-longhorn finish-components postpone-components cordon-node drain-node
		move-replicas confine-addons postpone-tie-breaker stop-k3s verify-restart`

	linuxStates2 = `take-over k3s-install node-ready running back-up-k3s switch-k3s verify-k3s finish-update roll-back-k3s
		verify-old-k3s match-datastore reject-update stage-override verify-override keep-override revert-override
		verify-old-override confirm-damage reinstall-k3s reset-kubelet mend-images reset-runtime free-space
		restore-token rebuild-datastore drop-datastore-log restore-datastore start-afresh readdress-member expel-member
		set-etcd-aside keep-etcd reset-etcd rewind-etcd return-to-snapshot end-cure await-turn defragment
		rotate-cluster-token stop-k3s verify-restart restore-backup verify-backup apply-addons accept-wish await-peer
		rotate-token restart-for-token stop-standalone found-etcd drop-identity join delete-node forsake-cluster`
)

func readRecord(t *testing.T, content string) (record runner.Record[actions.Memory]) {
	t.Helper()
	actionstest.Run(t, func(_ context.Context, clock *actionstest.Clock) {
		fsys := actionstest.NewFS(clock, actionstest.NewDisk())
		err := files.Write(fsys, "/persist/nodefsm/state.json", []byte(content), 0o644)
		require.NoError(t, err)
		record, err = runner.ReadRecord[actions.Memory](fsys, node.EVEStoreDir)
		require.NoError(t, err)
	})
	return record
}

func TestStored_Record(t *testing.T) {
	address := netip.MustParseAddr
	assert.Equal(t, runner.Record[actions.Memory]{State: k3sflow.Join, Payload: actions.Memory{
		Stage: actions.StageJoining, Committed: true,
		Cluster: actions.Cluster{
			ID: "c", Role: actions.Joining, Type: actions.ReplicatedCluster, Address: netip.MustParsePrefix("10.0.0.2/28"), JoinServer: address("10.0.0.1"),
		},
		Formed: true, JoinedAs: address("10.0.0.2"), Peers: []netip.Addr{address("10.0.0.3")}, Reboots: 1, BootID: "b",
		K3s: actions.Trial{Trying: "v2", Rejected: "v1", Why: "it fell"}, Override: actions.Trial{Trying: "d"},
	}}, readRecord(t, record1))
	assert.Equal(t, []actions.Stage{"", "pending", "founding", "member", "leaving"},
		[]actions.Stage{actions.StageStandalone, actions.StagePending, actions.StageFounding, actions.StageMember, actions.StageLeaving})
}

func TestStored_RecordOfTheSecondReleaseLosesNoField(t *testing.T) {
	again, err := json.Marshal(readRecord(t, `{"version":1,"sha256":"`+sum2+`","record":`+record2+`}`))
	require.NoError(t, err)
	assert.JSONEq(t, record2, string(again))
}

func TestStored_States(t *testing.T) {
	assertResumes(t, lifecycle.Machine(), states1+" "+states2)
	assertResumes(t, linux.Machine(), linuxStates2)
}

func assertResumes[A any](t *testing.T, machine *fsm.Machine[A], states string) {
	t.Helper()
	for name := range strings.FieldsSeq(states) {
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
