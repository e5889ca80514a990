package kube

import (
	"context"
	"slices"

	"github.com/nodefsm/nodefsm/actions"
)

const imageMissing actions.Remedy = `Image missing: make the image's registry reachable, or load it with "k3s ctr images import FILE". ` +
	`The kubelet keeps trying.`

// Unpulled names an image that keeps a pod on the node from starting, or
// returns nil. That is the cause which a workload's own status does not tell.
func Unpulled(ctx context.Context, api actions.Kubernetes, node string) error {
	type container struct {
		Image string
		State struct{ Waiting struct{ Reason string } }
	}
	pods, _ := List[struct {
		Object
		Status struct{ InitContainerStatuses, ContainerStatuses []container }
	}](ctx, api, PodsOn(node, "", "")) // this only adds to an explanation
	for _, pod := range pods {
		for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			switch c.State.Waiting.Reason {
			case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName":
				return imageMissing.Errorf("%v cannot pull the image %s", pod.Ref(PodKind), c.Image)
			}
		}
	}
	return nil
}
