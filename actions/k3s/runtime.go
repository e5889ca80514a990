package k3s

import (
	"cmp"
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/aside"
	"github.com/nodefsm/nodefsm/actions/internal/containerd"
)

const runtimeDaemon = "containerd"

// runtime returns the host's containerd, or else the one that k3s starts.
func (s *Steps) runtime() containerd.Runtime {
	const ownState = "/run/k3s/containerd"
	return containerd.Runtime{
		Host: s.Host, Client: []string{s.Layout.Binary, "ctr"}, Socket: cmp.Or(s.Layout.RuntimeSocket, ownState+"/containerd.sock"),
		Root: cmp.Or(s.Layout.RuntimeRoot, actions.K3sRuntimeRoot), State: cmp.Or(s.Layout.RuntimeState, ownState),
	}
}

// Containerd declares the daemon for a host that runs it apart from k3s, by the command
// that prepare returns. The [Layout] must say where that keeps its files.
func (s *Steps) Containerd(prepare func(context.Context) (actions.Command, error)) actions.Program {
	// No two of the program's functions that use these overlap.
	var (
		log       string
		logOffset int64
		served    bool
	)
	return actions.Program{
		Name: runtimeDaemon, Config: s.hostLimits,
		Prepare: func(ctx context.Context) (actions.Command, error) {
			if err := s.prepareRuntime(ctx); err != nil {
				return actions.Command{}, err
			}
			command, err := prepare(ctx)
			log, logOffset, served = command.Log, s.sizeOf(command.Log), false
			return command, err
		},
		Health: func(ctx context.Context) error {
			if !served {
				if err := s.runtime().ServesKubelet(ctx); err != nil {
					return err
				}
			}
			served = true
			return s.runtime().Answers(ctx)
		},
		Diagnose: func() error {
			output, _ := s.loggedSince(log, logOffset) // no log, no diagnosis
			return s.judge(runtimeDaemon, output, false).err()
		},
	}
}

// prepareRuntime comes before each start of containerd, whoever makes that. It fails only
// on a store that is damaged.
func (s *Steps) prepareRuntime(ctx context.Context) error {
	if err := s.refuseDamaged(ctx, actions.PartRuntime); err != nil {
		return err
	}
	mended, err := s.runtime().FinishLayers(ctx)
	if s.tolerate("a look at the newest layers", err); len(mended) > 0 {
		s.Log.Warn("unpacked again what a power cut has torn", zap.Int("files", len(mended)), zap.String("first", mended[0]))
	}
	s.tolerate("clearing CNI's leftovers", s.clearCNIOnce())
	return nil
}

// refuseDamaged is [Steps.Examine] before a start, which what cannot be told does not hold up.
func (s *Steps) refuseDamaged(ctx context.Context, part actions.Part) error {
	err := s.Examine(ctx, part)
	if errors.As(err, new(actions.Damage)) || ctx.Err() != nil {
		return err
	}
	s.tolerate("a look at the files of the "+string(part), err)
	return nil
}

// EndPods ends every container, and takes their mounts and networks away. containerd must be stopped.
func (s *Steps) EndPods(ctx context.Context) error {
	ctx, cancel := actions.WithTimeout(ctx, s.Clock, 5*time.Minute)
	defer cancel()
	if err := s.runtime().EndContainers(ctx, actions.K3sBundleBin+"/runc"); err != nil {
		return err
	}
	return s.clearCNI()
}

// ResetRuntime implements [actions.RuntimeHealer].
func (s *Steps) ResetRuntime(ctx context.Context) error {
	if err := s.EndPods(ctx); err != nil {
		return err
	}
	entry := actions.Aside{Kind: actions.AsideRepair, About: "containerd's damaged store", Damaged: true}
	return s.Aside.Put(ctx, aside.Order{Aside: entry, Move: []string{s.runtime().Root + "/"}})
}
