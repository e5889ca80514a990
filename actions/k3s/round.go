package k3s

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const (
	// awayAfter is how long a member that is not healthy holds up all others. Then they go on
	// if they keep quorum. It is also how long a roll-back with an excuse halts them.
	awayAfter = time.Hour
	// turnLasts is more than a turn keeps a member down, unless something is wrong with it.
	turnLasts = 15 * time.Minute
)

// survey is one look at the Lease and at the other members. Its errors complete "waiting for".
type survey struct {
	lease
	roll roll
	// taken says that another member has its turn.
	taken error
	// needed says that the cluster cannot do without this member, and unsteady that it can soon.
	needed, unsteady error
	halts            []rollBack
}

// sightings has the uptime since which each of some things has been seen without a break.
type sightings map[sight]time.Duration

// sight is a member that is healthy or not, one version of the Lease, or a roll-back.
type sight struct {
	member   actions.MemberID
	healthy  bool
	version  string
	rollBack rollBack
}

// look measures all times on this node's own monotonic clock, from its earlier looks.
func (s *Steps) look(ctx context.Context) (v survey, err error) {
	var nodes []kube.Node
	if v.lease, err = s.readLease(ctx); err == nil {
		nodes, err = kube.Nodes(ctx, s.unwatched())
	}
	if err == nil {
		v.roll, err = s.callRoll(ctx, nodes...)
	}
	self, now, seen := s.Owner.NodeName(), s.Clock.Uptime(), sightings{}

	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil { // a member that was away has not been seen to come back, and all else starts anew
		for what, since := range s.turns.seen {
			if what.member != 0 && !what.healthy {
				seen[what] = since
			}
		}
		s.turns.seen = seen
		return survey{}, err
	}
	lasted := func(what sight) time.Duration {
		since, known := s.turns.seen[what]
		if !known {
			since = now
		}
		seen[what] = since
		return now - since
	}
	v.judge(self, lasted)
	v.halts = slices.DeleteFunc(v.minutes.halts(self), func(r rollBack) bool {
		return slices.Contains(s.turns.pardoned, r.PlannedWork) || r.Excused && lasted(sight{rollBack: r}) >= awayAfter
	})
	s.turns.seen = seen
	return v, nil
}

// judge lets the Lease run out only while its holder is healthy or long away. One that is
// down cannot renew it, and may be in the middle of a trial. Nor can any while etcd has an alarm.
func (v *survey) judge(self string, lasted func(sight) time.Duration) {
	holderDown, awaited := false, false
	for _, c := range v.roll.others {
		flaw := v.roll.flaw(c)
		stood, holds := lasted(sight{member: c.ID, healthy: flaw == ""}), c.name() == v.holder
		holderDown = holderDown || holds && flaw != "" && stood < awayAfter
		switch {
		case flaw == "" && stood < probation:
			v.unsteady = fmt.Errorf("member %s to stay healthy for %v", c.name(), probation)
		case flaw == "", stood >= awayAfter:
		case holds && stood < turnLasts:
			awaited = true
		case stood < probation: // its Node may lag behind the end of its turn
			v.unsteady, awaited = fmt.Errorf("member %s to %s", c.name(), flaw), true
		default:
			v.needed = memberAway.Errorf("member %s to %s, before this one stops", c.name(), flaw)
		}
	}
	if !awaited {
		v.needed = cmp.Or(v.needed, v.roll.quorumFault())
	}
	if v.holder != "" && v.holder != self && (holderDown || v.roll.own.Alarmed || lasted(sight{version: v.version}) < leaseLasts) {
		v.taken = fmt.Errorf("its turn, while %s has the turn for %v", v.holder, v.Work)
	}
}

// round sums the survey up for the facts.
func (v survey) round() actions.Round {
	r := actions.Round{Known: true, Spared: v.needed == nil, Begun: v.Begun}
	for _, halt := range v.halts {
		r.Halted = append(r.Halted, halt.PlannedWork)
	}
	return r
}
