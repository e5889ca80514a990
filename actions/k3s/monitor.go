package k3s

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const (
	// Between two looks that no watch has asked for, a ready node waits idleLook. Any other
	// waits a quarter of the time that it has been so, within the next two.
	idleLook, soonest, latest = 30 * time.Second, 250 * time.Millisecond, 10 * time.Second
	// gather lets a burst of changes be taken in by one look.
	gather = 100 * time.Millisecond
	// settleLimit is how long after k3s has come up its faults are no news.
	settleLimit = time.Minute
)

// Inspector returns the faults of what a host has on top of k3s. It is called again and
// again, one call at a time, and should read the API through [Steps.Watched].
type Inspector func(context.Context) []actions.Fault

// monitor is what one run of [Steps.WatchNodeWith] remembers.
type monitor struct {
	*Steps
	inspect   Inspector
	vitals    kube.Vitals
	admission kube.Admission
	// began, readyAt and muteSince are uptimes. The last is zero while the kubelet answers.
	began, readyAt, muteSince time.Duration
	// caughtUp says that no pod's status is left from an earlier boot.
	caughtUp, wasReady bool
}

// WatchNode implements [actions.Monitor].
func (s *Steps) WatchNode(ctx context.Context) error { return s.WatchNodeWith(ctx, nil) }

// WatchNodeWith is [Steps.WatchNode] for a host that has more to look at.
func (s *Steps) WatchNodeWith(ctx context.Context, inspect Inspector) error {
	defer s.Watched.Open(ctx)()
	defer s.noteReadiness(actions.Readiness{})
	m := &monitor{Steps: s, inspect: inspect, began: s.Clock.Uptime(), readyAt: s.Clock.Uptime()}
	for {
		wake := s.Watched.Changed.Next()
		v := m.look(ctx)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		s.noteReadiness(v)
		s.showTrial(ctx, s.Watched) // which is over by now
		s.Clock.Wait(ctx, m.pause(v.Ready), wake)
		if s.Watched.Changed.Next() != wake {
			s.Clock.Wait(ctx, gather, nil)
		}
	}
}

func (m *monitor) pause(ready bool) time.Duration {
	switch {
	case !ready:
		return min(max((m.Clock.Uptime()-m.readyAt)/4, soonest), latest)
	case m.admission.Unconfirmed():
		return latest
	}
	return idleLook
}

func (m *monitor) look(ctx context.Context) (v actions.Readiness) {
	node, host := m.Owner.NodeName(), m.Host
	host.Kubernetes = m.Watched
	settling := !m.wasReady && m.Clock.Uptime()-m.began < settleLimit

	writes := m.vitals.CheckWrites(ctx, host, node)
	mute := m.checkKubelet(ctx, len(writes) > 0 && !settling)
	unready := kube.CheckNode(ctx, m.Watched, node, text(m.FS, actions.BootIDFile))
	faults := slices.Concat(mute, unready, writes)
	if len(faults) == 0 && !m.caughtUp {
		faults = m.checkPods(ctx, node)
		m.caughtUp = len(faults) == 0
	}
	if m.inspect != nil && (len(faults) == 0 || !settling) {
		faults = append(faults, m.inspect(ctx)...)
	}
	if v.Faults = faults; !m.isAgent() { // a kubelet may rehearse no write
		v.Faults = slices.Concat(m.admission.Check(ctx, host, node, len(faults) > 0), faults)
	}

	if v.Ready = len(v.Faults) == 0; v.Ready {
		m.wasReady, m.readyAt = true, m.Clock.Uptime()
	}
	v.Settling, v.Up = settling && !v.Ready, m.caughtUp || !settling
	return v
}

// checkKubelet asks the kubelet only when its Lease is in doubt, and gives up on one that stays mute.
func (m *monitor) checkKubelet(ctx context.Context, inDoubt bool) []actions.Fault {
	var err error
	if inDoubt {
		err = m.askKubelet(ctx)
	}
	if err == nil {
		m.muteSince = 0
		return nil
	}
	if m.muteSince = cmp.Or(m.muteSince, m.Clock.Uptime()); m.Clock.Uptime()-m.muteSince >= kubeletPatience {
		m.noteStart(func(last *start) { last.kubeletHangs, last.deletions = true, last.deletions+1 })
	}
	return []actions.Fault{KubeletStuck.Faultf("The kubelet does not answer: %v", err)}
}

func (s *Steps) readiness() actions.Readiness {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lastLook
}

func (s *Steps) noteReadiness(r actions.Readiness) {
	s.mu.Lock()
	before := s.lastLook
	s.lastLook = r
	s.mu.Unlock()
	if r.Ready != before.Ready || r.Settling != before.Settling || r.Up != before.Up || !slices.Equal(r.Faults, before.Faults) {
		s.Changes.Notify()
	}
}
