package addons

import (
	"bytes"
	"context"

	"golang.org/x/mod/semver"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/kube"
)

// standing is how the release that a cluster runs compares with another.
type standing int

const (
	// level includes a release that is not known.
	level standing = iota
	behind
	ahead
)

func compare(running, wanted string) standing {
	switch order := semver.Compare(running, wanted); {
	case !semver.IsValid(running) || !semver.IsValid(wanted) || order == 0:
		return level
	case order < 0:
		return behind
	}
	return ahead
}

// standingOf compares a live workload with a release.
func (s *Steps) standingOf(ctx context.Context, workload actions.Ref, wanted string) (standing, error) {
	live, err := kube.Get[kube.Workload](ctx, s.api(), workload)
	return compare(live.Version(), wanted), kube.IgnoreNotFound(err)
}

// standingAgainst compares the cluster with a manifest. One workload that is
// ahead puts it ahead.
func (s *Steps) standingAgainst(ctx context.Context, m kube.Manifest) (all standing, err error) {
	for _, w := range m.Workloads() {
		one, err := s.standingOf(ctx, w.Ref(w.ObjectKind()), w.Version())
		if err != nil {
			return level, err
		}
		all = max(all, one)
	}
	return all, nil
}

// applyForward applies a manifest, but never over a newer release, which a peer
// or an earlier image has installed. That gets only what [stamp] has marked as
// configuration.
func (s *Steps) applyForward(ctx context.Context, m kube.Manifest) error {
	if standing, err := s.standingAgainst(ctx, m); err != nil {
		return err
	} else if standing != ahead {
		return m.Apply(ctx, s.d.Host)
	}
	var configuration kube.Manifest
	for _, item := range m {
		if item.Kind == kube.ConfigMap && bytes.Contains(item.JSON, []byte(configStamp)) {
			configuration = append(configuration, item)
		}
	}
	err := configuration.Apply(ctx, s.d.Host)
	for _, w := range m.Workloads() {
		if digest := w.Spec.Template.Annotations[configStamp]; digest != "" && err == nil {
			err = kube.Set(ctx, s.d.Kubernetes, w.Ref(w.ObjectKind()), digest, "spec", "template", "metadata", "annotations", configStamp)
		}
	}
	return err
}

// toSupply reports whether an add-on that has never worked is to be applied: if the
// last of its objects is not there, or if a standalone node's image now holds a
// newer release. In a cluster it may work for others, and is updated like any other.
func (s *Steps) toSupply(ctx context.Context, last, workload actions.Ref, wanted string) (bool, error) {
	if exists, err := kube.Exists(ctx, s.d.Kubernetes, last); !exists || s.d.Memory().Stage.Clustered() {
		return !exists && err == nil, err
	}
	standing, err := s.standingOf(ctx, workload, wanted)
	return standing == behind, err
}
