package report

import (
	"io"

	"github.com/nodefsm/nodefsm/actions"
)

// Recovery prints what making a member the whole cluster would do, on its own data or else on the snapshot's.
func (screen Screen) Recovery(w io.Writer, q actions.Quorum, snapshot actions.Aside) error {
	p := &page{Screen: screen}
	if q.Lost() {
		p.line(text("The cluster has had no quorum since %s.", screen.date(q.LostSince)))
	}
	for _, peer := range q.Missing {
		p.row(text("%v", peer).in(strong), text("last seen %s", screen.date(peer.LastSeen)))
	}
	for _, peer := range q.Waiting {
		p.row(text("%v", peer).in(strong), text("answers, and would join this member"))
	}
	if snapshot.Name == "" {
		p.line(text("This member would stop k3s, set a copy of its etcd aside, and become the whole cluster. Its volumes stay."))
		p.line(text("Any write that the others took without it would be lost to the cluster.").in(bad))
	} else {
		p.line(text("This member would stop k3s, set its etcd aside, and become the whole cluster on %s. Its volumes stay.", snapshot.Name))
		p.line(text("All that has been written since %s would be lost to the cluster.", screen.date(snapshot.Time)).in(bad))
	}
	if !q.Alone {
		p.line(text("A former peer that returns sets its own etcd aside, and joins. Do this on one member only."))
	}
	p.line(text("Add --yes to go ahead."))
	return p.writeTo(w)
}
