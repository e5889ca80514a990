package k3s

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/internal/containerd"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const (
	// imagesPause lets a pull go on, and a container that has just been made fail.
	imagesPause = 10 * time.Second
	// An image that was found whole rests for so many times as long as the look took. So a
	// container that keeps failing for its own reasons costs 1% of a processor at most.
	imageRest = 100
)

// suspects is what is known of the images of containers that fail.
type suspects struct {
	// images are those to look at, and resting has the uptime until which each other is spared.
	images  []string
	resting map[string]time.Duration
}

// TendImages implements [actions.RuntimeHealer].
func (s *Steps) TendImages(ctx context.Context) error {
	if err := actions.Sleep(ctx, s.Clock, imagesPause); err != nil {
		return err
	}
	failing, err := s.failingImages(ctx)
	if err != nil {
		return err
	}
	began := s.Clock.Uptime()
	s.mu.Lock()
	resting := maps.Clone(s.suspects.resting)
	maps.DeleteFunc(resting, func(_ string, until time.Duration) bool { return until <= began })
	failing = slices.DeleteFunc(failing, func(image string) bool { return resting[image] != 0 })
	s.suspects = suspects{failing, resting}
	s.mu.Unlock()

	for _, part := range []actions.Part{actions.PartRuntime, actions.PartImages} {
		if err := s.Examine(ctx, part); err != nil {
			return err
		}
	}
	now, rested := s.Clock.Uptime(), map[string]time.Duration{}
	maps.Copy(rested, resting)
	for _, image := range failing {
		rested[image] = now + imageRest*(now-began)
	}
	s.mu.Lock()
	s.suspects = suspects{resting: rested}
	s.mu.Unlock()
	return s.SyncImages(ctx)
}

// SyncImages makes the layers durable that have been unpacked so far, so that no boot need check them.
func (s *Steps) SyncImages(ctx context.Context) error { return s.runtime().SyncLayers(ctx) }

func (s *Steps) checkImages(ctx context.Context) error {
	s.mu.Lock()
	images := s.suspects.images
	s.mu.Unlock()
	return s.runtime().CheckImages(ctx, images)
}

// failingImages names those of the node's containers that do not start or stay up.
func (s *Steps) failingImages(ctx context.Context) (images []string, err error) {
	type container struct {
		Image string
		State struct{ Waiting, Terminated struct{ Reason string } }
	}
	pods, err := kube.List[struct {
		Status struct {
			Phase                                    string
			Conditions                               kube.Conditions
			InitContainerStatuses, ContainerStatuses []container
		}
	}](ctx, s.Kubernetes, kube.PodsOn(s.Owner.NodeName(), "", ""))
	for _, pod := range pods {
		status := pod.Status
		over := status.Phase == "Succeeded" || status.Phase == "Failed"
		if !over && !status.Conditions.Hold("Ready") && !status.Conditions.Hold("PodReadyToStartContainers") {
			images = append(images, containerd.SandboxImage)
		}
		for _, c := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses) {
			switch c.State.Waiting.Reason + c.State.Terminated.Reason { // only one is set
			case "CrashLoopBackOff", "CreateContainerError", "RunContainerError", "StartError", "Error":
				images = append(images, c.Image)
			}
		}
	}
	slices.Sort(images)
	return slices.Compact(images), err
}

// MendImages implements [actions.RuntimeHealer].
func (s *Steps) MendImages(ctx context.Context) error {
	changed, err := s.runtime().MendImages(ctx)
	if len(changed) > 0 {
		s.Log.Warn("unpacked again, or removed to be fetched again", zap.Int("count", len(changed)), zap.Strings("first", changed[:min(len(changed), 10)]))
	}
	if errors.As(err, new(actions.Damage)) || s.unreadableIn(err) != "" {
		return nil // the records are damaged too, or a file is unreadable, which is for another cure
	}
	return err
}
