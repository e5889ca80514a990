package k3s

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const (
	lookEvery = 5 * time.Second
	// A k3s that has not served for brokenAfter gets a change as its rescue. A member
	// that may only lack quorum waits longer: the change may be what quorum needs.
	brokenAfter, brokenWithoutQuorumAfter = 10 * time.Minute, 2 * time.Hour
	// earlyExit is less than the time after which a start that hangs is ended.
	earlyExit = 9 * time.Minute
	// A longer absence of containerd, or step of the clock, can make a trial fail.
	runtimeGap, clockStep = time.Minute, time.Minute
)

// watch is what WatchTrial has seen. It is zero while that does not run.
type watch struct {
	fitness actions.Fitness
	// behind completes "waiting for" if another member must be updated before the staged release.
	behind error
	// answered says that k3s has become healthy once in this trial.
	answered bool
}

// fitness gives [actions.K3sObservation.Fitness].
func (s *Steps) fitness() actions.Fitness { return s.watching().fitness }

// WatchTrial implements [actions.Referee].
func (s *Steps) WatchTrial(ctx context.Context) error {
	defer s.noteWatch(func(w *watch) { *w = watch{} })
	v := &vigil{Steps: s}
	v.restart()
	for ctx.Err() == nil {
		wake, before := s.Changes.Next(), s.watching()
		if m := s.Memory(); m.K3s.Trying != "" || m.Override.Trying != "" {
			actions.Waiting(ctx, "")
			if m.K3s.Trying != "" {
				s.showTrial(ctx, s.unwatched())
			}
			mishap := cmp.Or(before.fitness.Mishap, v.mishap(ctx))
			s.noteWatch(func(w *watch) {
				begins := w.fitness.Health != actions.Unfit
				*w = watch{fitness: actions.Fitness{Mishap: mishap}, answered: w.answered && !begins}
			})
		} else if seen, missing := v.examine(ctx); ctx.Err() == nil {
			actions.Waiting(ctx, s.Redact(missing))
			s.noteWatch(func(w *watch) { w.fitness, w.behind = seen.fitness, seen.behind })
		}
		if s.fitness() != before.fitness {
			s.Changes.Notify()
		}
		pause := lookEvery
		if fit := s.fitness(); fit.Health == actions.Serving && !fit.Skewed {
			pause = time.Minute // only the window or another member can hold the change up, and for days
		}
		s.Clock.Wait(ctx, pause, wake)
	}
	return context.Cause(ctx)
}

// vigil is one run of WatchTrial. Its durations are uptimes.
type vigil struct {
	*Steps
	// downSince is the last time that k3s served, or could not be expected to.
	downSince time.Duration
	// cutOffAt is the last time that it ran while no peer served, if it ever has.
	cutOffAt time.Duration
	// The rest dates from the start of a trial. epoch is the wall time at uptime zero.
	runtimeAt time.Duration
	epoch     time.Time
	oldCause  string
}

func (v *vigil) restart() {
	now := v.Clock.Uptime()
	v.downSince, v.runtimeAt, v.epoch, v.oldCause = now, now, v.Clock.Now().Add(-now), v.last().cause.text
}

// examine says whether a trial may start, and what that waits for.
func (v *vigil) examine(ctx context.Context) (seen watch, missing string) {
	downSince := v.downSince
	v.restart()
	v.mu.Lock()
	v.setbacks = 0
	v.mu.Unlock()
	if obstacle := cmp.Or(v.Platform.Hold(), v.hostFault()); obstacle != nil {
		return seen, actions.Obstacle(ctx, obstacle) + ", before a change is tried"
	}
	if v.installed().lost {
		missing = actions.Obstacle(ctx, v.rescueSkew(ctx))
		return watch{fitness: actions.Fitness{Health: actions.Broken, Skewed: missing != ""}}, missing
	}
	nodes, flaw := v.serving(ctx)
	if flaw == "" {
		behind, unsettled := v.skew(nodes)
		missing = actions.Obstacle(ctx, cmp.Or(behind, unsettled))
		return watch{fitness: actions.Fitness{Health: actions.Serving, Alone: !v.hasPeers(ctx, nodes), Skewed: missing != ""}, behind: behind}, missing
	}

	if v.onlyLacksServers(ctx) {
		return seen, "a server to answer, before a change is tried"
	}
	v.downSince = downSince
	limit := brokenAfter
	if seen.fitness.Health = actions.Down; v.mayLackQuorum(ctx) {
		seen.fitness.Health, limit, flaw = actions.Unfit, brokenWithoutQuorumAfter, "the cluster to have quorum"
		v.cutOffAt = v.Clock.Uptime()
	} else if v.cutOffAt > 0 && v.Clock.Uptime()-v.cutOffAt < brokenAfter && v.somePeerServes(ctx) {
		seen.fitness.Health, limit = actions.Unfit, brokenWithoutQuorumAfter // its failures so far were for lack of quorum
	}
	if v.Clock.Uptime()-downSince >= limit {
		seen.fitness.Health = actions.Broken
	}
	if awaited := v.rescueSkew(ctx); awaited != nil {
		seen.fitness.Skewed, flaw = true, actions.Obstacle(ctx, awaited)
	}
	return seen, flaw + ", before a change is tried"
}

