package sim

import (
	"path"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner"
	"github.com/nodefsm/nodefsm/runner/sim/model/eve"
	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
)

// UsersReplica is a volume's file that a script may give a node.
const UsersReplica = replicasDir + "/users/volume.img"

func restoreScenarios() []Scenario {
	return []Scenario{
		restoring("leave", "the member that a leave has set aside", Standalone(1), eve.Replicated),
		restoring("join", "the standalone node that a join has set aside", Standalone(2), eve.Replicated),
		restoring("base-mode", "the objects and volumes that base mode has deleted", Standalone(1), eve.Base),
	}
}

// restoring is a scenario in which the last node has entered a cluster and left
// it, and gets back an entry.
func restoring(entryKind, what string, from Origin, kind eve.ClusterType) Scenario {
	const object, content = "default/users", "the user's"
	hasData := func(n *Node) (replica, objects bool) {
		s := n.Server()
		return n.On() && n.Text(UsersReplica) == content, s != nil && s.Datastore != nil && s.Datastore.Find(kube.ConfigMap, object) != nil
	}
	return Scenario{Name: "restore-" + entryKind, Doc: "An operator brings back " + what + ".", From: from, Prepare: func(w *World) {
		n := w.Nodes[len(w.Nodes)-1]
		w.Start()
		n.Server().Datastore.Create(kube.Ref(kube.ConfigMap, object), actions.Ref{}, nil)
		machine.Must(n.Publish(UsersReplica, content))
		cluster := w.CreateCluster(kind)
		w.Settle()
		w.DeleteCluster()
		if w.Settle(); entryKind == "leave" {
			n.Want(cluster)
			w.Settle()
		}
		replica, objects := hasData(n)
		w.Expect(!replica && !objects, "the user's data to be gone")
	}, Play: func(w *World) {
		n := w.Nodes[len(w.Nodes)-1]
		entry := n.Entry(entryKind)
		n.AskRestore(entry)
		w.Settle()
		replica, objects := hasData(n)
		w.Expect(replica && objects, "the user's data to be back")
		w.Expect(!n.Exists(path.Join(AsideDir, entry)) && n.Exists(path.Join(AsideDir, n.Entry("restore"), "files", k3s.TLSDir)),
			"the entry to have changed places with what it replaced")
	}}
}

// Entry returns the name of the node's newest set-aside entry of a kind, or "".
func (n *Node) Entry(kind string) string {
	for _, name := range slices.Backward(n.Names(n.platform.asideDir)) {
		if strings.HasPrefix(name, kind+"-") {
			return name
		}
	}
	return ""
}

// AskRestore does what "noderunner restore --yes" does, and lets time pass until
// the entry is being brought back. It asks again if a cut comes before the runner has
// stored the request, since the command has not succeeded until then.
func (n *Node) AskRestore(entry string) {
	n.ExpectRestore()
	n.askRestore(entry, "bring-back")
}

func (n *Node) askRestore(entry string, until fsm.State) {
	const request = actions.RunDir + "/restore"
	before := n.Entered(until)
	n.world.Await("the entry to be brought back", func() bool {
		if n.On() && n.State() != "" && n.Text(request) != entry {
			record, _ := runner.ReadRecord[actions.Memory](n.FS, StoreDir) // an unusable one names no entry
			if record.Payload.Restoring != entry {
				machine.Must(n.Write(request, entry, 0o600))
			}
		}
		return n.Entered(until) > before
	})
}
