package k3s

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"path"
	"time"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
)

// start is what is known of this runner's last start of k3s.
type start struct {
	// at is the wall time, or zero if there has been no start.
	at time.Time
	// logOffset is where its output begins.
	logOffset int64
	served    bool
	override  []byte
	// newToken says which token of an unfinished rotation it was given.
	newToken bool
	// refusals counts the tokens of a member's that k3s has refused, and offered is the one
	// that was wanted when it last stood refused.
	refusals int
	offered  Token
	// told is kept by [Steps.tell].
	told  []Token
	cause cause
	// nodeDue is the uptime from which a missing Node counts as deleted.
	nodeDue time.Duration
	// deletions goes up whenever it is found so, the etcd member removed or the
	// kubelet hung, which makes the start outdated.
	deletions int
	// kubeletHangs fails every probe of this start.
	kubeletHangs bool
	// oldTombstone says that the member's removal is no news.
	oldTombstone bool
	// obstructed says that the next start waits for something about the cluster.
	obstructed bool
	suspicion  suspicion
	// correction is a release that has been downloaded for the next start, and correctionDue the uptime from which one may be.
	correction    actions.K3sVersion
	correctionDue time.Duration
	// outdated says that k3s is to be restarted, and rescued for which certificates it last was.
	outdated bool
	rescued  string
	etcd     etcdDoubt
	crashes  crashes
}

// Server declares k3s itself. A host may add to the result, or wrap its Prepare.
func (s *Steps) Server() actions.Program {
	return actions.Program{
		Name: "k3s", Grace: 15 * time.Second,
		Prepare: s.prepare, Health: s.health, Config: s.inputs, Diagnose: s.diagnose,
		Stale:   func() bool { return s.last().outdated },
		Crashed: func(restarts int) { s.saveCrashLog(restarts); s.suspectOverride(); s.suspectEtcd(); s.countCrash() },
	}
}

func (s *Steps) prepare(ctx context.Context) (actions.Command, error) {
	command := s.command()
	address, err := s.awaitConditions(ctx)
	if err != nil {
		return command, err
	}
	if err := s.Platform.Admit(ctx); err != nil {
		return command, err
	}
	if last := s.last(); !last.at.IsZero() && !last.served {
		if err := s.suspectBinary(ctx); err != nil {
			return command, err
		}
	}
	s.tolerate("the wanted release", s.takeCorrection(ctx))
	s.tolerate("mending", s.Mend())
	s.tolerate("a fresh start", s.setAsideStillborn(ctx))
	s.tolerate("noting the wanted token", s.keepTold())
	s.countRefusal()
	c, err := s.configure(ctx)
	if err != nil {
		return command, err
	}
	c.alone = address == loneAddress()
	s.tolerate("noting the cluster address", s.noteAddress(c.join.Address.Addr()))
	if err := s.Platform.Furnish(ctx); err != nil {
		return command, err
	}
	s.tolerate("renewing certificates", s.discardCertificates())
	s.tolerate("repairs", s.repair())
	if err := s.refuseDamaged(ctx, actions.PartKubelet); err != nil {
		return command, err
	}
	if s.Layout.RuntimeSocket == "" {
		if err := errors.Join(s.EnsureBundle(ctx, false), s.PinBundle(), s.prepareRuntime(ctx)); err != nil {
			return command, err
		}
	}
	s.tolerate("a directory for the log", files.MakeDir(s.FS, path.Dir(s.Layout.Log)))
	if err := errors.Join(s.placeNodePassword(), s.writeDropIns(c), s.takeAddress(address)); err != nil {
		return command, err
	}
	if err := s.admitDatastore(ctx); err != nil {
		return command, err
	}
	if stage := s.Memory().Stage; (stage == actions.StageJoining || stage == actions.StageMember) && !files.Present(s.FS, EtcdWAL) {
		s.noteLearner(true)
	}
	s.tolerate("noting the secrets", s.rememberSecrets())
	s.tolerate("deleting flannel.1", s.Network.DeleteLink("flannel.1"))

	var offset int64
	if info, err := s.FS.Stat(s.Layout.Log); err == nil {
		offset = info.Size()
	}
	s.noteStart(func(last *start) {
		last.at, last.served, last.logOffset, last.nodeDue, last.override = s.Clock.Now(), false, offset, 0, c.override
		last.oldTombstone, last.outdated, last.kubeletHangs = files.Present(s.FS, Tombstone), false, false
	})
	s.routes.Notify()
	return command, nil
}

func (s *Steps) command() actions.Command {
	role := "server"
	if s.isAgent() {
		role = "agent"
	}
	command := s.Layout.command(role)
	command.Log = s.Layout.Log
	return command
}

// outdate has k3s restarted at once, healthy or not.
func (s *Steps) outdate(why string) {
	s.Log.Warn("restarting k3s", zap.String("why", why))
	s.noteStart(func(last *start) { last.outdated = true })
	s.Changes.Notify()
}

// awaitConditions waits out what would make a start fail, or do harm. It returns the
// address of [Steps.chooseAddress].
func (s *Steps) awaitConditions(ctx context.Context) (netip.Addr, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	network := networkWait{Steps: s}
	err := s.await(ctx, 5*time.Second, func() string { // only the clock changes unannounced
		stage := s.Memory().Stage
		store, _ := s.datastore() // configure insists on knowing
		switch {
		case stage == actions.StageLeaving:
			return "the return to a single node"
		case !stage.Clustered() && store.Member:
			return "the cluster wish, since this node has etcd data"
		case store.Removed && !s.Cluster.Wanted():
			return "the cluster wish, since this member has been removed from etcd"
		case !s.hasRuntime(ctx):
			return "containerd"
		}
		if taken, _ := s.Network.Listening(apiPort); taken && !s.isAgent() {
			return "port 6443, which a process that this runner did not start is holding"
		}
		if _, err := s.Cluster.Join(); (stage.Clustered() || s.isAgent()) && err != nil {
			return input.Missing("the join parameters", err)
		}
		return actions.Obstacle(ctx, cmp.Or(network.missing(ctx), s.ClockFault()))
	})
	return network.address, err
}

// runtimeAnswers is true of a runtime that k3s starts by itself.
func (s *Steps) runtimeAnswers(ctx context.Context) bool {
	return s.Layout.RuntimeSocket == "" || s.Network.Accepts(ctx, s.Layout.RuntimeSocket) == nil
}

// hasRuntime is also true of one that has only just been started. k3s waits for that
// before it starts its kubelet, and brings up the API meanwhile.
func (s *Steps) hasRuntime(ctx context.Context) bool {
	return s.runtimeAnswers(ctx) || s.Launcher.Daemon(runtimeDaemon).Process().PID != 0
}

func (s *Steps) last() start {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lastStart
}

func (s *Steps) noteStart(change func(*start)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.lastStart)
}
