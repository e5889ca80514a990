package k3s

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/files"
)

type named struct{ Owner }

func (named) NodeName() string { return "node" }

func TestDiagnose_BlamesAMemberThatIsAwayOnlyUntilEtcdHasTakenThisOne(t *testing.T) {
	actionstest.Run(t, func(_ context.Context, clock *actionstest.Clock) {
		disk := actionstest.NewDisk()
		host := actions.Host{FS: actionstest.NewFS(clock, disk), Clock: clock, Launcher: new(actionstest.Launcher)}
		s := New(Config{Host: host, Owner: named{}, Renames: true, Layout: Layout{Volume: "/", Log: "/k3s.log"}})
		const refusal = `level=info msg="Waiting for other members to finish joining etcd cluster: etcdserver: unhealthy cluster"`
		require.NoError(t, files.Write(s.FS, s.Layout.Log, []byte(refusal+"\n"), 0o644))
		assert.ErrorContains(t, s.diagnose(), "one of its members is away")

		require.NoError(t, s.FS.MkdirAll(EtcdWAL, 0o700))
		assert.NoError(t, s.diagnose())

		disk.SetFree(0)
		assert.ErrorContains(t, s.diagnose(), "the disk is full")
	})
}
