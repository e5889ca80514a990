package sim

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/gce"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
	"github.com/nodefsm/nodefsm/runner/sim/model/metadata"
)

func cloudScenarios() []Scenario {
	return []Scenario{{
		Name: "cloud-server", Doc: "A cloud server formats its state disk, and starts the control plane and its add-ons.",
		Prepare: func(w *World) { w.AddInstance() }, Play: (*World).PowerOn,
	}, {
		Name: "cloud-worker", Doc: "A cloud worker passes over a mirror with the wrong file, and joins a server.",
		Prepare: func(w *World) { startInstances(w, 1); w.AddInstance() }, Play: (*World).PowerOn,
	}, {
		Name: "cloud-push", Doc: "A worker refuses one bad kube-env and rolls back another. Then it and its server get a new release and labels.",
		Prepare: func(w *World) { startInstances(w, 2) }, Play: cloudPush,
	}, {
		Name: "cloud-restore", Doc: "A server backs etcd up, and takes a push with a newer etcd and a broken scheduler. It rolls back, and restores the backup.",
		Prepare: prepareCloudRestore, Play: cloudRestore,
	}, {
		Name: "cloud-encrypt", Doc: "A server is told to encrypt Secrets, and rids etcd's files of one from before.",
		Prepare: func(w *World) { startInstances(w, 1); w.Project.WriteSecret("before") }, Play: cloudEncrypt,
	}}
}

func startInstances(w *World, count int) {
	for range count {
		w.AddInstance()
	}
	w.Start()
}

func cloudPush(w *World) {
	server, worker := w.Nodes[0], w.Nodes[1]
	worker.Cloud.PushBad(gce.Settings{"SERVER_BINARY_TAR_HASH": strings.Repeat("0", 128), "NODE_LABELS": "bad=hash"})
	w.Pass(20 * time.Second)
	w.Expect(worker.Entered("accept-push") == 0, "a release that does not verify to change nothing")

	worker.Cloud.PushBad(gce.Settings{"KUBELET_ARGS": gce.BrokenFlag, "NODE_LABELS": "bad=flag"})
	w.Reach(worker, "roll-back")
	w.Settle()

	for _, n := range []*Node{server, worker} {
		n.Cloud.Push(gce.Release("v2"))
		n.Cloud.Push(gce.Settings{"NODE_LABELS": "example.com/zone=b"})
		w.Settle()
	}
}

func prepareCloudRestore(w *World) {
	w.AddInstance().Cloud.Push(gce.Settings{"ETCD_IMAGE": "3.5.21-0"})
	w.Start()
	w.Project.WriteSecret("before")
}

func cloudRestore(w *World) {
	server := w.Nodes[0]
	server.Cloud.PushBad(gce.Settings{"ETCD_IMAGE": "3.6.4-0", "SCHEDULER_TEST_ARGS": gce.BrokenFlag})
	w.Reach(server, "roll-back")
	w.Settle()
	w.Expect(w.Project.Restores == 1, "the backup to be restored once")
	w.Expect(w.Project.Store.Find(kube.Secret, "kube-system/before") != nil, "a Secret from before the push to be there")
}

func cloudEncrypt(w *World) {
	w.Nodes[0].Cloud.Push(gce.Settings{"ENCRYPTION_PROVIDER_CONFIG": metadata.Encryption(strings.Repeat("k", 32))})
	w.Settle()
}

// AddInstance adds a blank cloud node, switched off. The first is the server. A
// world has nodes of one profile only, and one with cloud nodes is no [Origin].
func (w *World) AddInstance() *Node {
	if w.Project == nil {
		w.Project = gce.NewProject(w.Site)
		w.Project.Violate = func(m *machine.Machine, invariant, message string) { w.node(m).violate(invariant, "%s", message) }
	}
	m := w.addMachine(w.image)
	n := &Node{Device: &eve.Device{Machine: m}, Cloud: w.Project.Add(m), world: w, platform: cloudPlatform()}
	w.Nodes = append(w.Nodes, n)
	return n
}

// A machine takes milliseconds to check, so all nodes share the stock one.
var stockCloud = sync.OnceValue(node.Cloud(CloudOptions()).Kind) //nolint:gochecknoglobals // a constant that Go cannot declare as such

func cloudPlatform() *platform {
	return &platform{
		profile: stockCloud, boot: func(n *Node) error { return n.Cloud.Start() }, host: edges.cloudHost,
		daemon: "kubelet", faults: []FaultKind{Kill}, shortfall: (*Node).cloudShortfall,
		exposed: exposedStore, secrets: func(w *World) []string { return w.Project.Secrets() },
	}
}

// cloudHost returns e's host with the cloud's servers in place of EVE's.
func (e edges) cloudHost() actions.Host {
	host := e.host()
	host.Network, host.Etcd = cloudNetwork{network{e}}, nil
	host.Kubernetes = gce.Client{Instance: e.node.Cloud, Before: e.beforeRequest}
	return host
}

// CloudOptions are those with which a cloud profile finds the simulated cloud.
func CloudOptions() node.CloudOptions { return node.CloudOptions{MetadataHost: gce.MetadataHost} }

type cloudNetwork struct{ network }

func (n cloudNetwork) Fetch(ctx context.Context, r actions.Request) (io.ReadCloser, error) {
	if err := actions.Sleep(ctx, n.clock, lanLatency); err != nil {
		return nil, err
	}
	body, err := n.node.Cloud.Get(r, n.node.world.Releases.Down)
	if err != nil {
		return nil, fmt.Errorf("get %s: %w", r.URL, err)
	}
	return io.NopCloser(strings.NewReader(body)), nil
}

// cloudShortfall also plays an operator: a long disturbance can get a good push
// rolled back, and then it has to be asked for again.
func (n *Node) cloudShortfall() string {
	flaw, status := n.Cloud.Shortfall(), n.Report()
	if flaw != "" && n.world.injector.diverted && strings.Contains(status.Chores["stage-push"].LastError, "rolled back") {
		_ = n.runner.Retry() // it is asked again at the next look
	}
	return cmp.Or(flaw,
		unless(n != n.world.Nodes[0] || len(status.Lost) == n.world.Project.Restores, "does not say which writes it has lost"))
}
