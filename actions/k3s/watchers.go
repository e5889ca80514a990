package k3s

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
)

// noteRewind says that the datastore's revisions go backwards under the pods of
// this boot. Those that watch the API are restarted once k3s is healthy.
func (s *Steps) noteRewind() error {
	s.doubtPassword()
	return files.Write(s.FS, actions.RewindFile, nil, 0o644)
}

// RestartWatchers implements [actions.Rewinder]. The note lists the pods that are
// still to go, so that none goes twice.
func (s *Steps) RestartWatchers(ctx context.Context) error {
	note, err := files.Read(s.FS, actions.RewindFile, 1<<20)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	pods := strings.Fields(string(note))
	if len(pods) == 0 {
		if pods, err = kube.Watchers(ctx, s.Kubernetes, s.Owner.NodeName()); err != nil {
			return err
		}
	}
	var errs []error
	pods = slices.DeleteFunc(pods, func(pod string) bool {
		namespace, name, _ := strings.Cut(pod, "/")
		err := kube.Delete(ctx, s.Kubernetes, actions.Ref{Kind: kube.PodKind, Namespace: namespace, Name: name})
		errs = append(errs, err)
		return err == nil
	})
	if len(pods) == 0 {
		return files.Remove(s.FS, actions.RewindFile)
	}
	return errors.Join(append(errs, files.Update(s.FS, actions.RewindFile, []byte(strings.Join(pods, "\n")), 0o644))...)
}
