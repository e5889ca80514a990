package k3s

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/kube"
)

// KubeletStuck is the remedy for a kubelet that neither renews its Lease nor answers.
const KubeletStuck actions.Remedy = `Kubelet stuck: the node restarts k3s after 3 min of this. ` +
	`If it comes back, look for a hung disk or mount in dmesg.`

const (
	kubeletPort = 10248
	// kubeletPatience is how long a kubelet may be mute before k3s counts as unhealthy.
	kubeletPatience = 3 * time.Minute
	answerLimit     = 5 * time.Second
)

// askKubelet fails if the kubelet has its health port open, and gives no good answer there.
func (s *Steps) askKubelet(ctx context.Context) error {
	if open, _ := s.Network.Listening(kubeletPort); !open { // its configuration may have moved the port
		return nil
	}
	ctx, cancel := actions.WithTimeout(ctx, s.Clock, answerLimit)
	defer cancel()
	body, err := s.Network.Fetch(ctx, actions.Request{URL: fmt.Sprintf("http://127.0.0.1:%d/healthz", kubeletPort)})
	if err != nil {
		return err
	}
	return body.Close()
}

type reportedPod struct {
	Metadata struct{ Namespace, Name string }
	Status   struct {
		Conditions        kube.Conditions
		ContainerStatuses []reportedContainer
	}
}

type reportedContainer struct {
	Ready       bool
	ContainerID string
}

// checkPods names the pods that the API still shows as Ready, though their containers have
// ended with an earlier boot. It goes by the containers' IDs, since clocks jump at boot.
func (s *Steps) checkPods(ctx context.Context, node string) []actions.Fault {
	pods, err := kube.List[reportedPod](ctx, s.Kubernetes, kube.PodsOn(node, "", ""))
	var runs func(id string) bool
	if err == nil {
		runs, err = s.runtime().Running(ctx)
	}
	if err != nil {
		return []actions.Fault{kube.NodeNotReady.Faultf("The node's pods cannot be checked: %v", err)}
	}
	var stale []string
	for _, pod := range pods {
		if pod.Status.Conditions.Hold("Ready") && slices.ContainsFunc(pod.Status.ContainerStatuses, func(c reportedContainer) bool {
			_, id, _ := strings.Cut(c.ContainerID, "://")
			return c.Ready && !runs(id)
		}) {
			stale = append(stale, pod.Metadata.Namespace+"/"+pod.Metadata.Name)
		}
	}
	if len(stale) == 0 {
		return nil
	}
	return []actions.Fault{kube.NodeNotReady.Faultf("The kubelet has yet to report that these pods no longer run: %s", kube.All(stale...))}
}
