package k3s

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
)

// text returns a small file's content without surrounding space, or "".
func text(fsys actions.FS, name string) string {
	content, _ := files.Text(fsys, name) // what cannot be read says nothing
	return content
}

// sync makes all of k3s's data durable. k3s does not do that for each write.
func (s *Steps) sync() error { return s.FS.SyncAll(s.Layout.Volume) }

// mark makes all work durable, and only then sets a marker.
func (s *Steps) mark(name string) error {
	if err := s.sync(); err != nil {
		return err
	}
	return files.Update(s.FS, name, nil, 0o644)
}

// run runs a program for at most limit, and returns its output.
func (s *Steps) run(ctx context.Context, limit time.Duration, c actions.Command) ([]byte, error) {
	ctx, cancel := actions.WithTimeout(ctx, s.Clock, limit)
	defer cancel()
	output, err := s.Launcher.Run(ctx, c)
	if exit, ok := errors.AsType[*actions.ExitError](err); ok {
		exit.Stderr = s.Redact(exit.Stderr)
	}
	return output, err
}

func (s *Steps) await(ctx context.Context, recheck time.Duration, missing func() string) error {
	return actions.Await(ctx, s.Clock, s.Changes, recheck, missing)
}

// unwatched returns the API for one who wants fresh answers, and changes none of them.
func (s *Steps) unwatched() *kube.Cache { return &kube.Cache{Kubernetes: s.Kubernetes, Clock: s.Clock} }

// tolerate logs the failure of something that must not keep k3s down, as most
// writes to a full disk must not.
func (s *Steps) tolerate(what string, err error) {
	if err != nil {
		s.Log.Warn("going on without", zap.String("what", what), zap.Error(err))
	}
}
