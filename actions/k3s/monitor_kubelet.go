package k3s

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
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
	_, err := s.askDaemon(ctx, actions.Request{URL: fmt.Sprintf("http://127.0.0.1:%d/healthz", kubeletPort)})
	return err
}

func (s *Steps) askDaemon(ctx context.Context, r actions.Request) ([]byte, error) {
	ctx, cancel := actions.WithTimeout(ctx, s.Clock, answerLimit)
	defer cancel()
	body, err := s.Network.Fetch(ctx, r)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(io.LimitReader(body, 16<<20))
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
	var running []byte
	if err == nil {
		running, err = s.runningContainers(ctx)
	}
	if err != nil {
		return []actions.Fault{kube.NodeNotReady.Faultf("The node's pods cannot be checked: %v", err)}
	}
	var stale []string
	for _, pod := range pods {
		if pod.Status.Conditions.Hold("Ready") && slices.ContainsFunc(pod.Status.ContainerStatuses, func(c reportedContainer) bool {
			_, id, _ := strings.Cut(c.ContainerID, "://")
			return c.Ready && !bytes.Contains(running, []byte(id))
		}) {
			stale = append(stale, pod.Metadata.Namespace+"/"+pod.Metadata.Name)
		}
	}
	if len(stale) == 0 {
		return nil
	}
	return []actions.Fault{kube.NodeNotReady.Faultf("The kubelet has yet to report that these pods no longer run: %s", kube.All(stale...))}
}

// runningContainers returns the runtime's list of them, undecoded. It holds each ID as text.
func (s *Steps) runningContainers(ctx context.Context) ([]byte, error) {
	// A gRPC frame with the ListContainersRequest {filter: {state: {state: CONTAINER_RUNNING}}}.
	const request = "\x00\x00\x00\x00\x06" + "\x0a\x04\x12\x02\x08\x01"
	list, err := s.askDaemon(ctx, actions.Request{
		Method: http.MethodPost, URL: "http://containerd/runtime.v1.RuntimeService/ListContainers",
		Socket: cmp.Or(s.Layout.RuntimeSocket, "/run/k3s/containerd/containerd.sock"),
		Header: map[string]string{"Content-Type": "application/grpc", "TE": "trailers"}, Body: []byte(request),
	})
	if err == nil && len(list) == 0 {
		err = errors.New("the container runtime does not list its containers")
	}
	return list, err
}
