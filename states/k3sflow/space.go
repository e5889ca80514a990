package k3sflow

import (
	"time"

	"github.com/nodefsm/nodefsm/fsm"
)

// FreeSpace is the cure for an etcd that has raised NOSPACE.
const FreeSpace fsm.State = "free-space"

func (f Flows[E]) freeSpace(b *fsm.Builder[E]) {
	b.State(FreeSpace).In(Recovery).Wants(f.all()...).Deadline(15 * time.Minute).Do(E.FreeSpace).
		Doc("Defragment this member's etcd, after those with lower numbers, since no Lease can be written.").
		On(fsm.Done).To(EndCure).
		On(fsm.Timeout).To(EndCure)
}
