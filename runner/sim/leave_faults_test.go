package sim_test

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/spf13/afero"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
)

func TestLeave_AMarkedMemberWithNoRecordReadsTheWishAgainToo(t *testing.T) {
	w := started(t, sim.Cluster(2))
	n := w.Nodes[1]
	n.Shutdown()
	disk := n.Offline()
	require.NoError(t, disk.Publish("/var/lib/convert-to-single-node", ""))
	require.NoError(t, files.Remove(disk, sim.StoreDir))
	settle(t, w)
	assert.Zero(t, n.Entered("restore"))
}

func TestSnapshot_AFullDiskIsNotBlamedOnOneWithoutASeal(t *testing.T) {
	w := world(t, sim.Cluster(1))
	n := w.Nodes[0]
	n.Disown(sim.LaterScript)
	settle(t, w)
	w.DeleteCluster()
	w.Await("k3s to start on the snapshot", func() bool { return n.State() == "try-snapshot" && len(n.Processes("k3s")) > 0 })
	n.SetFree(0)
	pass(t, w, 10*time.Minute)
	require.Greater(t, n.Report().Services["k3s"].Restarts, 2)
	n.SetFree(1 << 40)
	settle(t, w)
	assert.Zero(t, n.Entered("reject-snapshot"))
}

// badSector is a disk on which the snapshot's datastore cannot be read.
type badSector struct{ actions.FS }

func (b badSector) Open(name string) (afero.File, error) {
	if strings.HasPrefix(name, sim.SnapshotDir) && strings.HasSuffix(name, "state.db") {
		return nil, syscall.EIO
	}
	return b.FS.Open(name)
}

func TestSnapshot_OneThatStaysUnreadableGivesWayToAFirstBoot(t *testing.T) {
	w := world(t, sim.Cluster(1))
	n := w.Nodes[0]
	w.Tamper = func(n *sim.Node, a *sim.Assembly) {
		if n.Entered("snapshot") == 0 {
			a.Host.FS = badSector{a.Host.FS}
		}
	}
	settle(t, w)
	n.ExpectNoSnapshot()
	w.DeleteCluster()
	w.Reach(n, "k3s-install")
	require.NoError(t, w.Err())
}

func TestRestore_AClusterOfOneDoesNotComeBackBesideLaterMembers(t *testing.T) {
	w := started(t, sim.Standalone(2))
	n := w.Nodes[0]
	cluster := w.Controller.NewCluster(eve.Replicated, n.Device)
	for _, wish := range []*eve.Cluster{cluster, nil, cluster} {
		n.Want(wish)
		settle(t, w)
	}
	w.Nodes[1].Want(cluster)
	settle(t, w)
	require.NoError(t, n.Write("/run/nodefsm/restore", n.Entry("leave"), 0o600))
	pass(t, w, time.Minute)
	assert.Zero(t, n.Entered("restore-reboot"))
}
