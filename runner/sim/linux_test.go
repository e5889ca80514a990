package sim_test

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/linux"
	"github.com/nodefsm/nodefsm/runner/cli/report"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/states/k3sflow"
	linuxstates "github.com/nodefsm/nodefsm/states/linux"
)

func hostStatus(t *testing.T, n *sim.Node) string {
	t.Helper()
	var out strings.Builder
	require.NoError(t, report.Screen{Now: n.Now().UTC()}.Status(&out, n.Report(), linuxstates.Machine().Table))
	return out.String()
}

func TestLinux_ADeletedWishDestroysNothing(t *testing.T) {
	for name, forget := range map[string]func(*sim.Node){
		"its lines": func(n *sim.Node) { n.Configure(func(s *actions.Settings) { *s = actions.LinuxSettings() }) },
		"the file":  (*sim.Node).Unconfigure,
	} {
		t.Run(name, func(t *testing.T) {
			const manifest = "/etc/nodefsm/kept.yaml"
			w := started(t, sim.Hosts(4, sim.Clustered))
			w.Nodes[0].Edit(manifest, "{apiVersion: v1, kind: ConfigMap, metadata: {name: kept, namespace: default}}\n")
			w.Nodes[0].Configure(func(s *actions.Settings) { s.Manifests = []actions.ManifestSource{{Path: manifest}} })
			kept := kube.Ref(kube.ConfigMap, "default/kept")
			w.Await("the manifest", func() bool { return w.Nodes[0].Serves(kept) })

			for _, n := range w.Nodes {
				forget(n)
			}
			pass(t, w, 3*time.Minute)
			for _, n := range w.Nodes {
				n.Cut(actionstest.LoseAll())
			}
			settle(t, w)
			assert.Len(t, w.Etcd().Members, 3)
			assert.NotNil(t, w.Nodes[3].Agent())
			for _, n := range w.Nodes {
				assert.True(t, n.Serves(kept), n.Name)
				assert.Zero(t, n.Entered(linuxstates.DeleteNode), n.Name)
			}
		})
	}
}

func TestLinux_AJoinThatWouldDropObjectsIsRefused(t *testing.T) {
	w := started(t, sim.Hosts(2, sim.Installed))
	n := w.Nodes[1]
	w.ConfigureCluster()
	pass(t, w, 10*time.Minute)
	assert.Zero(t, n.Entered(k3sflow.AcceptWish))
	assert.Nil(t, n.Server().Cluster)
	assert.Contains(t, hostStatus(t, n), `"dropObjects: true"`)

	n.Configure(func(s *actions.Settings) { s.Cluster.DropObjects = true })
	settle(t, w)
	assert.Len(t, w.Etcd().Members, 2)
	assert.NotContains(t, hostStatus(t, n), "dropObjects")
}

func TestLinux_ANewRoleWithoutALeaveIsRefused(t *testing.T) {
	w := started(t, sim.Hosts(4, sim.Clustered))
	for i, role := range []actions.LinuxRole{actions.AsStandalone, actions.AsAgent, actions.AsServer} {
		w.Nodes[i+1].Configure(func(s *actions.Settings) { s.Cluster.Role, s.Cluster.DropObjects = role, true })
	}
	pass(t, w, 5*time.Minute)
	for _, n := range w.Nodes[1:] {
		assert.Empty(t, n.Shortfall(), n.Name)
		assert.Zero(t, n.Entered(linuxstates.DeleteNode), n.Name)
		assert.Contains(t, hostStatus(t, n), `"leave: true"`, n.Name)
	}
}

func TestLinux_AnAgentsTokenNeverShows(t *testing.T) {
	const tokenFile, wrong = "/etc/nodefsm/token", "aTokenThatNoServerTakes"
	w := world(t, sim.Hosts(4, sim.Unused))
	n := w.Nodes[3]
	var log strings.Builder
	w.Tamper = func(_ *sim.Node, a *sim.Assembly) {
		a.Options.Log = zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(zap.NewProductionEncoderConfig()), zapcore.AddSync(&log), zap.DebugLevel))
	}
	w.ConfigureCluster()
	n.Edit(tokenFile, wrong+"\n")
	w.PowerOn()
	pass(t, w, 10*time.Minute)
	refused := hostStatus(t, n)
	require.Contains(t, refused, "to admit this agent")

	right := strings.TrimSpace(w.Nodes[0].Text(tokenFile))
	n.Edit(tokenFile, "\uFEFF# from the founder\r\n"+right+"\r\n")
	settle(t, w)
	require.NotNil(t, n.Agent())
	shown := map[string]string{"status": refused + hostStatus(t, n), "log": log.String()}
	n.Walk(linux.StoreDir, func(name string) { shown["record and history"] += n.Text(name) })
	require.Contains(t, shown["record and history"], k3sflow.AwaitPeer)
	require.Contains(t, shown["log"], k3sflow.AwaitPeer)
	for where, text := range shown {
		assert.NotContains(t, text, wrong, where)
		assert.NotContains(t, text, right, where)
	}
}

func TestLinux_APlantedDropOfObjectsIsCaught(t *testing.T) {
	w := started(t, sim.Hosts(2, sim.Installed))
	w.Tamper = func(_ *sim.Node, a *sim.Assembly) { a.Options.Settings.Cluster.DropObjects = true }
	w.ConfigureCluster()
	w.Pass(10 * time.Minute)
	assert.ErrorContains(t, w.Err(), "I2: node2 gives up its datastore")
}

func TestLinux_AHostThatHasLeftKeepsItsPodsThroughAFailingDisk(t *testing.T) {
	w := started(t, sim.Hosts(4, sim.Clustered))
	scenario(t, "linux-leave").Play(w)
	pass(t, w, 40*time.Second)
	n := w.Nodes[2]
	n.FailDisks(syscall.EIO)
	apiOf(n).Create(kube.Ref(kube.ConfigMap, "default/never-stored"), actions.Ref{}, nil)
	n.KillK3s()
	n.FailDisks(nil)
	settle(t, w)
	assert.Empty(t, n.Server().DeafPods())
}
