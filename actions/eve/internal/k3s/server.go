package k3s

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	logFile     = device.LogDir + "/k3s.log"
	startedFlag = device.RunDir + "/k3s-started"
	rankDelay   = 25 * time.Second
)

// start is what is known of this runner's last start of k3s.
type start struct {
	// at is the wall time, or zero if there has been no start.
	at time.Time
	// logOffset is where its output begins.
	logOffset int64
	served    bool
	// newToken says which token of an unfinished rotation it was given.
	newToken bool
	cause    cause
	// nodeDue is the uptime from which a missing Node counts as deleted.
	nodeDue time.Duration
	// deletions goes up whenever it is found so, or the etcd member removed, which
	// makes the start outdated.
	deletions int
	// oldTombstone says that the member's removal is no news.
	oldTombstone bool
	// obstructed says that the next start waits for something about the cluster.
	obstructed bool
	suspicion  suspicion
}

// Server declares k3s itself.
func (s *Steps) Server() actions.Program {
	return actions.Program{
		Name: "k3s", Grace: 15 * time.Second,
		Prepare: s.prepare, Health: s.health, Hold: s.Hold, Config: s.inputs,
		Diagnose: s.diagnose, Stopped: s.noteStopped,
		Crashed: func(restarts int) { s.saveCrashLog(restarts); s.suspectOverride() },
		Stale:   func() bool { return s.Has(device.RestartFlag) },
		Hint: func() string {
			_, err := s.Wish()
			return fmt.Sprint(s.Has(device.StartFlag), err == nil)
		},
	}
}

func (s *Steps) prepare(ctx context.Context) (actions.Command, error) {
	// Embedded etcd lives on the latency of its syncs.
	command := actions.Command{Path: "/usr/bin/k3s", Args: []string{"server"}, Log: logFile, UrgentIO: true}
	if err := s.awaitConditions(ctx); err != nil {
		return command, err
	}
	if err := s.runHooks(ctx); err != nil {
		return command, err
	}
	s.Tolerate("a fresh start", s.setAsideStillborn(ctx))
	c, err := s.configure(ctx)
	if err != nil {
		return command, err
	}
	if err := s.firstStartOfBoot(ctx); err != nil {
		return command, err
	}
	s.Tolerate("the CNI programs", s.KeepCNI(ctx))
	s.Tolerate("repairs", s.repair())
	if err := errors.Join(s.linkPrograms(), s.placeNodePassword(), s.writeDropIns(c)); err != nil {
		return command, err
	}
	if err := s.Unmark(device.StartFlag, device.RestartFlag); err != nil {
		return command, err
	}
	s.Tolerate("deleting flannel.1", s.Network.DeleteLink("flannel.1"))

	var offset int64
	if info, err := s.FS.Stat(logFile); err == nil {
		offset = info.Size()
	}
	s.noteStart(func(last *start) {
		last.at, last.served, last.logOffset, last.nodeDue = s.Clock.Now(), false, offset, 0
		last.oldTombstone = files.Present(s.FS, device.Tombstone)
	})
	return command, files.Update(s.FS, startedFlag, nil, 0o644)
}

// awaitConditions waits out what would make a start fail, or do harm.
func (s *Steps) awaitConditions(ctx context.Context) error {
	return s.Await(ctx, 5*time.Second, func() string { // only the clock changes unannounced
		stage := s.Memory().Stage
		store, _ := s.Datastore() // configure insists on knowing
		switch {
		case stage == actions.StageLeaving:
			return "the return to a single node"
		case !stage.Clustered() && store.Member:
			return "the cluster wish, since this node has etcd data"
		case store.Removed && !s.stillWanted():
			return "the cluster wish, since this member has been removed from etcd"
		case s.Network.Accepts(ctx, device.ContainerdSocket) != nil:
			return "containerd"
		}
		if taken, _ := s.Network.Listening(apiPort); taken {
			return "port 6443, which a process that this runner did not start is holding"
		}
		if _, err := s.Join(); stage.Clustered() && err != nil {
			return device.Missing("the join parameters", err)
		}
		return actions.Obstacle(ctx, s.ClockFault())
	})
}

func (s *Steps) stillWanted() bool {
	wish, _ := s.Wish() // an unknown one has no ID
	return wish.ID != "" && wish.ID == cmp.Or(s.Memory().Cluster.ID, wish.ID)
}

// firstStartOfBoot drops kubelet state that another release may have written,
// and staggers the members of a cluster.
func (s *Steps) firstStartOfBoot(ctx context.Context) error {
	if files.Present(s.FS, startedFlag) {
		return nil
	}
	s.Tolerate("removing the CPU manager's state", files.Remove(s.FS, cpuManagerState))
	rank := s.Number(device.StartupRank)
	if rank > 0 && rank < 10 && s.Memory().Stage == actions.StageMember {
		actions.Waiting(ctx, fmt.Sprintf("its turn to start, as member %d", rank+1))
		if err := actions.Sleep(ctx, s.Clock, time.Duration(rank)*rankDelay); err != nil {
			return err
		}
	}
	s.Tolerate("removing the start-up rank", s.Unmark(device.StartupRank))
	return nil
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