// hostFault completes "waiting for" if the host would fail any k3s.
func (s *Steps) hostFault() error { return cmp.Or(s.diskFault(), s.ClockFault()) }

// hindered gives [actions.K3sObservation.Hindered].
func (s *Steps) hindered() bool {
	last := s.last()
	if last.cause.text == "" {
		return last.served // it has just got over its failures
	}
	return last.cause.circumstantial() || s.hostFault() != nil
}

// server is a Node, with the release that it runs.
type server struct {
	kube.Object
	Status struct {
		Conditions kube.Conditions
		NodeInfo   struct{ KubeletVersion actions.K3sVersion }
	}
}

func (s *Steps) servers(ctx context.Context) ([]server, error) {
	if err := s.Kubernetes.Ready(ctx); err != nil {
		return nil, err
	}
	if s.isAgent() {
		return s.nodesForAgent(ctx, balancer)
	}
	return kube.List[server](ctx, s.Kubernetes, actions.Query{Kind: kube.NodeKind})
}

// serving returns the Nodes, or what k3s lacks of that which a trial demands.
func (s *Steps) serving(ctx context.Context) (nodes []server, flaw string) {
	nodes, err := s.servers(ctx)
	name := s.Owner.NodeName()
	switch {
	case err != nil:
		return nil, "k3s to be healthy"
	case !slices.ContainsFunc(nodes, func(n server) bool { return n.Name == name && n.Status.Conditions.Hold("Ready") }):
		return nil, "Node " + name + " to be Ready"
	}
	return nodes, ""
}

func (s *Steps) alive() bool { return s.Launcher.Daemon("k3s").Process().PID != 0 }

// mayLackQuorum reports whether a member's k3s is alive in vain while no peer serves.
func (s *Steps) mayLackQuorum(ctx context.Context) bool {
	started := s.last().at
	exited := !s.alive() && !started.IsZero() && s.Clock.Now().Sub(started).Abs() < earlyExit
	return len(s.quorumPeers()) > 0 && !exited && !s.somePeerServes(ctx)
}

func (s *Steps) somePeerServes(ctx context.Context) bool {
	return slices.ContainsFunc(s.quorumPeers(), func(peer netip.Addr) bool { return s.Cluster.Serves(ctx, peer) })
}

// quorumPeers returns the addresses of the other members, as far as they are known.
func (s *Steps) quorumPeers() []netip.Addr {
	switch m := s.Memory(); {
	case !m.Stage.Clustered():
		return nil
	case len(m.Peers) == 0 && m.Cluster.Role == actions.Joining:
		return []netip.Addr{m.Cluster.JoinServer}
	default:
		return m.Peers
	}
}

// mishap names what, other than the change, keeps k3s from working just now.
func (v *vigil) mishap(ctx context.Context) string {
	now := v.Clock.Uptime()
	if v.downSince = now; v.runtimeAnswers(ctx) {
		v.runtimeAt = now
	}
	v.forgetSavedIfJoined(ctx)
	cause := v.last().cause
	switch fault := v.hostFault(); {
	case fault != nil:
		return "the trial had to wait for " + fault.Error()
	case v.Clock.Now().Add(-now).Sub(v.epoch).Abs() > clockStep:
		return "the clock jumped"
	case v.fullFor() > 0 && v.fullFor() < waiveAfter:
		return "etcd took no writes"
	case now-v.runtimeAt > runtimeGap:
		return "containerd was down"
	case cause.text == wrongToken && v.Memory().Stage.Clustered():
		return "this member lacked the cluster's token"
	case cause.text != v.oldCause && cause.circumstantial():
		return "k3s met a fault of the host or the cluster"
	}
	return ""
}

// forgetSavedIfJoined keeps a roll-back from taking an etcd back to before it had peers.
func (s *Steps) forgetSavedIfJoined(ctx context.Context) {
	if !s.Memory().Stage.Clustered() || !files.Present(s.FS, s.backup(savedDir)) {
		return
	}
	if nodes, _ := s.servers(ctx); s.hasPeers(ctx, nodes) { // one that does not answer admits nobody
		s.tolerate("dropping the copy of etcd", s.dropSaved())
	}
}

// hasPeers reports whether another server shares the datastore. The Nodes of former peers, and of agents, do not tell.
func (s *Steps) hasPeers(ctx context.Context, nodes []server) bool {
	if len(nodes) <= 1 || !s.Memory().Stage.Clustered() {
		return false
	}
	members, _ := s.Etcd.Members(ctx) // a silent etcd may have them
	return len(members) != 1
}

func (s *Steps) watching() watch {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.watch
}

func (s *Steps) noteWatch(change func(*watch)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.watch)
}
