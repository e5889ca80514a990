package k3s

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/eve/internal/device"
	"github.com/nodefsm/nodefsm/actions/eve/internal/pillar"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/kube"
)

const (
	// partialEtcdDir keeps the etcd of the last migration that was cut short.
	partialEtcdDir = device.EtcdDir + ".partial"

	logFile     = device.LogDir + "/k3s.log"
	startedFlag = device.RunDir + "/k3s-started"
	rankDelay   = 25 * time.Second
	// registerLimit is how long kubelet gets to register, once the API answers.
	registerLimit = 2 * time.Minute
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
	// deletions goes up whenever it is found so, which makes the start outdated.
	deletions int
}

// Server declares k3s itself.
func (s *Steps) Server() actions.Program {
	return actions.Program{
		Name: "k3s", Grace: 15 * time.Second,
		Prepare: s.prepare, Health: s.health, Hold: s.Hold, Config: s.inputs,
		Diagnose: s.diagnose, Crashed: s.saveCrashLog,
		Hint: func() string {
			_, err := s.Wish()
			return fmt.Sprint(s.Has(device.StartFlag), err == nil)
		},
	}
}

// Hold says what k3s waits for while an operator has stopped it, or "".
func (s *Steps) Hold() string {
	if flag := s.StopFlag(); flag != "" {
		return "an operator to start k3s again (" + string(flag) + " is set)"
	}
	return ""
}

// StopFlag returns the one that is set, or "".
func (s *Steps) StopFlag() device.Marker {
	for _, flag := range []device.Marker{device.StopFlag, device.LaterStopFlag} {
		if s.Has(flag) {
			return flag
		}
	}
	return ""
}

func (s *Steps) health(ctx context.Context) error {
	err := s.Kubernetes.Ready(ctx)
	if err != nil {
		return err
	}
	if !s.last().served {
		// k3s has just rewritten it in place, and a snapshot must not get what a cut leaves of that.
		s.tolerate("syncing the token", errors.Join(files.SyncDir(s.FS, device.TokenFile), files.SyncDir(s.FS, device.ServerDir)))
	}
	s.noteStart(func(last *start) { last.served, last.cause = true, cause{} })
	return s.checkRegistered(ctx)
}

// checkRegistered fails once a standalone node's Node is gone. zedkube deletes it
// when a cluster is withdrawn, joined or not, and kubelet registers only at a start.
func (s *Steps) checkRegistered(ctx context.Context) error {
	if s.Memory().Stage.Clustered() || !s.Has(device.Initialized) {
		return nil
	}
	_, err := s.Kubernetes.Get(ctx, kube.NodeRef(s.Identity().Node))
	now, gone := s.Clock.Uptime(), false
	s.noteStart(func(last *start) {
		switch {
		case err == nil:
			last.nodeDue = now
		case last.nodeDue == 0:
			last.nodeDue = now + registerLimit
		case errors.Is(err, actions.ErrNotFound) && now > last.nodeDue:
			gone = true
			last.deletions++
		}
	})
	if gone {
		return fmt.Errorf("its Node has been deleted: %w", err)
	}
	return nil
}

func (s *Steps) prepare(ctx context.Context) (actions.Command, error) {
	// Embedded etcd lives on the latency of its syncs.
	command := actions.Command{Path: "/usr/bin/k3s", Args: []string{"server"}, Log: logFile, UrgentIO: true}
	if err := s.awaitConditions(ctx); err != nil {
		return command, err
	}
	s.tolerate("a fresh start", s.setAsideStillborn())
	c, err := s.configure(ctx)
	if err != nil {
		return command, err
	}
	if err := s.firstStartOfBoot(ctx); err != nil {
		return command, err
	}
	s.tolerate("the CNI programs", s.KeepCNI(ctx))
	s.tolerate("repairs", s.repair())
	if err := errors.Join(s.linkPrograms(), s.placeNodePassword(), s.writeDropIns(c), s.Unmark(device.StartFlag)); err != nil {
		return command, err
	}
	s.tolerate("deleting flannel.1", s.Network.DeleteLink("flannel.1"))

	var offset int64
	if info, err := s.FS.Stat(logFile); err == nil {
		offset = info.Size()
	}
	s.noteStart(func(last *start) {
		last.at, last.served, last.logOffset, last.nodeDue = s.Clock.Now(), false, offset, 0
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
		return s.ClockFault()
	})
}

