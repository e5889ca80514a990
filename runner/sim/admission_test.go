package sim_test

import (
	"context"
	"io"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/sim"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

const k3sOverride = "/persist/vault/k3s-user-override.yaml"

// threeMembers returns a cluster whose members know each other.
func threeMembers(t *testing.T) *sim.World {
	t.Helper()
	w := started(t, sim.Cluster(3))
	pass(t, w, time.Minute)
	return w
}

func loseDatastore(t *testing.T, n *sim.Node) {
	t.Helper()
	n.Shutdown()
	require.NoError(t, n.Offline().RemoveAll(k3s.ServerDir+"/db"))
}

// requireRejoin powers a node on, and requires it to be one of three members soon.
func requireRejoin(t *testing.T, w *sim.World, n *sim.Node) {
	t.Helper()
	n.PowerOn()
	boots := n.Boots
	pass(t, w, 4*time.Minute)
	require.NotNil(t, n.Server(), says(n))
	require.NoError(t, n.Server().Ready(), says(n))
	settle(t, w)
	assert.Equal(t, boots, n.Boots)
	require.Len(t, w.Fleet.Clusters, 1)
	assert.Len(t, w.Fleet.Clusters[0].Members, 3)
}

func TestEarlierSelf_IsRemovedAndTheNodeJoins(t *testing.T) {
	ref := kube.Ref(kube.Node, "node3")
	for name, change := range map[string]kube.Doc{
		"as it was left":      {},
		"before its label":    kube.At(nil, "metadata", "labels", "node-uuid"),
		"unknown to its Node": kube.At(nil, "metadata", "annotations"),
	} {
		t.Run(name, func(t *testing.T) {
			w := threeMembers(t)
			loseDatastore(t, w.Nodes[2])
			require.NoError(t, w.Nodes[0].Server().Datastore.Patch(ref, change))
			requireRejoin(t, w, w.Nodes[2])
		})
	}
}

// backOnAnotherAddress has the last member leave, and be wanted back on another address.
// By then the cluster has a Node with its name and its former address, and no label.
func backOnAnotherAddress(t *testing.T, w *sim.World) (*sim.Node, *k3s.Datastore, actions.Ref) {
	t.Helper()
	n, api, ref := w.Nodes[2], w.Nodes[0].Server().Datastore, kube.Ref(kube.Node, "node3")
	wish, registered := n.Wish, api.Get(ref)
	n.Want(nil)
	settle(t, w)
	unlabelled := kube.Doc{"metadata": kube.Doc{"name": n.Name}, "status": registered.Doc["status"]}
	api.Put(&kube.Object{Ref: ref, Doc: unlabelled}) // as its kubelet may on the way out, or a successor's
	n.Readdress(netip.MustParsePrefix("198.51.100.9/28"))
	n.Want(wish)
	return n, api, ref
}

func TestEarlierSelf_WithNoLabelAtAFormerAddress(t *testing.T) {
	w := threeMembers(t)
	n, api, ref := backOnAnotherAddress(t, w)
	settle(t, w)
	assert.Equal(t, n.UUID, api.Get(ref).Label("node-uuid"))
}

func TestAnotherDevicesNode_WithNoLabelAtAFormerAddressIsNotRemoved(t *testing.T) {
	w := threeMembers(t)
	n, api, ref := backOnAnotherAddress(t, w)
	for range 60 {
		api.Heartbeat(n.Name)
		pass(t, w, 10*time.Second)
	}
	assert.Empty(t, api.Get(ref).Label("node-uuid"))
	assert.Contains(t, says(n), "duplicate node name")
}

func TestEarlierSelf_OfANodeThatIsRefusedIsRemovedToo(t *testing.T) {
	w := threeMembers(t)
	refused := w.Nodes[2]
	wish := refused.Wish
	back := keepOff(w.Nodes[0], w.Nodes[1]) // so nobody deletes its Node
	refused.Want(nil)
	w.Reach(refused, "wipe-replicas")
	w.Reach(refused, "running")
	for _, release := range []string{sim.NextK3s, sim.SkippedK3s} {
		require.NoError(t, refused.SetK3sVersion(release))
		pass(t, w, 5*time.Minute)
	}
	require.Len(t, w.Etcd().Members, 3)

	back()
	refused.Want(wish)
	pass(t, w, 5*time.Minute)
	require.Contains(t, says(refused), "do not fit")
	assert.Len(t, w.Etcd().Members, 2)
}

func TestEarlierSelf_OfTheFounderIsRemovedThroughAPeer(t *testing.T) {
	w := threeMembers(t)
	loseDatastore(t, w.Nodes[0])
	requireRejoin(t, w, w.Nodes[0])
}

func TestEarlierSelf_OldEtcdDataOfARemovedMemberComesBack(t *testing.T) {
	for name, i := range map[string]int{"founder": 0, "joiner": 2} {
		t.Run(name, func(t *testing.T) {
			w := threeMembers(t)
			n := w.Nodes[i]
			n.Shutdown()
			require.NoError(t, n.Offline().Rename(k3s.EtcdDir, k3s.EtcdDir+".old"))
			require.NoError(t, w.Nodes[1].Server().Datastore.Delete(kube.Ref(kube.Node, n.Name)))
			n.Disks.Sync()
			requireRejoin(t, w, n)

			n.Shutdown()
			require.NoError(t, n.Offline().RemoveAll(k3s.EtcdDir))
			require.NoError(t, n.Offline().Rename(k3s.EtcdDir+".old", k3s.EtcdDir))
			requireRejoin(t, w, n)
		})
	}
}

func TestEarlierSelf_CutAtEachStepOfItsRemoval(t *testing.T) {
	s := sim.Scenario{Name: "earlier-self", From: sim.Cluster(3), Prepare: (*sim.World).Start}
	s.Play = func(w *sim.World) {
		n := w.Nodes[2]
		n.Shutdown()
		w.Expect(n.Offline().RemoveAll("/persist/vault/kube") == nil, "/var/lib to be lost")
		_ = w.Fleet.Clusters[0].Patch(kube.Ref(kube.Node, n.Name), kube.At(nil, "metadata", "annotations"))
		n.PowerOn()
	}
	sweepSteps(t, s, "DELETE /api/v1/nodes", "POST /api/v1/nodes")
}

func TestAnotherDevicesNode_IsNeverRemoved(t *testing.T) {
	w := threeMembers(t)
	n, api, ref := w.Nodes[2], w.Nodes[0].Server().Datastore, kube.Ref(kube.Node, "node3")
	loseDatastore(t, n)
	require.NoError(t, api.Patch(ref, kube.At("another-device", "metadata", "labels", "node-uuid")))
	n.PowerOn()
	boots := n.Boots
	pass(t, w, 30*time.Minute)
	assert.Equal(t, "another-device", api.Get(ref).Label("node-uuid"))
	assert.Len(t, w.Fleet.Clusters[0].Members, 3)
	assert.Contains(t, says(n), "duplicate node name")
	assert.Contains(t, says(n), "another-device")

	require.NoError(t, api.Delete(ref))
	settle(t, w)
	assert.Equal(t, boots, n.Boots)
}

// requireHeldBack requires that a joiner waits with nothing lost, and says the texts.
func requireHeldBack(t *testing.T, w *sim.World, n *sim.Node, texts ...string) {
	t.Helper()
	server, identity, boots := n.Server(), n.Text(caKey), n.Boots
	pass(t, w, 25*time.Minute)
	assert.EqualValues(t, "await-peer", n.State())
	assert.Same(t, server, n.Server(), "its workloads run on")
	assert.Equal(t, identity, n.Text(caKey))
	assert.Equal(t, boots, n.Boots)
	assert.Zero(t, n.Entered("remove-descheduler"))
	for _, text := range texts {
		assert.Contains(t, n.Report().WaitingFor, text)
	}
}

func TestJoin_NameIsTakenByAnotherDevice(t *testing.T) {
	w := started(t, sim.Standalone(2))
	w.Nodes[0].Server().Datastore.Create(kube.Ref(kube.Node, "node2"), actions.Ref{}, kube.At("another-device", "metadata", "labels", "node-uuid"))
	w.CreateCluster(eve.Base)
	requireHeldBack(t, w, w.Nodes[1], "duplicate node name", "another-device")
}

// eavesdropper notes the requests that carry a password.
type eavesdropper struct {
	actions.Network
	heard *[]string
}

func (e eavesdropper) Fetch(ctx context.Context, r actions.Request) (io.ReadCloser, error) {
	if r.Header["Authorization"] != "" {
		*e.heard = append(*e.heard, r.URL)
	}
	return e.Network.Fetch(ctx, r)
}

func TestJoin_WrongTokenIsNamedBeforeAnythingIsLost(t *testing.T) {
	w := started(t, sim.Standalone(2))
	n := w.Nodes[1]
	right := w.CreateCluster(eve.Base)
	wrong := *right
	wrong.Token = "notTheTokenOfThisCluster"
	n.Want(&wrong)
	requireHeldBack(t, w, n, "the token is not the one")
	assert.NotContains(t, says(n), wrong.Token)

	n.Want(right)
	settle(t, w)
}

func TestJoin_TokenGoesOnlyToTheCluster(t *testing.T) {
	for name, change := range map[string]func(*eve.Cluster){
		"another ID":    func(c *eve.Cluster) { c.ID = "c1c1c1c1-0000-4000-8000-999999999999" },
		"another token": func(c *eve.Cluster) { c.Token = "notTheTokenOfThisCluster" },
		"another CA":    func(c *eve.Cluster) { c.Token = "K10" + strings.Repeat("0", 64) + "::server:" + c.Token },
	} {
		t.Run(name, func(t *testing.T) {
			var heard []string
			w := world(t, sim.Standalone(2))
			n := w.Nodes[1]
			w.Tamper = func(each *sim.Node, a *sim.Assembly) {
				if each == n {
					a.Host.Network = eavesdropper{a.Host.Network, &heard}
				}
			}
			settle(t, w)
			other := *w.CreateCluster(eve.Replicated)
			change(&other)
			n.Want(&other)
			requireHeldBack(t, w, n)
			assert.Empty(t, heard)
		})
	}
}

func TestJoin_ServerThatShowsNoProofNeedsTheFullToken(t *testing.T) {
	w := started(t, sim.Standalone(2))
	founder, n := w.Nodes[0], w.Nodes[1]
	cluster := *w.Controller.NewCluster(eve.Replicated, founder.Device)
	founder.Want(&cluster)
	settle(t, w)
	require.NoError(t, founder.RemoveAll(k3s.ServerDir+"/static"))
	n.Want(&cluster)
	requireHeldBack(t, w, n, "no proof that it holds the token")

	full := cluster
	full.Token = strings.TrimSpace(founder.Text(k3s.TokenFile))
	n.Want(&full)
	w.Reach(n, "rewire")
	require.NoError(t, w.Err())
}

func TestMember_TellsK3sWhichCAItsServerMustHave(t *testing.T) {
	w := started(t, sim.Cluster(3))
	assert.Equal(t, strings.TrimSpace(w.Nodes[0].Text(k3s.TokenFile)), w.Nodes[1].Server().Config.Get("token"))
}

func TestJoin_TokenTurnsWrongOnceTheIdentityIsGone(t *testing.T) {
	w := started(t, sim.Standalone(2))
	n := w.Nodes[1]
	right := w.CreateCluster(eve.Replicated)
	w.Reach(n, "join")
	w.Await("k3s to start", func() bool { return n.Server() != nil })
	const dropIn = "/etc/rancher/k3s/config.yaml.d/50-stray.yaml"
	require.NoError(t, n.Write(dropIn, "token: notTheTokenOfThisCluster\n", 0o600))
	n.KillK3s()
	boots := n.Boots
	pass(t, w, 30*time.Second)
	assert.Contains(t, says(n), "the token is not the one")
	pass(t, w, 25*time.Minute)
	assert.Equal(t, boots, n.Boots)
	assert.NotContains(t, says(n), right.Token)
}

func TestJoin_TakesTheClustersSettingsAndKeepsThem(t *testing.T) {
	const theirs = "cluster-domain: edge.local\nservice-cidr: 10.96.0.0/16\ncluster-dns: 10.96.0.10\ndisable-network-policy: false\ndisable: [servicelb]\n"
	w := started(t, sim.Standalone(2))
	founder, n := w.Nodes[0], w.Nodes[1]
	require.NoError(t, founder.Publish(k3sOverride, theirs))
	w.Reach(founder, "keep-override")
	w.CreateCluster(eve.Replicated)
	agrees := func() {
		t.Helper()
		pass(t, w, 4*time.Minute)
		require.NotNil(t, n.Server(), says(n))
		config := n.Server().Config
		assert.Equal(t, []string{"edge.local", "10.96.0.0/16", "false"},
			[]string{config.Get("cluster-domain"), config.Get("service-cidr"), config.Get("disable-network-policy")})
		assert.True(t, config.Disables("servicelb"))
		assert.True(t, config.Disables("local-storage"))
	}
	agrees()
	founder.Shutdown()
	n.Cut(actionstest.LoseAll())
	agrees()
	founder.PowerOn()
	settle(t, w)

	w.DeleteCluster()
	settle(t, w)
	assert.Empty(t, n.Server().Config.Get("cluster-domain"), "they go with the cluster")
}

func TestJoin_ImageDisablesServiceLBAndTheFoundersDoesNotYet(t *testing.T) {
	const image, later = "/etc/rancher/k3s/config.yaml.d/00-image.yaml", "disable:\n  - servicelb\n  - traefik\n"
	w := started(t, sim.Standalone(2))
	founder, n := w.Nodes[0], w.Nodes[1]
	require.NoError(t, n.Write(image, later, 0o600))
	w.CreateCluster(eve.Replicated)
	settle(t, w)
	assert.Equal(t, []string{"local-storage", "traefik"}, slices.Sorted(slices.Values(n.Server().Config["disable"])))

	require.NoError(t, founder.Write(image, later, 0o600))
	for _, each := range w.Nodes {
		each.KillK3s()
		pass(t, w, time.Minute)
	}
	assert.True(t, n.Server().Config.Disables("servicelb"), "once the founder has it too")
}

func TestJoin_OverrideContradictsTheCluster(t *testing.T) {
	w := started(t, sim.Standalone(2))
	n := w.Nodes[1]
	require.NoError(t, n.Publish(k3sOverride, "\uFEFFcluster-domain: mine.local\r\n"))
	w.Reach(n, "keep-override")
	w.CreateCluster(eve.Base)
	requireHeldBack(t, w, n, `"cluster-domain" is mine.local here and cluster.local there`)

	require.NoError(t, n.Remove(k3sOverride))
	settle(t, w)
}

func TestConversion_ABadOverrideThatArrivesMeanwhileIsRolledBack(t *testing.T) {
	for i, state := range []fsm.State{k3sflow.FoundEtcd, k3sflow.Join} {
		w := started(t, sim.Standalone(2))
		n := w.Nodes[i]
		w.CreateCluster(eve.Replicated)
		w.Reach(n, state)
		boots := n.Boots
		require.NoError(t, n.SetOverride(sim.BadOverride))
		n.KillK3s()
		settle(t, w)
		assert.Equal(t, boots, n.Boots, state)
		require.Len(t, n.Report().Problems, 1, state)
		assert.Contains(t, n.Report().Problems[0].Message, "rolled back", state)
	}
}

// argumentLog notes the command line of each program that is run.
type argumentLog struct {
	actions.Launcher
	lines *[]string
}

func (l argumentLog) Run(ctx context.Context, c actions.Command) ([]byte, error) {
	*l.lines = append(*l.lines, strings.Join(slices.Concat(c.Args, c.Env), " "))
	return l.Launcher.Run(ctx, c)
}

func TestFound_NoProgramIsGivenAToken(t *testing.T) {
	var lines []string
	w := world(t, sim.Standalone(1))
	w.Tamper = func(_ *sim.Node, a *sim.Assembly) { a.Host.Launcher = argumentLog{a.Host.Launcher, &lines} }
	settle(t, w)
	old := w.Nodes[0].Server().Password
	cluster := w.CreateCluster(eve.Replicated)
	settle(t, w)
	assert.Equal(t, cluster.Token, w.Nodes[0].Server().Password)
	assert.NotContains(t, strings.Join(lines, "\n"), old)
	assert.NotContains(t, strings.Join(lines, "\n"), cluster.Token)
}
