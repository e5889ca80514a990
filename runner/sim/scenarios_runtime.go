package sim

import (
	"path"
	"strings"

	"github.com/nodefsm/nodefsm/runner/sim/model/k3s"
	"github.com/nodefsm/nodefsm/runner/sim/model/machine"
	"github.com/nodefsm/nodefsm/states/k3sflow"
)

func runtimeScenarios() []Scenario {
	const root = k3s.ContainerdRoot
	manifest, _, _ := k3s.SandboxBlobs()
	return []Scenario{
		rotting("runtime-store", "containerd's database is damaged at a boot, and its store is set aside.", root+k3s.MetaDB),
		rotting("image-layer", "A program in a layer is damaged, and is unpacked again.", root+k3s.SandboxProgram),
		rotting("image-blob", "An image's manifest is damaged, and the image is fetched again.", root+manifest),
		rotting("kubelet-checkpoint", "A checkpoint of the kubelet is damaged, and is set aside.", k3s.PodCheckpoint),
		{
			Name: "runtime-store-under-pods", Doc: "containerd's database is damaged while pods run. They are ended, and start again.",
			From: Standalone(1), Prepare: (*World).Start, Play: func(w *World) {
				n := w.Nodes[0]
				zeroSecondHalf(n.Files, root+k3s.MetaDB)
				n.KillProgram("containerd")
				w.Reach(n, k3sflow.EndCure)
				w.Settle()
				w.Expect(n.Exists(path.Join(AsideDir, n.Entry("repair"), "files", root, k3s.MetaDB)), "the store to be set aside")
			},
		},
	}
}

// rotting is a scenario in which a node boots with one file damaged.
func rotting(name, doc, file string) Scenario {
	return Scenario{Name: name, Doc: doc, From: Standalone(1), Play: func(w *World) {
		n := w.Nodes[0]
		damaged := zeroSecondHalf(n.Offline(), file)
		w.PowerOn()
		w.Await("the file to be replaced", func() bool { return n.State() == k3sflow.Running && n.Text(file) != damaged })
		w.Settle()
		w.Expect((n.Entered(k3sflow.ResetRuntime) > 0) == (file == k3s.ContainerdRoot+k3s.MetaDB), "the store to be set aside only for its database")
	}}
}

func zeroSecondHalf(disk machine.Files, name string) string {
	text := disk.Text(name)
	text = text[:len(text)/2] + strings.Repeat("\x00", len(text)-len(text)/2)
	machine.Must(disk.Publish(name, text))
	return text
}
