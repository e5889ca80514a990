package sim

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/actionstest"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/runner/sim/model/gce"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
)

func TestCloud_ANodeThatDoesNotWorkIsNotReady(t *testing.T) {
	for want, harm := range map[string]func(w *World, server, worker *Node) *Node{
		"has taken no write from the kubelet since": func(w *World, _, worker *Node) *Node { w.Project.Full = true; return worker },
		"etcd does not answer":                      func(w *World, server, _ *Node) *Node { w.Project.Full = true; return server },
		"kube-scheduler does not answer":            func(_ *World, server, _ *Node) *Node { server.Cloud.Hung = "kube-scheduler"; return server },
		"kube-proxy does not answer":                func(_ *World, _, worker *Node) *Node { worker.Cloud.Hung = "kube-proxy"; return worker },
		"The API server does not serve":             func(_ *World, _, worker *Node) *Node { worker.Unplugged = true; return worker },
		"is not Ready": func(_ *World, _, worker *Node) *Node {
			require.NoError(t, worker.Remove("/etc/cni/net.d/99-nodefsm.conflist"))
			return worker
		},
		"in this boot": func(w *World, _, worker *Node) *Node {
			w.Project.Full = true
			require.NoError(t, w.Project.Store.Patch(kube.Ref(kube.Node, worker.Name), kube.At("another", "status", "nodeInfo", "bootID")))
			return worker
		},
	} {
		w := cloudWorld(t, 2)
		w.Start()
		n := harm(w, w.Nodes[0], w.Nodes[1])
		w.Pass(time.Minute)
		assert.False(t, n.Report().Ready, want)
		assert.Contains(t, strings.Join(n.Report().Degraded, " "), want)
	}
}

func TestCloud_ContainerdThatHangsIsNotReady(t *testing.T) {
	w := cloudWorld(t, 1)
	w.Start()
	server := w.Nodes[0]
	server.Cloud.Hung = "containerd"
	w.Pass(time.Minute)
	assert.False(t, server.Report().Ready)
	server.Cloud.Hung = ""
	w.Settle()
}

func TestCloud_AnAddOnThatDoesNotRunIsNamed(t *testing.T) {
	w := cloudWorld(t, 1)
	server := w.Nodes[0]
	server.PowerOn()
	require.NoError(t, server.Publish("/etc/kubernetes/addons/a.yaml", "{apiVersion: apps/v1, kind: Deployment, metadata: {name: a, namespace: kube-system}}"))
	w.Settle()
	assert.Equal(t, []string{"These add-ons do not run: Deployment kube-system/a."}, server.Report().Degraded)
}

func TestCloud_AnIdleNodeWritesNothingAndStartsNoProcess(t *testing.T) {
	w := cloudWorld(t, 2)
	w.Start()
	w.Pass(time.Minute)
	assert.Empty(t, w.Effects(func() { w.Pass(2 * time.Hour) }))
}

// offline runs a command's part on a node.
func offline(n *Node, command func(*node.Offline)) {
	done := false
	n.clock.Go(func() {
		command(stockCloud().Offline(edges{n, n.clock}.cloudHost(), node.Options{}))
		done = true
	})
	n.world.Await("the command", func() bool { return done })
}

func planOf(t *testing.T, n *Node) (path string, plan node.Plan) {
	effects := n.world.Effects(func() {
		offline(n, func(o *node.Offline) {
			var err error
			plan, err = o.Plan()
			assert.NoError(t, err)
		})
	})
	assert.Empty(t, effects)
	for _, step := range plan.Path {
		path += " " + string(step.State)
	}
	return strings.TrimSpace(path), plan
}

func TestCloud_PlanFollowsWhatIsPublished(t *testing.T) {
	w := cloudWorld(t, 1)
	w.Start()
	server := w.Nodes[0]
	path, _ := planOf(t, server)
	assert.Empty(t, path)

	server.Cloud.PushBad(gce.Settings{"KUBELET_PORT": "10260", "NODE_TAINT": "a"})
	path, plan := planOf(t, server)
	assert.Equal(t, "copy-etcd check-backup accept-push disks firewall release images configure stop-kubelet start-kubelet "+
		"control-plane add-ons register node-ready commit user-script running", path)
	require.Len(t, plan.Problems, 1)
	assert.Contains(t, plan.Problems[0].Message, "did you mean NODE_TAINTS")

	server.Cloud.PushBad(gce.Settings{"STATE_DISK": "none"})
	path, plan = planOf(t, server)
	assert.Empty(t, path)
	require.Len(t, plan.Problems, 1)
	assert.Contains(t, plan.Problems[0].Message, "STATE_DISK cannot change")
}

func TestCloud_PlanOfABundle(t *testing.T) {
	w, server, _ := stockWorld(t)
	w.Start()
	var evidence map[string][]byte
	offline(server, func(o *node.Offline) { evidence = o.Evidence() })
	actionstest.Run(t, func(_ context.Context, clock *actionstest.Clock) {
		bundle := actionstest.NewFS(clock, actionstest.NewDisk())
		for name, content := range evidence {
			server.searcher()(name, string(content))
			require.NoError(t, files.Write(bundle, name, content, 0o600))
		}
		plan, err := stockCloud().Offline(actions.Host{FS: bundle, Clock: clock}, node.Options{Copy: true}).Plan()
		require.NoError(t, err)
		assert.Equal(t, node.Running, plan.State)
		assert.Len(t, plan.Problems, len(server.Report().Problems))
	})
}

func TestCloud_DoctorFindsWhatIsAmiss(t *testing.T) {
	for want, harm := range map[string]func(*Node) error{
		"missing or not executable: iptables,": func(n *Node) error { return n.Remove("/usr/bin/iptables") },
		"lacks its kubelet": func(n *Node) error {
			kubelet, _ := n.Readlink("/home/kubernetes/bin/kubelet")
			return n.Remove(kubelet)
		},
		"CA_CERT is valid only from": func(n *Node) error { n.SetNow(n.Now().AddDate(30, 0, 0)); return nil },
		"/mnt/disks/master-pd has 1": func(n *Node) error { n.Disks.Zvol.SetFree(1 << 20); return nil },
	} {
		w := cloudWorld(t, 1)
		w.Start()
		server := w.Nodes[0]
		server.SetNow(time.Now()) // the model's authority is made by the real clock
		failures := func() (found string) {
			offline(server, func(o *node.Offline) {
				for _, f := range slices.DeleteFunc(o.Examine(), func(f actions.Finding) bool { return f.Verdict != actions.Failed }) {
					found += f.Detail + ","
				}
			})
			return found
		}
		assert.Empty(t, failures())
		require.NoError(t, harm(server))
		assert.Contains(t, failures(), want)
	}
}
