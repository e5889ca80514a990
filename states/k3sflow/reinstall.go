package k3sflow

import (
	"time"

	"github.com/nodefsm/nodefsm/fsm"
)

// ReinstallK3s is the cure for a damaged binary.
const ReinstallK3s fsm.State = "reinstall-k3s"

func (Flows[E]) reinstallsK3s(b *fsm.Builder[E]) {
	b.State(ReinstallK3s).In(Recovery).Stops(K3s).Deadline(10 * time.Minute).Do(E.ReinstallK3s).
		Doc("Put the same release of k3s in place of a damaged binary, from a spare copy or else by a download.").
		On(fsm.Done).To(EndCure).
		On(fsm.Timeout).To(EndCure)
}