func (s *Steps) stillWanted() bool {
	wish, _ := s.Wish() // an unknown one has no ID
	return wish.ID != "" && wish.ID == cmp.Or(s.Memory().Cluster.ID, wish.ID)
}

// configure decides between resuming, founding, joining and standing alone.
func (s *Steps) configure(ctx context.Context) (c config, err error) {
	stage := s.Memory().Stage
	store, err := s.Datastore()
	if err != nil {
		return c, err
	}
	if segments, err := files.List(s.FS, device.EtcdWAL); store.Member && err == nil && len(segments) == 0 && stage == actions.StageJoining {
		if err := files.Remove(s.FS, device.EtcdDir+"/member"); err != nil {
			return c, err
		}
		store.Member = false // a cut came before etcd's first write
	}

	switch {
	case !stage.Clustered() && store.Member:
		return c, errors.New("will not start an etcd member without its join parameters")
	case !stage.Clustered():
		c.token, err = s.standaloneToken(store.SQLite || store.OwnEtcd)
	case stage == actions.StageFounding && !store.Removed:
		err = s.prepareMigration(store)
	case !store.Member || store.Removed:
		// k3s joins whoever answers, so the cluster ID is checked before every such start.
		c.server, err = s.AwaitServer(ctx)
	}
	if err != nil {
		return c, err
	}
	if stage.Clustered() {
		if c.join, err = s.Join(); err != nil {
			return c, err
		}
		if stage != actions.StageFounding {
			c.server = cmp.Or(c.server, c.join.JoinServer)
		}
	}
	c.override, err = s.override()
	return c, err
}

// prepareMigration lets k3s migrate again if it was cut short: it never retries,
// and would serve the partial copy. Nobody can have joined, since k3s renames
// the SQLite file before it serves.
func (s *Steps) prepareMigration(store device.Datastore) error {
	if !store.SQLite {
		return nil
	}
	if err := s.Unmark(device.LabelsDone); err != nil || !store.Member {
		return err
	}
	if err := files.Remove(s.FS, partialEtcdDir); err != nil {
		return err
	}
	return files.Rename(s.FS, device.EtcdDir, partialEtcdDir)
}

// firstStartOfBoot drops kubelet state that another release may have written,
// and staggers the members of a cluster.
func (s *Steps) firstStartOfBoot(ctx context.Context) error {
	if files.Present(s.FS, startedFlag) {
		return nil
	}
	s.tolerate("removing the CPU manager's state", files.Remove(s.FS, cpuManagerState))
	rank := s.Number(device.StartupRank)
	if rank > 0 && rank < 10 && s.Memory().Stage == actions.StageMember {
		actions.Waiting(ctx, fmt.Sprintf("its turn to start, as member %d", rank+1))
		if err := actions.Sleep(ctx, s.Clock, time.Duration(rank)*rankDelay); err != nil {
			return err
		}
	}
	s.tolerate("removing the start-up rank", s.Unmark(device.StartupRank))
	return nil
}

// standaloneToken returns the token to configure, if the token file will not do.
func (s *Steps) standaloneToken(hasDatastore bool) (pillar.Token, error) {
	rotation, err := pillar.ReadJSON[device.Rotation](s.FS, device.RotationFile)
	if err != nil {
		if err = files.IgnoreMissing(err); err != nil {
			return "", err
		}
		return s.keptToken(hasDatastore)
	}
	s.noteStart(func(last *start) {
		if failed := !last.at.IsZero() && !last.served; failed {
			last.newToken = !last.newToken
		}
	})
	if s.last().newToken {
		return rotation.New, nil
	}
	return rotation.Old, nil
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
