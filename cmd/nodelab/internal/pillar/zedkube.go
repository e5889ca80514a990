package pillar

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"time"
)

const (
	statusPort = "12346"
	// kubeconfig is the copy that the kube container must keep for pillar.
	kubeconfig = "/run/.kube/k3s/k3s.yaml"
	rolePrefix = "node-role.kubernetes.io/"
)

// Kubectl is the path of the kubectl through which pillar reaches the API.
type Kubectl string

func (k Kubectl) run(ctx context.Context, timeout time.Duration, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, string(k), append([]string{"--kubeconfig", kubeconfig, "--cache-dir", "/run/zedkube/cache"}, args...)...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("kubectl %s: %w: %s", args[0], err, bytes.TrimSpace(stderr.Bytes()))
	}
	return out, nil
}

// member returns nil if the device's Node is a server of an etcd cluster.
func (k Kubectl) member(ctx context.Context, device Device) error {
	out, err := k.run(ctx, 5*time.Second, "get", "--raw", "/api/v1/nodes/"+device.Name)
	if err != nil {
		return err
	}
	var node struct {
		Metadata struct{ Labels map[string]string }
	}
	if err := json.Unmarshal(out, &node); err != nil {
		return err
	}
	labels := node.Metadata.Labels
	_, etcd := labels[rolePrefix+"etcd"]
	_, master := labels[rolePrefix+"master"]
	if etcd && (master || labels[rolePrefix+"control-plane"] == "true") {
		return nil
	}
	return errors.New("it is not a member of a cluster")
}

// retire cordons, drains and deletes the device's Node, unless it stands alone.
func (k Kubectl) retire(ctx context.Context, device Device) error {
	if err := k.member(ctx, device); err != nil {
		return err
	}
	// A pod that will not go does not keep the Node.
	_, _ = k.run(ctx, 15*time.Second, "drain", device.Name, "--ignore-daemonsets", "--delete-emptydir-data", "--force", "--grace-period=1")
	_, err := k.run(ctx, 5*time.Second, "delete", "node", device.Name, "--wait=false")
	return err
}

// statusHandler tells joiners which cluster this node serves. Any doubt gives
// an empty answer, not an error.
func statusHandler(topic string, kubectl Kubectl, device Device) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /status", func(w http.ResponseWriter, r *http.Request) {
		var status clusterStatus
		if readIfPresent(topic, &status) == nil && status.ClusterID.UUID != "" && kubectl.member(r.Context(), device) == nil {
			fmt.Fprintf(w, "cluster:%s", status.ClusterID.UUID)
		}
	})
	return mux
}
