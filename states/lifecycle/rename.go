package lifecycle

import (
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/fsm"
)

// The states that follow a device's new name.
const (
	Rename         fsm.State = "rename"
	InheritNode    fsm.State = "inherit-node"
	RetireNode     fsm.State = "retire-node"
	FinishRename   fsm.State = "finish-rename"
	PostponeRename fsm.State = "postpone-rename"
)

// rename moves to the new name, because pillar looks for its Node, its applications and
// its volumes under that.
func rename(b *builder) {
	step := func(name fsm.State) *fsm.StateBuilder[actions.EVE] {
		return upkeepStep(b, name, Rename, PostponeRename).Deadline(15 * time.Minute)
	}
	over := Brings(func(s *Situation) { s.Rename = actions.Job{} })

	whenIdle(b, UpkeepRename).To(InheritNode)
	upkeepState(b, Rename).
		Doc("Leave a device that has been renamed with one Node, which has its pods and volumes.")

	step(InheritNode).Do(do.InheritNode).
		Doc("Give the new Node the labels and taints of the earlier one, and note what is tied to that.").
		On(fsm.Done).To(RetireNode)

	step(RetireNode).Do(do.RetireNode).
		Doc("Delete the earlier Node but not its etcd member, and tie its pods and local volumes to the new one.").
		On(fsm.Done).To(FinishRename)

	step(FinishRename).Do(do.FinishRename).With(over).
		Doc("Wait while Longhorn moves its replicas to the new name, and delete its earlier Node.").
		On(fsm.Done).To(Running)

	b.State(PostponeRename).In(Rename).Wants(Containerd, K3s).Do(do.PostponeRename).With(over).
		Doc("Run degraded until the next attempt in 15 min.").
		On(fsm.Done).To(Running)

	apiChore(b, "name", do.CheckName).Every(0).
		Doc("See whether the device has a Node of an earlier name.")
}
